"""Batch, layer and RMS normalization."""

from typing import Any

import numpy as np

from fastgrad._kernels.devices import is_on_gpu, to_host
from fastgrad._kernels.drivers import normalization as kernels
from fastgrad._kernels.reference.precision import is_half
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import is_inexact
from fastgrad.core.config import REPLAYING, TRAINING
from fastgrad.core.function import FusedOp, Op
from fastgrad.core.variable import Variable, as_operand, wrap_output
from fastgrad.functions.array.shapes import astype, reshape
from fastgrad.functions.math.reductions import mean, sum
from fastgrad.functions.nn.promotion import cast_to_accumulation_dtype

Gradients = tuple[Variable, ...]


def backpropagate_normalization(
    gy: Variable, x: Variable, axes: tuple[int, ...], eps: float, is_centered: bool
) -> tuple[Variable, Variable]:
    """Return x normalized along `axes`, and x's gradient if that result has the gradient gy."""
    if is_centered:
        x = x - mean(x, axes, True)
        x = x - mean(x, axes, True)  # removes the rounding error of the first mean
    inverse_std = (mean(x * x, axes, True) + eps) ** -0.5
    normalized = x * inverse_std
    centered_gy = gy - mean(gy, axes, True) if is_centered else gy
    return normalized, (centered_gy - normalized * mean(gy * normalized, axes, True)) * inverse_std


class LayerNorm(Op):
    eps: float
    is_centered: bool
    saved_for_backward = (0, 1)
    residual_count = 1

    def forward(self, x: Array, gamma: Array, beta: Array) -> tuple[Array, Array]:
        return kernels.layer_norm(x, gamma, beta, self.eps, self.is_centered)

    def backward(self, gy: Variable) -> Any:
        return LayerNormBackward(*self.params)(gy, *self.inputs[:2], *self.residuals)


class LayerNormBackward(FusedOp):
    eps: float
    is_centered: bool

    def forward(self, gy: Array, x: Array, gamma: Array, statistics: Array) -> Any:
        return kernels.layer_norm_backward(x, gamma, statistics, gy, self.is_centered)

    def decompose(self, gy: Variable, x: Variable, gamma: Variable, _: Variable) -> Gradients:
        gy, x, gamma = cast_to_accumulation_dtype(gy, x, gamma)
        *leading, last = range(x.ndim)
        normalized, gx = backpropagate_normalization(gy * gamma, x, (last,), *self.params)
        return gx, sum(gy * normalized, leading), sum(gy, leading)


def validate_eps(op: str, eps: float) -> float:
    if not eps >= 0:
        raise ValueError(f"{op}: eps must not be negative, but is {eps}.")
    return float(eps)


def as_feature_vector(op: str, name: str, values: Any, x: Variable, axis: int) -> Variable:
    values, expected = as_operand(values), (x.shape[axis],)
    if values.shape != expected:
        raise ValueError(
            f"{op}: x has shape {x.shape}, so {name} must have shape {expected}, "
            f"not {values.shape}."
        )
    return values


def normalize_features(op: str, x: Any, gamma: Any, beta: Any, eps: float) -> Variable:
    x = as_operand(x)
    if not x.ndim:
        raise ValueError(f"{op}: x needs a last axis of features, but has shape ().")
    gamma = wrap_output(np.ones(x.shape[-1], x.dtype)) if gamma is None else gamma
    beta = wrap_output(np.zeros(x.shape[-1], x.dtype)) if beta is None else beta
    gamma = as_feature_vector(op, "gamma", gamma, x, -1)
    beta = as_feature_vector(op, "beta", beta, x, -1)
    return LayerNorm(validate_eps(op, eps), op == "layer_norm")(x, gamma, beta)[0]


def layer_norm(x: Any, gamma: Any = None, beta: Any = None, eps: float = 1e-5) -> Variable:
    """Return ``(x - mean) / sqrt(var + eps) * gamma + beta``, with statistics of the last axis.

    Parameters
    ----------
    x : array_like, shape (..., features)
    gamma, beta : array_like, shape (features,), optional
    eps : float

    Examples
    --------
    >>> F.layer_norm([[1.0, 3.0], [10.0, 0.0]], eps=0)
    variable([[-1.  1.]
              [ 1. -1.]])
    """
    return normalize_features("layer_norm", x, gamma, beta, eps)


def rms_norm(x: Any, gamma: Any = None, eps: float = 1e-6) -> Variable:
    """Return ``x / sqrt(mean(x**2) + eps) * gamma``, with the mean along the last axis.

    Parameters
    ----------
    x : array_like, shape (..., features)
    gamma : array_like, shape (features,), optional
    eps : float
    """
    return normalize_features("rms_norm", x, gamma, None, eps)


class BatchNorm(Op):
    """Normalizes by the inputs `mean` and `var` if they are given, or else by the batch's own."""

    eps: float
    saved_for_backward = (0, 1)
    residual_count = 1

    def forward(self, x: Array, gamma: Array, beta: Array, *running: Array) -> tuple[Array, Array]:
        return kernels.batch_norm(self.eps, x, gamma, beta, *running)

    def backward(self, gy: Variable) -> Any:
        x, gamma, _, *running = self.inputs
        gradients = BatchNormBackward(self.eps, not running)(gy, x, gamma, *self.residuals)
        return gradients + [None] * len(running)


class BatchNormBackward(FusedOp):
    eps: float
    is_training: bool

    def forward(self, gy: Array, x: Array, gamma: Array, statistics: Array) -> Any:
        return kernels.batch_norm_backward(x, gamma, statistics, gy, self.eps, self.is_training)

    def decompose(
        self, gy: Variable, x: Variable, gamma: Variable, statistics: Variable
    ) -> Gradients:
        gy, x, gamma = cast_to_accumulation_dtype(gy, x, gamma)
        axes, shape = (0, *range(2, x.ndim)), (x.shape[1], *[1] * (x.ndim - 2))
        scaled_gy = gy * reshape(gamma, shape)
        if self.is_training:
            normalized, gx = backpropagate_normalization(scaled_gy, x, axes, self.eps, True)
        else:
            running_mean, _, running_var = reshape(astype(statistics, gy.dtype), (3, *shape))
            inverse_std = (running_var + self.eps) ** -0.5
            normalized, gx = (x - running_mean) * inverse_std, scaled_gy * inverse_std
        return gx, sum(gy * normalized, axes), sum(gy, axes)


class UpdateRunningStatistics(Op):
    decay: float
    bessel_correction: float
    differentiable = False
    mutated_inputs = (0, 1)

    def forward(self, mean: Array, var: Array, statistics: Array) -> tuple[()]:
        kernels.update_running_statistics(mean, var, statistics, *self.params)
        return ()


class CopyToHost(Op):
    differentiable = False

    def forward(self, x: Array) -> Array:
        return to_host(x)


def check_running_statistic(name: str, statistic: Any) -> None:
    array = statistic._get_array() if isinstance(statistic, Variable) else statistic
    # In half precision, a variance overflows and a moving average stalls.
    if not (getattr(array, "ndim", 0) and is_inexact(array.dtype)) or is_half(array):
        raise TypeError(
            f"batch_norm: {name} is updated in place, so it must be an array of float32 or "
            f"float64, not {getattr(array, 'dtype', type(array).__name__)}."
        )
    if not getattr(array.flags, "writeable", True):
        raise ValueError(f"batch_norm: {name} is updated in place, but is read-only; pass a copy.")


def batch_norm(
    x: Any, gamma: Any, beta: Any, mean: Any, var: Any, decay: float = 0.9, eps: float = 2e-5
) -> Variable:
    """Normalize each channel over the batch, then scale it by `gamma` and shift it by `beta`.

    Parameters
    ----------
    x : array_like, shape (N, C, ...)
    gamma, beta : array_like, shape (C,)
    mean, var : ndarray or Variable, shape (C,)
        Running statistics. Training updates them in place, as moving averages of the batch's mean
        and unbiased variance, so it needs float32 or float64 arrays and more than one value per
        channel. In `test_mode` they replace the batch's statistics. They get no gradient.
    decay : float
        The fraction of a running statistic that one update keeps.
    eps : float

    Examples
    --------
    >>> mean, var = np.zeros(1), np.ones(1)
    >>> F.batch_norm([[9.0], [11.0]], [1.0], [0.0], mean, var, decay=0.5, eps=0)
    variable([[-1.]
              [ 1.]])
    >>> mean, var
    (array([5.]), array([1.5]))
    """
    op, x = "batch_norm", as_operand(x)
    if x.ndim < 2:
        raise ValueError(f"batch_norm: x must have shape (N, C, ...), not {x.shape}.")
    if not 0 <= decay <= 1:
        raise ValueError(f"batch_norm: decay must be from 0 to 1, not {decay}.")
    gamma = as_feature_vector(op, "gamma", gamma, x, 1)
    beta = as_feature_vector(op, "beta", beta, x, 1)
    running = as_feature_vector(op, "mean", mean, x, 1), as_feature_vector(op, "var", var, x, 1)
    normalize = BatchNorm(validate_eps(op, eps))
    if not TRAINING.get():
        return normalize(x, gamma, beta, *[statistic.detach() for statistic in running])[0]
    count = x.size // max(x.shape[1], 1)
    if count == 1:
        raise ValueError(
            f"batch_norm: training needs more than one value per channel, but x has shape "
            f"{x.shape}. Use a larger batch, or test_mode() for inference."
        )
    y, statistics = normalize(x, gamma, beta)
    if count and not REPLAYING.get():
        check_running_statistic("mean", mean)
        check_running_statistic("var", var)
        # Dispatch would otherwise move host statistics to the GPU, and update those copies.
        if is_on_gpu(statistics._value) and not is_on_gpu(running[0]._value):
            statistics = CopyToHost()(statistics)
        UpdateRunningStatistics(float(decay), count / (count - 1))(*running, statistics)
    return y
