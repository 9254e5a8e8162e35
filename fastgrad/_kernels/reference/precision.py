"""Dtype promotion, in which half precision is computed as float32."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgrad._kernels.types import Array


def is_half_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and dtype.kind in "fV"


def is_half(x: object) -> bool:
    """Whether x is an array of float16 or bfloat16."""
    dtype = getattr(x, "dtype", None)
    return dtype is not None and is_half_dtype(dtype)


def promote_half(x: Array) -> Array:
    """Return half-precision x as float32, in which sums neither overflow nor stall."""
    return x.astype(np.float32) if is_half(x) else x


def get_compute_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype for intermediate results: float32 for half precision, otherwise `dtype`."""
    return np.dtype(np.float32) if is_half_dtype(dtype) else dtype


def promote_dtypes(dtypes: list[np.dtype[Any]]) -> np.dtype[Any]:
    """NumPy's common type, with bfloat16 ranked as float16 is. The two promote to float32."""
    bfloat16_dtypes = [dtype for dtype in dtypes if dtype.kind == "V"]
    others = [dtype for dtype in dtypes if dtype.kind != "V"]
    if not bfloat16_dtypes:
        return np.result_type(*others)
    common = np.result_type(np.float16, *others)
    if common != np.float16:
        return common
    return (
        np.dtype(np.float32) if any(dtype.kind == "f" for dtype in others) else bfloat16_dtypes[0]
    )


def promote_to_real(op: str, *arrays: Array) -> list[Array]:
    """Cast `arrays` to their common floating-point dtype, or raise if that is complex."""
    dtype = np.result_type(*[x.dtype for x in arrays], 1.0)
    if dtype.kind == "c":
        raise TypeError(f"{op}: expected real numbers, not {dtype}. Pass x.real or x.imag.")
    return [x.astype(dtype, copy=False) for x in arrays]


def as_reference(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a NumPy function act as the loops do: no warnings, and float32 for half precision."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            if not any(map(is_half, arguments)):
                return function(*arguments)
            result = function(*map(promote_half, arguments))
            if result.dtype != np.float32:
                return result
            return result.astype(
                promote_dtypes([x.dtype for x in arguments if hasattr(x, "dtype")])
            )

    return call
