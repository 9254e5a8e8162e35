"""Periodic rearrangements of an array: roll, tile and repeat."""

import math
from typing import Any

import numpy as np

from fastgrad._kernels.drivers import copy as copies
from fastgrad._kernels.drivers import joins as kernels
from fastgrad._kernels.runtime.views import broadcast_view
from fastgrad._kernels.types import Array
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.gather import take
from fastgrad.functions.array.shapes import (
    Reshape,
    as_shape,
    ravel,
    reshape_with_names,
    resolve_axis_or_ravel,
)
from fastgrad.functions.masks import LinearOp
from fastgrad.functions.math.reductions import Sum
from fastgrad.functions.named_axes import Axes, Axis, Names


class Roll(LinearOp):
    shifts: tuple[int, ...]

    def forward(self, x: Array) -> Array:
        return kernels.roll(x, self.shifts)

    def backward(self, gy: Variable) -> Variable:
        return Roll(tuple([-shift for shift in self.shifts]))(gy)


def roll(x: Any, shift: Any, axis: Axes = None) -> Variable:
    """Shift x cyclically along the given axes, or flattened."""
    x, steps = as_operand(x), as_shape("roll", shift)
    if axis is None:
        return reshape_with_names(Roll((sum(steps),))(ravel(x)), x.shape, x.names)
    axes: Any = axis if isinstance(axis, (tuple, list)) else [axis] * len(steps)
    if len(steps) != len(axes) and 1 not in (len(steps), len(axes)):
        raise ValueError(f"roll: axes {axis!r} need one shift, or one each, not {shift!r}.")
    shifts = [0] * x.ndim
    for i in range(max(len(axes), len(steps)) if axes and steps else 0):
        shifts[named_axes.resolve_axis("roll", x, axes[i % len(axes)])] += steps[i % len(steps)]
    return Roll(tuple(shifts))(x)


class Replicate(LinearOp):
    """Broadcast x to `expanded_shape`, which has the `new_axes`, and reshape a copy to `shape`."""

    expanded_shape: tuple[int, ...]
    new_axes: tuple[int, ...]
    shape: tuple[int, ...]

    def output_names(self, x: Variable) -> Names:
        return (None,) * (len(self.shape) - x.ndim) + named_axes.get_axis_names(x)

    def forward(self, x: Array) -> Array:
        expanded = broadcast_view(x, self.expanded_shape, self.new_axes)
        return copies.copy(expanded).reshape(self.shape)

    def backward(self, gy: Variable) -> Variable:
        return Sum(self.new_axes, False)(Reshape(self.expanded_shape)(gy))


def tile(x: Any, reps: Any) -> Variable:
    """Repeat the whole of x, `reps` times along each axis, counted from the last."""
    x, counts = as_operand(x), as_shape("tile", reps)
    if min(counts, default=0) < 0:
        raise ValueError(f"tile: counts cannot be negative, but got {reps!r}.")
    counts = (1,) * (x.ndim - len(counts)) + counts
    extra_ndim = len(counts) - x.ndim
    pairs = list(zip(counts[extra_ndim:], x.shape, strict=True))
    expanded_shape = (*counts[:extra_ndim], *[n for pair in pairs for n in pair])
    new_axes = (*range(extra_ndim), *range(extra_ndim, len(expanded_shape), 2))
    return Replicate(expanded_shape, new_axes, (*counts[:extra_ndim], *map(math.prod, pairs)))(x)


def repeat(x: Any, repeats: Any, axis: Axis | None = None) -> Variable:
    """Repeat the elements along an axis, or of x flattened, by one count or by one count each."""
    x, axis = resolve_axis_or_ravel("repeat", x, axis)
    counts, shape = as_shape("repeat", repeats), x.shape
    length = shape[axis]
    if len(counts) not in (1, length) or min(counts, default=0) < 0:
        raise ValueError(f"repeat: expected 1 or {length} counts of at least 0, not {repeats!r}.")
    if len(counts) != 1:
        return take(x, np.repeat(np.arange(length), counts), axis)
    head, tail = shape[:axis], shape[axis + 1 :]
    expanded_shape = (*head, length, counts[0], *tail)
    return Replicate(expanded_shape, (axis + 1,), (*head, length * counts[0], *tail))(x)
