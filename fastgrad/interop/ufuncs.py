"""`__array_ufunc__`: NumPy's ufuncs on Variables, including ``ndarray + Variable``."""

import math
import sys
from functools import cache, partial
from typing import Any

import numpy as np

import fastgrad.functions as F
from fastgrad._kernels.reference.precision import get_compute_dtype
from fastgrad.core.arrays import is_inexact
from fastgrad.core.variable import Variable, as_operand, attach_methods
from fastgrad.interop.dispatch import (
    AnyCallable,
    UnsupportedArgumentError,
    call_on_arrays,
    dispatch_call,
)
from fastgrad.interop.linalg import vecdot
from fastgrad.interop.nondifferentiable import NONDIFFERENTIABLE
from fastgrad.interop.promotion import DType, cast, get_result_dtype
from fastgrad.interop.statistics import reduce_in_dtype


def resolve_loop_dtypes(ufunc: np.ufunc, inputs: Any, dtype: Any = None) -> list[DType]:
    """Return the input dtypes of the loop that NumPy selects. `dtype` is that of its outputs."""
    types = [type(x) if type(x) in (int, float, complex) else as_operand(x).dtype for x in inputs]
    has_bfloat16 = [getattr(x, "kind", None) == "V" for x in types]
    if dtype is None and any(has_bfloat16):  # bfloat16 promotes as float16 does
        loop = resolve_loop_dtypes(
            ufunc,
            [
                np.float16(0) if is_bfloat16 else x
                for x, is_bfloat16 in zip(inputs, has_bfloat16, strict=True)
            ],
        )
        return [get_result_dtype(*inputs) if x == np.float16 else x for x in loop]
    output_dtype = None if dtype is None else np.dtype(dtype)
    signature = (None,) * ufunc.nin + (output_dtype,) * ufunc.nout
    return list(
        ufunc.resolve_dtypes((*types, *[None] * ufunc.nout), signature=signature)[: ufunc.nin]
    )


def call_in_loop_dtype(ufunc: np.ufunc, formula: AnyCallable, *inputs: Any) -> Variable:
    """Evaluate `formula` in the dtype of the ufunc's loop, and round half precision only once."""
    dtype = resolve_loop_dtypes(ufunc, inputs)[0]
    return cast(formula(*[cast(x, get_compute_dtype(dtype)) for x in inputs]), dtype)


def fmod(x: Variable, y: Variable) -> Variable:
    if is_inexact(x.dtype):
        return x % F.where(F.signbit(x), -abs(y), abs(y))
    remainder = x % y  # `abs` would overflow on the most negative integer
    return F.where((remainder != 0) & ((x < 0) != (y < 0)), remainder - y, remainder)


def reciprocal(x: Variable) -> Variable:
    if not is_inexact(x.dtype):  # NumPy truncates the result to an integer
        raise UnsupportedArgumentError(f"dtype {x.dtype}")
    return F.reciprocal(x)


LN2 = math.log(2)
# These do not promote their operands as NumPy does, so they run through `call_in_loop_dtype`.
FORMULAS: dict[np.ufunc, AnyCallable] = {
    np.conjugate: F.conj,
    np.deg2rad: F.deg2rad,
    np.radians: F.deg2rad,
    np.rad2deg: F.rad2deg,
    np.degrees: F.rad2deg,
    np.fabs: F.abs,
    np.float_power: F.pow,
    np.fmod: fmod,
    np.heaviside: lambda x, y: F.where(x == 0, y, (F.sign(x) + 1) / 2),
    np.logaddexp2: lambda x, y: F.logaddexp(x * LN2, y * LN2) / LN2,
}
UFUNCS: dict[np.ufunc, AnyCallable] = {
    **{
        ufunc: getattr(F, name)
        for name in F.__all__
        if isinstance(ufunc := vars(np).get(name), np.ufunc) and ufunc not in NONDIFFERENTIABLE
    },
    **{ufunc: partial(call_in_loop_dtype, ufunc, formula) for ufunc, formula in FORMULAS.items()},
    np.subtract: F.sub,
    np.multiply: F.mul,
    np.divide: F.div,
    np.negative: F.neg,
    np.positive: F.copy,
    np.reciprocal: reciprocal,
    np.fmax: lambda x, y: F.where(F.isnan(x), y, F.where(F.isnan(y), x, F.maximum(x, y))),
    np.fmin: lambda x, y: F.where(F.isnan(x), y, F.where(F.isnan(y), x, F.minimum(x, y))),
    np.divmod: lambda x, y: (F.floor_divide(x, y), F.remainder(x, y)),
    np.vecdot: vecdot,
    np.matvec: lambda a, x: F.einsum("...ij,...j", a, x),
    np.vecmat: lambda x, a: F.einsum("...i,...ij", F.conj(x), a),
}
SCIPY_SPECIAL: dict[str, AnyCallable] = {
    "erf": F.erf,
    "expit": F.sigmoid,
    "log_expit": lambda x: -F.softplus(-x),
    "logit": lambda p: F.log(p / (1 - p)),
}
REDUCTIONS: dict[np.ufunc, AnyCallable] = {
    np.add: F.sum,
    np.multiply: F.prod,
    np.maximum: F.max,
    np.minimum: F.min,
    np.logaddexp: lambda x, *args: F.logsumexp(
        cast(x, resolve_loop_dtypes(np.logaddexp, [x, x])[0]), *args
    ),
}
SCANS: dict[np.ufunc, AnyCallable] = {np.add: F.cumsum, np.multiply: F.cumprod}


@cache
def find_implementation(ufunc: np.ufunc, method: str) -> AnyCallable | None:
    op = UFUNCS.get(ufunc)
    if ufunc.__name__ in SCIPY_SPECIAL and (
        getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
    ):
        op = partial(call_in_loop_dtype, ufunc, SCIPY_SPECIAL[ufunc.__name__])
    if op is None or op is vecdot:
        return op

    def call(*inputs: Any, dtype: Any = None) -> Any:
        if dtype is None:
            return op(*inputs)
        return op(*map(cast, inputs, resolve_loop_dtypes(ufunc, inputs, dtype), strict=True))

    def outer(a: Any, b: Any, *, dtype: Any = None) -> Any:
        a, b = as_operand(a), as_operand(b)
        return call(F.reshape(a, a.shape + (1,) * b.ndim), F.rename(b), dtype=dtype)

    def reduce(x: Any, *, axis: Any = 0, dtype: Any = None, keepdims: bool = False) -> Variable:
        if dtype is not None:  # raises if the ufunc has no such loop
            resolve_loop_dtypes(ufunc, [np.empty(0, dtype)] * 2, dtype)
        return reduce_in_dtype(REDUCTIONS[ufunc], x, dtype, axis, keepdims)

    def accumulate(x: Any, *, axis: Any = 0, dtype: Any = None) -> Variable:
        return reduce_in_dtype(SCANS[ufunc], x, dtype, axis)

    methods: dict[str, AnyCallable | None] = {
        "__call__": call,
        "outer": outer,
        "reduce": reduce if ufunc in REDUCTIONS else None,
        "accumulate": accumulate if ufunc in SCANS else None,
    }
    return methods.get(method)


def array_ufunc(self: Variable, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    is_call = method == "__call__"
    if is_call and not kwargs and ufunc is not np.reciprocal and (op := UFUNCS.get(ufunc)):
        return op(*inputs)
    function = ufunc if is_call else getattr(ufunc, method)
    if is_call and ufunc in NONDIFFERENTIABLE:
        return call_on_arrays(function, inputs, kwargs, None)
    name = ufunc.__name__ if is_call else f"{ufunc.__name__}.{method}"
    return dispatch_call(name, function, find_implementation(ufunc, method), inputs, kwargs)


attach_methods(__array_ufunc__=array_ufunc)
