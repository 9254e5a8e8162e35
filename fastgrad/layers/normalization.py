"""Normalization layers. Their Parameters take the size and dtype of the first input."""

from functools import partial
from typing import Any

import numpy as np

from fastgrad._kernels.reference.precision import get_compute_dtype, is_half, promote_half
from fastgrad.core.arrays import get_gradient_dtype
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.nn.normalization import batch_norm, layer_norm
from fastgrad.layers.initialization import validate_dtype, validate_size
from fastgrad.layers.layer import Layer
from fastgrad.parameters.parameter import Parameter


class Normalization(Layer):
    """Base class of layers whose Parameters are vectors with one element per feature."""

    def _declare_params(self, size: int | None, dtype: Any, **initial_values: float) -> None:
        self._initial_values = initial_values
        self.dtype = None if dtype is None else validate_dtype(self, dtype)
        for name in initial_values:
            setattr(self, name, Parameter.empty(name, (None,), self._get_dtype(name, self.dtype)))
        if size is not None:
            self._initialize(np.empty(validate_size(self, "size", size), np.float32), 0)

    def _initialize(self, x: Any, axis: int) -> None:
        x = as_operand(x)
        if not -x.ndim <= axis < x.ndim:
            raise ValueError(f"{type(self).__name__}: x of shape {x.shape} has no axis {axis}.")
        dtype = get_gradient_dtype(x.dtype) if self.dtype is None else self.dtype
        shape = (x.shape[axis],)
        for name, value in self._initial_values.items():
            param = getattr(self, name)
            param_dtype = self._get_dtype(name, dtype)
            param.initialize(
                shape, partial(np.full_like, x._get_array(), value, param_dtype, shape=shape)
            )

    def _get_dtype(self, name: str, dtype: Any) -> Any:
        """In half precision, a running variance would overflow and a running mean stall."""
        is_statistic = name in ("avg_mean", "avg_var") and dtype is not None
        return get_compute_dtype(np.dtype(dtype)) if is_statistic else dtype


class BatchNorm(Normalization):
    """Normalizes each channel of (N, C, ...) over the batch; see `functions.batch_norm`.

    Parameters
    ----------
    size : int, optional
        The number of channels. By default it is inferred at the first call.
    decay, eps : float
    dtype : dtype, optional
        By default the first input's, or float32 if `size` is given.

    Attributes
    ----------
    gamma, beta : Parameter
    avg_mean, avg_var : Parameter
        The running statistics, which are saved but never optimized. They are at least float32.
    """

    gamma: Parameter
    beta: Parameter
    avg_mean: Parameter
    avg_var: Parameter

    def __init__(
        self, size: int | None = None, decay: float = 0.9, eps: float = 2e-5, dtype: Any = None
    ) -> None:
        self.decay, self.eps = decay, eps
        self._declare_params(size, dtype, gamma=1, beta=0, avg_mean=0, avg_var=1)
        self.avg_mean.requires_grad = self.avg_var.requires_grad = False

    def forward(self, x: Any) -> Variable:
        # `avg_var` is initialized last, so it also covers a first call in another thread.
        if self.avg_var._value is None or self.avg_mean._value is None or self.gamma._value is None:
            self._initialize(x, 1)
        if is_half(self.avg_var) or is_half(self.avg_mean):  # assigned, or loaded from an old file
            for statistic in self.avg_mean, self.avg_var:
                statistic.data = promote_half(statistic.data)
        return batch_norm(
            x, self.gamma, self.beta, self.avg_mean, self.avg_var, self.decay, self.eps
        )


class LayerNorm(Normalization):
    """Normalizes along the last axis, then scales by `gamma` and shifts by `beta`.

    Parameters
    ----------
    size : int, optional
        The number of features. By default it is inferred at the first call.
    eps : float
    dtype : dtype, optional
        By default the first input's, or float32 if `size` is given.
    """

    gamma: Parameter
    beta: Parameter

    def __init__(self, size: int | None = None, eps: float = 1e-5, dtype: Any = None) -> None:
        self.eps = eps
        self._declare_params(size, dtype, gamma=1, beta=0)

    def forward(self, x: Any) -> Variable:
        if self.gamma._value is None or self.beta._value is None:
            self._initialize(x, -1)
        return layer_norm(x, self.gamma, self.beta, self.eps)
