"""Reference implementations of cumulative sums and products."""

import math
from typing import Any

import numpy as np

from fastgrad._kernels.types import Array


def cumsum(x: Array, axis: int, reverse: bool) -> Array:
    if reverse:
        return np.flip(cumsum(np.flip(x, axis), axis, False), axis)
    return accumulate_in_float64(x, "cumsum", axis)


def cumprod(x: Array, axis: int) -> Array:
    return accumulate_in_float64(x, "cumprod", axis)


def prod(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    return accumulate_in_float64(x, "prod", axes, keepdims=keepdims)


@np.errstate(all="ignore")
def accumulate_in_float64(x: Array, method: str, axis: Any, **options: Any) -> Array:
    """Call the ndarray `method` with a double-precision accumulator, as the loops use."""
    if x.dtype.kind in "iub":
        return getattr(x, method)(axis, **options)
    accumulator_dtype = complex if x.dtype.kind == "c" else float
    return getattr(x, method)(axis, accumulator_dtype, **options).astype(x.dtype.type)


def multiply_other_elements(x: Array) -> Array:
    """Return, for each element, the product of the others along the last axis, without division."""
    products = np.ones_like(x)
    products[..., 1:] = np.cumprod(x[..., :-1], -1)
    products[..., :-1] *= np.cumprod(x[..., :0:-1], -1)[..., ::-1]
    return products


def promote_to_double(x: Array) -> Array:
    return x.astype(complex if x.dtype.kind == "c" else float)


@np.errstate(all="ignore")
def prod_backward(gy: Array, x: Array, axes: tuple[int, ...]) -> Array:
    last_axes = tuple(range(-len(axes), 0))
    moved = np.moveaxis(promote_to_double(x), axes, last_axes)
    rows = moved.reshape(gy.size, math.prod([x.shape[axis] for axis in axes]))
    gx = gy.reshape(-1, 1) * multiply_other_elements(rows)
    return np.moveaxis(gx.reshape(moved.shape), last_axes, axes).astype(gy.dtype)


@np.errstate(all="ignore")
def cumprod_backward(gy: Array, x: Array, axis: int) -> Array:
    """Solve ``s[i] = gy[i] + x[i + 1] * s[i + 1]`` by recursive doubling, and scale by prefixes."""
    x, sums = (promote_to_double(array).swapaxes(0, axis) for array in (x, gy))
    factors, span = x[1:], 1
    while span < len(x):
        sums[:-span] += factors * sums[span:]
        factors, span = factors[:-span] * factors[span:], 2 * span
    sums[1:] *= np.cumprod(x[:-1], 0)
    return sums.swapaxes(0, axis).astype(gy.dtype)
