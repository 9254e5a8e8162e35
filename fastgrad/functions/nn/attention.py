"""Scaled dot-product attention."""

import contextlib
from typing import Any

import numpy as np

from fastgrad._kernels.drivers import attention as kernels
from fastgrad._kernels.reference.precision import is_half
from fastgrad._kernels.runtime.operands import get_kernel_dtype
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import is_inexact
from fastgrad.core.function import OUTPUT, FusedOp, Op, is_recorded
from fastgrad.core.variable import Variable, as_operand, wrap_output
from fastgrad.functions import named_axes
from fastgrad.functions.array.shapes import astype, with_names
from fastgrad.functions.math.broadcasting import broadcast_to
from fastgrad.functions.math.selections import where
from fastgrad.functions.named_axes import Names
from fastgrad.functions.nn.masked_matmul import MaskedMatMul, SampledMatMul
from fastgrad.functions.nn.softmax import SoftmaxBackward, softmax

MASK_REMEDY = "Pass mask != 0, or mask == 0 if it is an additive mask."


def get_visibility(
    q: Variable, k: Variable, is_causal: bool, mask: Variable | None = None
) -> Variable | None:
    """Return which scores are visible, in the scores' shape, or None if all are."""
    queries, keys = q.shape[-2], k.shape[-2]
    if is_causal:
        rows, columns = (np.arange(n, like=q._get_array()) for n in (queries, keys))
        triangle = wrap_output(rows[:, None] >= columns)
        mask = triangle if mask is None else mask & triangle
    return None if mask is None else broadcast_to(mask, (*q.shape[:-1], keys))


def compute_dot_products(a: Variable, b: Variable, visible: Variable | None) -> Variable:
    return a @ b.mT if visible is None else SampledMatMul()(a, b, visible)


def sum_weighted_rows(weights: Variable, rows: Variable, visible: Variable | None) -> Variable:
    return weights @ rows if visible is None else MaskedMatMul()(weights, rows, visible)


def get_score_scale(q: Variable) -> float:
    return float(max(q.shape[-1], 1) ** -0.5)


def compute_weights(q: Variable, k: Variable, visible: Variable | None) -> Variable:
    """Return all attention weights at once. Those of a fully masked query are arbitrary."""
    if not (is_inexact(q.dtype) or is_inexact(k.dtype)):  # their product could wrap around
        q = astype(q, np.float64)
    scores = compute_dot_products(q, k, visible) * get_score_scale(q)
    if visible is not None:
        scores = where(visible | ~visible.any(-1, keepdims=True), scores, -np.inf)
    return softmax(scores, -1)


class Attention(Op):
    """Takes q, k and v, which have the same leading axes, and optionally a boolean mask."""

    is_causal: bool
    saves_exponentials: bool
    residual_count = 2

    @property
    def saved_for_backward(self) -> tuple[int, ...]:
        return (*range(len(self.inputs)), OUTPUT)

    def forward(self, *arrays: Array) -> tuple[Array, ...]:
        return kernels.forward(self.is_causal, self.saves_exponentials, *arrays)

    def backward(self, gy: Variable) -> Any:
        op = AttentionBackward(self.is_causal)
        return op(gy, self.get_output(), *self.residuals, *self.inputs) + [None] * len(
            self.inputs[3:]
        )


class AttentionBackward(FusedOp):
    """Takes gy, and the output, residuals and inputs of `Attention`."""

    is_causal: bool

    def forward(self, *arrays: Array) -> tuple[Array, ...]:
        return kernels.backward(self.is_causal, *arrays)

    def decompose(self, gy: Variable, *inputs: Variable) -> tuple[Variable, ...]:
        q, k, v, *masks = inputs[3:]
        visible = get_visibility(q, k, self.is_causal, *masks)
        transposed = None if visible is None else visible.mT
        weights = compute_weights(q, k, visible)
        gweights = compute_dot_products(gy, v, visible)
        gscores = SoftmaxBackward(q.ndim - 1, False)(gweights, weights) * get_score_scale(q)
        return (
            sum_weighted_rows(gscores, k, visible),
            sum_weighted_rows(gscores.mT, q, transposed),
            sum_weighted_rows(weights.mT, gy, transposed),
        )


class ConvertIntegerMask(Op):
    """Casts a mask of zeros and ones to booleans, and rejects one that could be additive."""

    differentiable = False

    def forward(self, mask: Array) -> Array:
        if mask.size and not 0 <= mask.min() <= mask.max() == 1:
            raise ValueError(
                "attention: an integer mask must be 1 to attend and 0 to mask out, with at least "
                f"one 1, but its values range from {mask.min()} to {mask.max()}. {MASK_REMEDY}"
            )
        return mask != 0


def get_output_names(q: Variable, k: Variable, v: Variable, *masks: Variable) -> Names:
    q_names, k_names, v_names = map(named_axes.get_axis_names, (q, k, v))
    mask_names = [(None, None, *named_axes.get_axis_names(x))[-max(x.ndim, 2) :] for x in masks]
    leading = [names[:-2] for names in (q_names, k_names, v_names, *mask_names)]
    batch_names = named_axes.unify_names("attention", (q, k, v, *masks), leading)
    return named_axes.normalize_names([*batch_names, q_names[-2], v_names[-1]])


def get_leading_shape(q: Variable, k: Variable, v: Variable) -> tuple[int, ...]:
    shapes = q_shape, k_shape, v_shape = q.shape, k.shape, v.shape
    if min(map(len, shapes)) >= 2 and q_shape[-1] == k_shape[-1] and k_shape[-2] == v_shape[-2]:
        if q_shape[:-2] == k_shape[:-2] == v_shape[:-2]:
            return q_shape[:-2]
        with contextlib.suppress(ValueError):
            return np.broadcast_shapes(*[shape[:-2] for shape in shapes])
    raise ValueError(
        "attention: q must be (..., queries, size), k (..., keys, size) and v (..., keys, any), "
        f"with leading axes that broadcast, but they are {q_shape}, {k_shape} and {v_shape}."
    )


def as_boolean_mask(mask: Variable, shape: tuple[int, ...]) -> Variable:
    if is_inexact(mask.dtype):
        raise TypeError(
            f"attention: mask must be True where a query may attend to a key, but is {mask.dtype}. "
            + MASK_REMEDY
        )
    lengths = zip(reversed(mask.shape), reversed(shape), strict=False)
    if mask.ndim > len(shape) or any(actual not in (1, expected) for actual, expected in lengths):
        raise ValueError(
            f"attention: mask has shape {mask.shape}, which does not broadcast to {shape}, "
            "the shape (..., queries, keys) of the scores."
        )
    return mask.detach() if mask.dtype.kind == "b" else ConvertIntegerMask()(mask)


def attention(q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False) -> Variable:
    """Return ``softmax(q @ k.mT / sqrt(size)) @ v``, in memory linear in the number of tokens.

    Parameters
    ----------
    q : array_like, shape (..., queries, size)
    k : array_like, shape (..., keys, size)
    v : array_like, shape (..., keys, features)
        The leading axes of the three broadcast together.
    mask : array_like of bool, optional
        True where a query may attend to a key; it broadcasts to (..., queries, keys). A masked
        score contributes nothing, even if its key or value is NaN. A fully masked query gives
        zeros.
    causal : bool
        Let query i attend only to the keys up to i.

    Returns
    -------
    Variable, shape (..., queries, features)

    Examples
    --------
    >>> ones = np.ones((3, 4))
    >>> F.attention(ones, ones, [[0.0], [2.0], [7.0]], causal=True).T
    variable([[0. 1. 3.]])
    """
    operands = [as_operand(x) for x in ((q, k, v) if mask is None else (q, k, v, mask))]
    leading = get_leading_shape(*operands[:3])
    if any(x.names for x in operands):
        q, k, v, *masks = [with_names(x, None) for x in operands]
        y = attention(q, k, v, masks[0] if masks else None, causal)
        return with_names(y, get_output_names(*operands))
    q, k, v = [
        x if x.shape[:-2] == leading else broadcast_to(x, (*leading, *x.shape[-2:]))
        for x in operands[:3]
    ]
    masks = [as_boolean_mask(x, (*leading, q.shape[-2], k.shape[-2])) for x in operands[3:]]
    if is_half(q) and q.dtype == k.dtype == v.dtype:
        q32, k32, v32 = (astype(x, np.float32) for x in (q, k, v))
        return astype(attention(q32, k32, v32, mask, causal), q.dtype)
    if q.size and v.size and get_kernel_dtype(*[x._get_array() for x in (q, k, v, *masks)]):
        return Attention(bool(causal), is_recorded(q, k, v))(q, k, v, *masks)[0]
    visible = get_visibility(q, k, causal, *masks)
    return sum_weighted_rows(compute_weights(q, k, visible), v, visible)
