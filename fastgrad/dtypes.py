"""Short names for the dtypes, counted in bits, and conversion to and from raw bytes."""

from typing import Any

import numpy as np
lazy import ml_dtypes

from fastgrad.core.variable import Variable

u8, u16, u32, u64 = np.dtype("u1"), np.dtype("u2"), np.dtype("u4"), np.dtype("u8")
s8, s16, s32, s64 = np.dtype("i1"), np.dtype("i2"), np.dtype("i4"), np.dtype("i8")
f16, f32, f64 = np.dtype("f2"), np.dtype("f4"), np.dtype("f8")
c64, c128 = np.dtype("c8"), np.dtype("c16")


def bfloat16() -> np.dtype[Any]:
    """Return the dtype ``fg.bf16``, importing ml_dtypes on first use."""
    return np.dtype(ml_dtypes.bfloat16)


def from_binary(data: Any, dtype: Any, *, shape: Any = None, names: Any = None) -> Variable:
    """Make a Variable from a copy of raw bytes, as `Variable.to_binary` gives them.

    Parameters
    ----------
    data : bytes-like
        The elements, row-major.
    dtype : dtype
        Their type.
    shape : int or sequence of int, optional
        One length may be -1. By default the result is flat.
    names : sequence of str or None, optional
        A name for each axis.

    Examples
    --------
    >>> fg.from_binary(bytes([0, 1, 2]), fg.u8)
    variable([0 1 2])
    """
    dtype, size = np.dtype(dtype), memoryview(data).nbytes
    try:
        array = np.frombuffer(data, dtype).reshape(-1 if shape is None else shape)
    except ValueError as error:
        expected = "whole elements" if shape is None else f"an array of shape {shape}"
        raise ValueError(
            f"from_binary: {size} bytes do not make {expected} of {dtype}, "
            f"which takes {dtype.itemsize} bytes each ({error})."
        ) from None
    return Variable(array.copy(), names=names)
