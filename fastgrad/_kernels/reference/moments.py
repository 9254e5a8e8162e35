"""Reference implementations of variance and log-sum-exp."""

import math

import numpy as np

from fastgrad._kernels.reference.precision import is_half, promote_half
from fastgrad._kernels.reference.reduce import reduce
from fastgrad._kernels.types import Array


def _promote(x: Array) -> Array:
    return x.astype(float) if x.dtype.kind in "iub" else promote_half(x)


def _restore_half(y: Array, x: Array) -> Array:
    return y.astype(x.dtype.type) if is_half(x) else y


def count_degrees_of_freedom(shape: tuple[int, ...], axes: tuple[int, ...], ddof: float) -> float:
    return max(float(math.prod([shape[axis] for axis in axes]) - ddof), 0.0)


@np.errstate(all="ignore")
def variance(
    x: Array, axes: tuple[int, ...], keepdims: bool, ddof: float, is_std: bool
) -> tuple[Array, Array]:
    values = _promote(x)
    mean = reduce("mean", values, axes, True)
    mean = mean + reduce("mean", values - mean, axes, True)  # exact if the values are equal
    y = reduce("sum", np.abs(values - mean) ** 2, axes, keepdims)
    y = y / count_degrees_of_freedom(x.shape, axes, ddof)
    return _restore_half(np.sqrt(y) if is_std else y, x), mean


@np.errstate(all="ignore")
def logsumexp(x: Array, axes: tuple[int, ...], keepdims: bool) -> tuple[Array, ...]:
    values = _promote(x)
    shift = reduce("max" if x.size else "sum", values.real, axes, keepdims)
    shift = np.where(np.isfinite(shift), shift, 0)
    exponentials = np.exp(values - np.expand_dims(shift, () if keepdims else axes))
    sums = reduce("sum", exponentials, axes, keepdims)
    return _restore_half(np.log(sums) + shift, x), exponentials, sums, shift
