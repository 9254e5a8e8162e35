"""Elementwise losses."""

import math
from typing import Any, ClassVar

import numpy as np

from fastgrad._kernels.drivers.losses import compute_loss
from fastgrad._kernels.runtime.views import have_same_spec
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import is_inexact
from fastgrad.core.config import RECORDING
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.shapes import astype, reshape
from fastgrad.functions.math.activations import sigmoid
from fastgrad.functions.math.broadcasting import broadcast_to
from fastgrad.functions.math.exponentials import log
from fastgrad.functions.math.selections import maximum
from fastgrad.functions.nn.fused_loss import FusedLoss, apply_loss
from fastgrad.functions.nn.promotion import cast_to_accumulation_dtype

recording = RECORDING


class ElementwiseLoss(FusedLoss):
    """A sum over the elements of x and t, which have one shape, divided by the number of rows."""

    gradient_indices: tuple[int, ...]
    name: ClassVar[str]
    takes_flat_targets: ClassVar[bool] = True  # of shape (N,), for x of shape (N, 1)
    computes_target_gradient = True

    def forward(self, x: Array, t: Array) -> tuple[Array, ...]:
        indices = self.gradient_indices
        return compute_loss(self.name, x, t, 0 in indices, 1 in indices)

    def compute_gradient(self, index: int, gy: Variable, x: Variable, t: Variable) -> Variable:
        gy, x, t = cast_to_accumulation_dtype(gy, x, t)
        return gy / max((*x.shape, 1)[0], 1) * self.compute_derivative(index, x, t)

    def compute_derivative(self, index: int, x: Variable, t: Variable) -> Variable:
        """Return the derivative of each term with respect to x (`index` 0) or t (`index` 1)."""
        raise NotImplementedError


def align_operands(
    loss_class: type[ElementwiseLoss], x: Variable, targets: Any
) -> tuple[Variable, Variable]:
    """Return x and the targets with one shape and order of axes."""
    t = as_operand(targets)
    # Labels and Python scalars must not promote the loss.
    if (type(targets) is float or t.dtype.kind in "iub") and is_inexact(x.dtype):
        t = astype(t, x.dtype)
    if x.names and t.names:
        x, t = named_axes.align_by_name((x, t))
    if loss_class.takes_flat_targets and x.shape == (*t.shape, 1):
        t = reshape(t, x.shape, t.names and (*t.names, None))
    named_axes.broadcast_names(loss_class.name, (x, t))
    if x.shape == t.shape:
        return x, t
    try:
        shape = np.broadcast_shapes(x.shape, t.shape)
    except ValueError:
        shape = None
    if shape is None or math.prod(shape) not in (x.size, t.size):
        raise ValueError(
            f"{loss_class.name}: predictions of shape {x.shape} do not match targets of "
            f"shape {t.shape}. Reshape one to the other's shape."
        )
    return broadcast_to(x, shape), broadcast_to(t, shape)


def evaluate_loss(loss_class: type[ElementwiseLoss], predictions: Any, targets: Any) -> Variable:
    x, t = as_operand(predictions), as_operand(targets)
    if t._names is not None or not have_same_spec(x._value, t._value):
        x, t = align_operands(loss_class, x, targets)
    return apply_loss(loss_class, x, t)


class MeanSquaredError(ElementwiseLoss):
    name = "mean_squared_error"
    takes_flat_targets = False

    def compute_derivative(self, index: int, x: Variable, t: Variable) -> Variable:
        return (t - x if index else x - t) * 2


def mean_squared_error(x0: Any, x1: Any) -> Variable:
    """Return the sum of ``(x0 - x1) ** 2``, divided by the number of rows.

    One operand may broadcast to the other's shape. Shapes (N, 1) and (N,), which would compare
    every row with every other, raise ValueError.

    Examples
    --------
    >>> F.mean_squared_error([[1.0, 2.0], [3.0, 4.0]], np.zeros((2, 2)))
    variable(15.0)
    """
    if type(x0) is float or type(x0) is int:  # as the target, a scalar takes the other's dtype
        x0, x1 = x1, x0
    return evaluate_loss(MeanSquaredError, x0, x1)


class SigmoidCrossEntropy(ElementwiseLoss):
    name = "sigmoid_cross_entropy"

    def compute_derivative(self, index: int, x: Variable, t: Variable) -> Variable:
        return -x if index else sigmoid(x) - t


def sigmoid_cross_entropy(x: Any, t: Any) -> Variable:
    """Return the cross-entropy of ``sigmoid(x)`` and t, summed and divided by the number of rows.

    It is accurate for logits of any magnitude. `t` must be in [0, 1], and may have shape (N,)
    where x has (N, 1).

    Examples
    --------
    >>> F.sigmoid_cross_entropy([[50.0], [-30.0]], [0, 1]).item()
    40.0...
    """
    return evaluate_loss(SigmoidCrossEntropy, x, t)


class BinaryCrossEntropy(ElementwiseLoss):
    name = "binary_cross_entropy"

    def compute_derivative(self, index: int, x: Variable, t: Variable) -> Variable:
        if index:
            return maximum(log(1 - x), -100.0) - maximum(log(x), -100.0)
        return (x - t) / maximum(x * (1 - x), 1e-12)


def binary_cross_entropy(p: Any, t: Any) -> Variable:
    """Return the cross-entropy of probabilities p and t, summed and divided by the number of rows.

    Logarithms are clamped at -100, so the loss and its gradient are finite at p = 0 and p = 1.
    `t` must be in [0, 1], and may have shape (N,) where p has (N, 1).
    """
    return evaluate_loss(BinaryCrossEntropy, p, t)
