"""Padding of axes with a constant, or with their own elements."""

import functools
from typing import Any

import numpy as np

from fastgrad._kernels.drivers import joins as kernels
from fastgrad._kernels.drivers.gather_scatter import GatherSpec
from fastgrad._kernels.types import Array
from fastgrad.core.config import NAMING
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.indexing import Gather, GetItem
from fastgrad.functions.array.shapes import as_shape
from fastgrad.functions.masks import LinearOp
from fastgrad.functions.named_axes import Names

type Widths = tuple[tuple[int, int], ...]

PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
MAX_CACHED_LENGTH = 4096  # longer index arrays take much memory, and little of the op's time


class Pad(LinearOp):
    widths: Widths
    value: complex

    def output_names(self, x: Variable) -> Names:
        return x.names

    def forward(self, x: Array) -> Array:
        return kernels.pad(x, self.widths, self.value)

    def backward(self, gy: Variable) -> Variable:
        axes = zip(self.widths, self.inputs[0].shape, strict=True)
        return GetItem(tuple([slice(before, before + n) for (before, _), n in axes]))(gy)


def parse_pad_widths(x: Variable, pad_width: Any) -> Widths:
    """Return the widths (before, after) of each axis of x."""
    if type(pad_width) is int and pad_width >= 0:
        return ((pad_width, pad_width),) * x.ndim
    if isinstance(pad_width, dict):
        by_axis = named_axes.index_by_axis("pad", x, pad_width, {})
        rows = [by_axis.get(axis, 0) for axis in range(x.ndim)]
    elif not np.iterable(pad_width) or not any(map(np.iterable, pad_width)):
        rows = [pad_width] * x.ndim
    else:
        rows = list(pad_width)
        rows *= x.ndim if len(rows) == 1 else 1
    widths = [(row, row) if type(row) is int else as_shape("pad", row) for row in rows]
    if len(widths) != x.ndim or not all(0 < len(w) < 3 and min(w) >= 0 for w in widths):
        raise ValueError(
            f"pad: {pad_width!r} does not give each axis of {named_axes.describe_type(x)} a width, "
            "or a pair of widths (before, after), of at least 0."
        )
    return tuple([(width[0], width[-1]) for width in widths])


@functools.lru_cache(128)
def make_pad_indices(length: int, width: tuple[int, int], mode: Any) -> Array:
    """Return the source index of each element of a padded axis."""
    if not length:
        raise ValueError(f"pad: an empty axis has no elements for mode {mode!r} to repeat.")
    return np.pad(np.arange(length), width, mode)


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Variable:
    """Pad the axes of x at both ends.

    Parameters
    ----------
    x : array_like
    pad_width : int, pair, sequence of pairs or dict
        The widths (before, after): for all axes, for each, or for those that a dict lists.
    mode : {"constant", "edge", "reflect", "symmetric", "wrap"}
        The values of the padding, as in `numpy.pad`.
    constant_values : number
        The fill value of mode "constant".

    Examples
    --------
    >>> F.pad([1, 2, 3], (2, 0), "reflect")
    variable([3 2 1 2 3])
    """
    x = as_operand(x)
    if mode not in PAD_MODES:
        raise ValueError(f"pad: mode must be one of {PAD_MODES}, not {mode!r}.")
    widths = parse_pad_widths(x, pad_width)
    if mode == "constant":
        if type(constant_values) not in (int, float):
            value = as_operand(constant_values)
            if value.requires_grad or value.ndim:
                raise TypeError("pad: constant_values must be one plain number; use concatenate.")
            constant_values = value.item()
        return Pad(widths, constant_values)(x)
    names = x._names if NAMING.get() else None
    for axis, width in enumerate(widths):
        if any(width):
            is_short = x.shape[axis] + sum(width) <= MAX_CACHED_LENGTH
            make_indices = make_pad_indices if is_short else make_pad_indices.__wrapped__
            indices = make_indices(x.shape[axis], width, mode)
            x, _ = Gather(GatherSpec("pad", axis, axis + 1))(x, indices)
            x._names = names
    return x
