"""NumPy's dtype rules, for the implementations that are composed of several ops."""

from typing import Any

import numpy as np

import fastgrad.functions as F
from fastgrad._kernels.reference.precision import promote_dtypes
from fastgrad.core.arrays import is_inexact
from fastgrad.core.variable import Variable, as_operand

type DType = np.dtype[Any]

PYTHON_SCALARS = (bool, int, float, complex)
SINGLE_PRECISION = (np.dtype(np.float32), np.dtype(np.complex64))


def cast(x: Any, dtype: Any) -> Variable:
    """Convert `x` to `dtype`, unless that is None. An integer literal out of range raises."""
    if dtype is None:
        return as_operand(x)
    return as_operand(np.asarray(x, dtype)) if type(x) in PYTHON_SCALARS else F.astype(x, dtype)


def cast_operands(name: str, operands: Any, dtype: Any, casting: Any) -> list[Variable]:
    """Convert each operand to `dtype`, or raise if the `casting` rule forbids it."""
    inputs = list(map(as_operand, operands))
    for x in inputs:
        if not np.can_cast(x.dtype, dtype, casting):
            raise TypeError(
                f"{name}: cannot cast {x.dtype} to {np.dtype(dtype)} with casting={casting!r}; "
                "call astype on the operand."
            )
    return [cast(x, dtype) for x in inputs]


def get_result_dtype(*operands: Any) -> DType:
    """Return `numpy.result_type` of the operands, with bfloat16 promoted as float16 is."""
    scalars = [x for x in operands if type(x) in PYTHON_SCALARS]
    dtypes = [as_operand(x).dtype for x in operands if type(x) not in PYTHON_SCALARS]
    dtype = promote_dtypes(dtypes) if dtypes else np.dtype(bool)
    if dtype.kind == "V":
        return np.dtype(np.complex64) if complex in map(type, scalars) else dtype
    return np.result_type(dtype, *scalars)


def get_inexact_dtype(*operands: Any) -> DType:
    """Return the result dtype of the operands, or float64 if that is an integer type."""
    dtype = get_result_dtype(*operands)
    return dtype if is_inexact(dtype) else np.dtype(np.float64)


def promote_unless_single(dtype: DType, minimum: Any = np.float64) -> DType:
    """Promote `dtype` to at least `minimum`, but keep float32 and complex64, unlike NumPy."""
    return dtype if dtype in SINGLE_PRECISION else promote_dtypes([dtype, np.dtype(minimum)])


def promote_scalars(*operands: Any) -> list[Any]:
    """Give Python scalars their 64-bit dtypes, as NumPy's functions other than ufuncs do."""
    if not any(type(x) in PYTHON_SCALARS for x in operands):
        return list(operands)
    if get_result_dtype(*operands) in SINGLE_PRECISION:
        return list(operands)
    return [np.asarray(x) if type(x) in PYTHON_SCALARS else x for x in operands]
