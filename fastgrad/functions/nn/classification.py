"""The softmax cross-entropy and the accuracy."""

import operator
from typing import Any, SupportsIndex

import numpy as np

from fastgrad._kernels.drivers import softmax as kernels
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import is_inexact
from fastgrad.core.config import RECORDING
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.shapes import astype
from fastgrad.functions.math.reductions import sum
from fastgrad.functions.math.selections import maximum, where
from fastgrad.functions.nn.fused_loss import FusedLoss, apply_loss, are_plain_labels
from fastgrad.functions.nn.promotion import cast_to_accumulation_dtype
from fastgrad.functions.nn.softmax import log_softmax, softmax

recording = RECORDING


class SoftmaxCrossEntropy(FusedLoss):
    """Takes logits, and either integer labels or floating-point targets."""

    gradient_indices: tuple[int, ...]
    smoothing: float
    ignore_label: int | None
    computes_target_gradient = False

    def forward(self, x: Array, t: Array) -> tuple[Array, ...]:
        gradient_indices, smoothing, ignore_label = self.params
        return kernels.cross_entropy(x, t, smoothing, ignore_label, 0 in gradient_indices)

    def compute_gradient(self, index: int, gy: Variable, x: Variable, t: Variable) -> Variable:
        classes, is_counted = x.shape[-1], None
        if not is_inexact(t.dtype):
            labels = astype(t, np.int64).reshape(*x.shape[:-1], 1)
            t = labels == np.arange(classes)
            if self.ignore_label is not None:
                is_counted = labels != self.ignore_label
        gy, x, t = cast_to_accumulation_dtype(gy, x, t)
        if self.smoothing:
            t = t * (1 - self.smoothing) + self.smoothing / classes
        if is_counted is None:
            gy = gy / max(x.size // classes, 1)
        else:  # an ignored row may hold NaN
            x, t = where(is_counted, x, 0), where(is_counted, t, 0)
            gy = gy / astype(maximum(sum(is_counted), 1), gy.dtype)
        if index == 1:
            return gy * (self.smoothing - 1) * log_softmax(x, -1)
        return gy * (softmax(x, -1) * sum(t, -1, keepdims=True) - t)


def align_targets(op: str, x: Variable, t: Variable) -> tuple[Variable, Variable, bool]:
    """Validate x and t, align them by axis name, and return whether t is dense, not labels."""
    if (names := t.names) and x.names:
        leading = named_axes.get_axis_names(x)[:-1]
        if set(names) == set(x.names):
            x, t = named_axes.align_by_name((x, t))
        elif all(names) and set(names) == set(leading):
            t = t.transpose(leading)
        named_axes.unify_names(
            op, (x, t), [named_axes.get_axis_names(x)[: t.ndim], named_axes.get_axis_names(t)]
        )
    shape = x.shape
    if not shape or not shape[-1]:
        raise ValueError(f"{op}: x needs a last axis of classes, but has shape {shape}.")
    if shape[-1] == 1:
        raise make_binary_logits_error(op, shape)
    if t.shape in (shape[:-1], (*shape[:-1], 1)):
        if is_inexact(t.dtype):
            raise TypeError(f"{op}: labels must be integers, not {t.dtype}; use t.astype(int).")
        return x, t.detach() if t.requires_grad else t, False
    if t.shape != shape:
        raise ValueError(
            f"{op}: x has shape {shape}, so t must be labels of shape {shape[:-1]} "
            f"or targets of shape {shape}, not {t.shape}."
        )
    return x, t, True


def make_binary_logits_error(op: str, shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"{op}: expected scores of shape (samples, classes) with at least 2 classes, not {shape}. "
        "For one logit per sample, the loss is sigmoid_cross_entropy(y, t), and the accuracy is "
        "mean((y > 0) == t.reshape(y.shape))."
    )


def softmax_cross_entropy(
    x: Any, t: Any, *, ignore_label: SupportsIndex | None = None, label_smoothing: float = 0.0
) -> Variable:
    """Return the cross-entropy between ``softmax(x)`` and the targets, averaged over samples.

    Parameters
    ----------
    x : array_like, shape (..., classes)
        Logits of at least 2 classes.
    t : array_like
        Integer labels of shape (...) or (..., 1), or one-hot or soft targets of x's shape.
    ignore_label : int, optional
        Samples with this label count neither in the sum nor in the divisor.
    label_smoothing : float
        The fraction of each target that is distributed uniformly over the classes.

    Examples
    --------
    >>> F.softmax_cross_entropy([[0.0, 0.0]], [1]).item() == np.log(2).item()
    True
    """
    op, x, t, is_dense = "softmax_cross_entropy", as_operand(x), as_operand(t), False
    if not are_plain_labels(x, t):
        x, t, is_dense = align_targets(op, x, t)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{op}: label_smoothing must be from 0 to 1, not {label_smoothing}.")
    if ignore_label is not None:
        if is_dense:
            raise ValueError(f"{op}: ignore_label needs integer labels, but t has shape {t.shape}.")
        ignore_label = operator.index(ignore_label)
    if is_dense:
        t = astype(t, x.dtype if is_inexact(x.dtype) else np.float64)
    options = float(label_smoothing), ignore_label
    return apply_loss(SoftmaxCrossEntropy, x, t, options, not is_dense)


def accuracy(y: Any, t: Any) -> Variable:
    """Return the fraction of samples whose largest score in y is at the target class.

    `t` is labels, or one-hot or soft targets, as in `softmax_cross_entropy`.
    """
    y, t, is_dense = as_operand(y), as_operand(t), False
    if not are_plain_labels(y, t):
        y, t, is_dense = align_targets("accuracy", y, t)
    if is_dense and y.ndim == 1:
        raise make_binary_logits_error("accuracy", y.shape)
    predictions = y.argmax(-1)
    labels = t.argmax(-1) if is_dense else t.reshape(predictions.shape)
    return (predictions == labels).mean()
