"""Reference implementations of layer, RMS and batch normalization."""

import numpy as np

from fastgrad._kernels.reference.precision import as_reference, promote_half, promote_to_real
from fastgrad._kernels.reference.reduce import reduce
from fastgrad._kernels.types import Array


def compute_mean(x: Array, axes: tuple[int, ...]) -> Array:
    return reduce("mean", x, axes, True)


@as_reference
def layer_norm(x: Array, gamma: Array, beta: Array, eps: float, is_centered: bool) -> Array:
    x, gamma, beta = promote_to_real("layer_norm" if is_centered else "rms_norm", x, gamma, beta)
    last = (x.ndim - 1,)
    if is_centered:
        x = x - compute_mean(x, last)
        x = x - compute_mean(x, last)  # removes the rounding error of the first mean
    return x / np.sqrt(compute_mean(x * x, last) + eps) * gamma + beta


def compute_channel_statistics(x: Array) -> Array:
    x = promote_half(x) * 1.0
    axes = (0, *range(2, x.ndim))
    with np.errstate(all="ignore"):
        pivot = compute_mean(x, axes)
        shift = compute_mean(x - pivot, axes)
        variance = compute_mean((x - pivot - shift) ** 2, axes)
    return np.stack([pivot, shift, variance]).reshape(3, x.shape[1])


def stack_statistics(mean: Array, var: Array) -> Array:
    """Copy running statistics into the layout of `compute_channel_statistics`."""
    mean, var = promote_half(mean), promote_half(var)
    return np.stack([mean, np.zeros_like(mean), var])


def update_running_statistics(
    mean: Array, var: Array, statistics: Array, decay: float, bessel_correction: float
) -> None:
    mean[...] = decay * mean + (1 - decay) * (statistics[0] + statistics[1])
    var[...] = decay * var + (1 - decay) * bessel_correction * statistics[2]


def batch_norm(x: Array, gamma: Array, beta: Array, statistics: Array, eps: float) -> Array:
    x, gamma, beta = promote_to_real("batch_norm", x, gamma, beta)
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    pivot, shift, variance = statistics.reshape(3, *shape)
    with np.errstate(all="ignore"):
        normalized = (x - pivot - shift) / np.sqrt(variance + eps)
        return (normalized * gamma.reshape(shape) + beta.reshape(shape)).astype(x.dtype, copy=False)
