"""Explicit broadcasting, and its inverse."""

import functools
from typing import Any

from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.shapes import as_shape, reshape_with_names
from fastgrad.functions.math.reductions import Broadcast, Sum


def broadcast_to(x: Any, shape: Any) -> Variable:
    """Return a read-only view of x, broadcast to `shape` by NumPy's rules."""
    x, shape = as_operand(x), as_shape("broadcast_to", shape)
    return Broadcast(shape, tuple(range(len(shape) - x.ndim)))(x)


@functools.lru_cache(1024)
def get_unbroadcast_op(shape: tuple[int, ...], target: tuple[int, ...]) -> Sum | None:
    """Return the sum over the axes along which `target` broadcasts to `shape`, if it does."""
    leading = len(shape) - len(target)
    if leading < 0 or any(n not in (1, m) for n, m in zip(target, shape[leading:], strict=True)):
        return None
    broadcast_axes = [axis for axis, n in enumerate(target, leading) if n != shape[axis]]
    return Sum((*range(leading), *broadcast_axes), not leading)


def sum_to(x: Any, shape: Any) -> Variable:
    """Sum x down to `shape`, which must be one that broadcasts to x's."""
    x, shape = as_operand(x), as_shape("sum_to", shape)
    if (op := get_unbroadcast_op(x.shape, shape)) is None:
        raise ValueError(f"sum_to: shape {shape} does not broadcast to x's shape {x.shape}.")
    y = op(x)
    if y.shape == shape:
        return y
    names = x.names and named_axes.reduce_names(x, range(x.ndim - len(shape)))
    return reshape_with_names(y, shape, names)
