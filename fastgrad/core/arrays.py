"""Conversion to arrays, and the dtypes of gradients."""

import sys
from typing import Any

import numpy as np

from fastgrad._kernels.devices import is_on_gpu
from fastgrad._kernels.types import Array

_FLOAT64 = np.dtype(np.float64)


def contains_masked_array(x: Any) -> bool:
    """Return whether x is a masked array, or nested lists or tuples that hold one."""
    if not isinstance(x, (list, tuple)):
        return isinstance(x, np.ma.MaskedArray)
    if set(map(type, x)) <= {float, int}:  # avoids a Python call for each number
        return False
    return any(map(contains_masked_array, x))


def as_array(x: Any) -> Array:
    """Return x as a plain array of numbers, without a copy where it is one.

    Examples
    --------
    >>> fg.as_array(2.0)
    array(2.)
    """
    if type(x) is not np.ndarray:
        if is_on_gpu(x):
            return x
        if "numpy.ma" in sys.modules and contains_masked_array(x):
            raise TypeError("a masked array would lose its mask; pass x.filled(value).")
        array = np.asarray(x)
    else:
        array = x
    if array.dtype.kind not in "fiubc" and array.dtype.name != "bfloat16":
        raise TypeError(
            f"expected numbers, but got {type(x).__name__} with dtype {array.dtype}; "
            "convert it to a numeric array first."
        )
    return array


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "iub"


def get_gradient_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if not is_inexact(dtype):
        return _FLOAT64
    return dtype if dtype.isnative else dtype.newbyteorder("=")
