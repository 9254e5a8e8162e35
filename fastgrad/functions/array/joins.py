"""Concatenation, stacking and splitting along an axis."""

import operator
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastgrad._kernels.drivers import joins as kernels
from fastgrad._kernels.types import Array
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.index_parsing import index_axis
from fastgrad.functions.array.indexing import get_item
from fastgrad.functions.array.shapes import as_shape, ravel
from fastgrad.functions.masks import LinearOp
from fastgrad.functions.named_axes import Axis, Names


class Concatenate(LinearOp):
    axis: int
    op_name = "concatenate"

    def align(self, *inputs: Variable) -> Sequence[Variable]:
        if len({x.ndim for x in inputs}) > 1:
            types = " and ".join(dict.fromkeys(map(named_axes.describe_type, inputs)))
            raise ValueError(f"{self.op_name}: {types} differ in their number of axes.")
        return named_axes.align_by_name(inputs)

    def output_names(self, *inputs: Variable) -> Names:
        return named_axes.broadcast_names(self.op_name, inputs)

    def forward(self, *arrays: Array) -> Array:
        return kernels.join(arrays, self.axis, False)

    def backward(self, gy: Variable) -> Any:
        return Split(self.axis, tuple([x.shape[self.axis] for x in self.inputs]))(gy)


def as_operand_list(op: str, xs: Iterable[Any]) -> list[Variable]:
    inputs = [as_operand(x) for x in xs]
    if not inputs:
        raise ValueError(f"{op}: there must be at least one array.")
    return inputs


def concatenate(xs: Iterable[Any], axis: Axis | None = 0) -> Variable:
    """Join arrays along one of their axes; with None, join them flattened.

    Examples
    --------
    >>> F.concatenate([fg.Variable([1.0, 2.0]), [3.0]])
    variable([1. 2. 3.])
    """
    inputs = as_operand_list("concatenate", xs)
    if axis is None:
        return Concatenate(0)(*[ravel(x) for x in inputs])
    template = inputs[0]
    if isinstance(axis, str):
        template = next(
            (x for x in named_axes.align_by_name(inputs) if axis in (x.names or ())), template
        )
    return Concatenate(named_axes.resolve_axis("concatenate", template, axis))(*inputs)


class Stack(Concatenate):
    op_name = "stack"

    def output_names(self, *inputs: Variable) -> Names:
        names = Concatenate.output_names(self, *inputs)
        return names and (*names[: self.axis], None, *names[self.axis :])

    def forward(self, *arrays: Array) -> Array:
        return kernels.join(arrays, self.axis, True)

    def backward(self, gy: Variable) -> Any:
        return Split(self.axis, None)(gy)


def stack(xs: Iterable[Any], axis: int = 0) -> Variable:
    """Join arrays of one shape along a new, unnamed axis."""
    inputs = as_operand_list("stack", xs)
    if isinstance(axis, str):
        raise TypeError(f"stack: axis must be an integer, not {axis!r}; rename the result.")
    return Stack(named_axes.resolve_axis("stack", inputs[0], axis, inputs[0].ndim + 1))(*inputs)


class Split(LinearOp):
    """Split an axis into parts of these `lengths`, or unstack it if `lengths` is None."""

    axis: int
    lengths: tuple[int, ...] | None

    def output_names(self, x: Variable) -> Any:
        names = named_axes.reduce_names(x, [self.axis], self.lengths is not None)
        count = x.shape[self.axis] if self.lengths is None else len(self.lengths)
        return names if count == 1 else [names] * count

    def forward(self, x: Array) -> tuple[Array, ...]:
        return kernels.split_views(x, self.axis, self.lengths)

    def backward(self, *gys: Variable) -> Variable:
        return (Stack if self.lengths is None else Concatenate)(self.axis)(*gys)


def split_axis(x: Variable, axis: int, lengths: tuple[int, ...] | None) -> list[Variable]:
    ys = Split(axis, lengths)(x)
    return ys if isinstance(ys, list) else [ys]


def split(x: Any, indices_or_sections: Any, axis: Axis = 0) -> list[Variable]:
    """Split x along an axis into that many equal views, or at each of the given indices.

    Examples
    --------
    >>> F.split([1, 2, 3, 4], [1])
    [variable([1]), variable([2 3 4])]
    """
    x = as_operand(x)
    number = named_axes.resolve_axis("split", x, axis)
    length = x.shape[number]
    if type(indices_or_sections) is not int and np.iterable(indices_or_sections):
        indices = as_shape("split", indices_or_sections)
        bounds = [0, *[max(i + length, 0) if i < 0 else min(i, length) for i in indices], length]
        lengths = tuple([stop - start for start, stop in pairwise(bounds)])
        if min(lengths) >= 0:
            return split_axis(x, number, lengths)
        # The parts overlap.
        return [get_item(x, index_axis(number, slice(*pair))) for pair in pairwise(bounds)]
    sections = operator.index(indices_or_sections)
    if sections < 1 or length % sections:
        raise ValueError(
            f"split: axis {axis!r} of {named_axes.describe_type(x)} does not divide into "
            f"{sections} equal parts. Pass the indices of the splits instead."
        )
    return split_axis(x, number, (length // sections,) * sections)


def unstack(x: Any, axis: Axis = 0) -> list[Variable]:
    """Return a view of x at each index along an axis: the inverse of `stack`."""
    x = as_operand(x)
    number = named_axes.resolve_axis("unstack", x, axis)
    return split_axis(x, number, None) if x.shape[number] else []
