"""Functional updates: ``x.at[index].set(value)`` and ``x.at[index].add(value)``."""

from typing import Any

import numpy as np

from fastgrad._kernels.devices import to_same_device
from fastgrad._kernels.drivers import copy as copies
from fastgrad._kernels.drivers.gather_scatter import GatherSpec, flatten_indices
from fastgrad._kernels.runtime.views import broadcast_view
from fastgrad._kernels.types import Array
from fastgrad.core.accumulator import make_zero_gradient
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.index_parsing import (
    FULL_SLICE,
    Index,
    get_indexed_names,
    parse_index_part,
    split_index,
)
from fastgrad.functions.array.indexing import GetItem, ScatterAdd
from fastgrad.functions.array.shapes import astype
from fastgrad.functions.masks import LinearOp
from fastgrad.functions.math.broadcasting import broadcast_to
from fastgrad.functions.named_axes import Names

KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}  # "V" is bfloat16
ZERO = np.zeros((), bool)


class FlattenIndices(Op):
    """Check index arrays against axes of these `lengths`, and merge them into a new array."""

    op: str
    lengths: tuple[int, ...]
    differentiable = False

    def output_names(self, *arrays: Variable) -> None:
        return None

    def forward(self, *arrays: Array) -> Array:
        return to_same_device(flatten_indices(self.op, arrays, self.lengths), arrays[0])


def make_shape_proxy(shape: tuple[int, ...]) -> Array:
    """Return an array of this shape that takes no memory."""
    return broadcast_view(ZERO, shape, tuple(range(len(shape))))


def parse_update_index(op: str, x: Variable, index: Any) -> Index:
    if not isinstance(index, dict):
        return tuple(map(parse_index_part, index if isinstance(index, tuple) else (index,)))
    by_axis = named_axes.index_by_axis(op, x, index, {})
    index = tuple([parse_index_part(by_axis.get(axis, FULL_SLICE)) for axis in range(x.ndim)])
    parts = [part for part in index if type(part) is not slice]
    if len(parts) > 1 and not all(type(p) is int or getattr(p, "ndim", 1) == 0 for p in parts):
        raise IndexError(f"{op}: by name, a list or mask can be combined only with slices.")
    return index


def prepare_update(op: str, x: Any, index: Any, value: Any) -> tuple[Any, list[Variable]]:
    """Return the basic index or `GatherSpec`, and the operands of the update.

    These are x, `value` in the dtype and shape of ``x[index]``, and a spec's flat indices.
    """
    x, update = as_operand(x), as_operand(value)
    index = parse_update_index(op, x, index)
    spec, arrays = split_index(op, x.ndim, index)
    if spec is None:
        shape = make_shape_proxy(x.shape)[index].shape
    else:
        shape = spec.select_view(make_shape_proxy(x.shape)).shape
        arrays = [FlattenIndices(op, shape[spec.start : spec.stop])(*arrays)]
        shape = spec.get_output_shape(shape, arrays[0].shape)
    if update.names:
        selection = as_operand(np.broadcast_to(np.zeros((), x.dtype), shape))
        selection._names = get_indexed_names(op, x, index)
        update = named_axes.align_by_name((selection, update))[1]
        named_axes.broadcast_names(op, (selection, update))
    if KIND_RANKS[update.dtype.kind] > KIND_RANKS[x.dtype.kind]:
        is_weak = type(value) in (float, complex)
        x = astype(x, np.result_type(x.dtype, value if is_weak else update.dtype))
    if type(value) in (bool, int, float, complex):  # NumPy raises for an integer that overflows
        update = as_operand(np.array(value, x.dtype))
    update = astype(update, x.dtype)
    if update.shape != shape:
        try:
            update = broadcast_to(update, shape)
        except ValueError:
            raise ValueError(
                f"{op}: a value of shape {update.shape} does not fit x[index], of shape {shape}."
            ) from None
    return spec or index, [x, update, *arrays]


class SetAt(LinearOp):
    """Copy x, and overwrite it at a basic index, or at a `GatherSpec` and its flat indices."""

    index: Any

    @property
    def saved_for_backward(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(range(2, len(self.inputs)))

    def output_names(self, x: Variable, *_: Variable) -> Names:
        return x.names

    def forward(self, x: Array, value: Array, flat_indices: Array = None) -> Array:
        y = copies.copy(x)
        if isinstance(self.index, GatherSpec):
            self.index.scatter(y, flat_indices, value, True)
        else:
            y[self.index] = value
        return y

    def backward(self, gy: Variable) -> Any:
        _, value, *indices = self.inputs
        gx = gvalue = None
        if self.needs[0]:
            gx = SetAt(self.index)(gy, make_zero_gradient(gy, value.shape, gy.dtype), *indices)
        if self.needs[1]:
            gvalue = (GatherLastWrites if indices else GetItem)(self.index)(gy, *indices)
        return gx, gvalue, *[None] * len(indices)


class GatherLastWrites(LinearOp):
    """The transpose of `SetAt` in its value: a gather with zeros for the overwritten values."""

    spec: GatherSpec
    saved_for_backward = (1,)  # type: ignore[assignment]

    def forward(self, x: Array, flat_indices: Array) -> Array:
        return self.spec.gather_last_writes(x, flat_indices)

    def backward(self, gy: Variable) -> tuple[Variable, None]:
        x, flat_indices = self.inputs
        return SetAt(self.spec)(make_zero_gradient(gy, x.shape, gy.dtype), gy, flat_indices), None


def set_at(x: Any, index: Any, value: Any) -> Variable:
    """Return a copy of x with `value` at `index`. At a repeated index, the last value is kept.

    The result keeps x's dtype, unless that would lose a fraction or an imaginary part.

    Examples
    --------
    >>> fg.Variable([1.0, 2.0, 3.0]).at[1:].set(0)
    variable([1. 0. 0.])
    """
    index, operands = prepare_update("set_at", x, index, value)
    return SetAt(index)(*operands)


class AddAt(ScatterAdd):
    def output_names(self, *inputs: Variable) -> Any:
        return inputs[0].names


def add_at(x: Any, index: Any, value: Any) -> Variable:
    """Return a copy of x with `value` added at `index`, once for each occurrence of an index.

    Examples
    --------
    >>> fg.Variable([1.0, 2.0, 3.0]).at[[0, 0]].add(10)
    variable([21.  2.  3.])
    """
    index, operands = prepare_update("add_at", x, index, value)
    return AddAt(operands[0].shape, ((...,), index))(*operands)
