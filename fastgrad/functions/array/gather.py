"""Selection by arrays of indices, and one-hot encoding."""

import operator
from typing import Any

import numpy as np

from fastgrad._kernels.drivers import gather_scatter as kernels
from fastgrad._kernels.drivers.gather_scatter import GatherSpec
from fastgrad._kernels.types import Array
from fastgrad.core.config import NAMING
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.index_parsing import as_index_operand, get_indexed_names, index_axis
from fastgrad.functions.array.indexing import Gather
from fastgrad.functions.array.shapes import resolve_axis_or_ravel
from fastgrad.functions.math.broadcasting import broadcast_to
from fastgrad.functions.named_axes import Axis, Names, describe_type, get_axis_names

EMBED = Gather(GatherSpec("embed_id", 0, 1, allows_negative=False))


def as_integer_indices(op: str, indices: Any) -> Variable:
    """Return the indices as an operand. Reject booleans, which `Gather` would read as a mask."""
    operand = as_index_operand(indices)
    if operand.dtype.kind == "b":
        raise TypeError(f"{op}: indices must be integers, not bool; use .astype(int).")
    return operand


def take(x: Any, indices: Any, axis: Axis | None = None) -> Variable:
    """Return the elements at `indices` along an axis, or of x flattened."""
    (x, axis), indices = resolve_axis_or_ravel("take", x, axis), as_integer_indices("take", indices)
    y, _ = Gather(GatherSpec("take", axis, axis + 1))(x, indices)
    if (x._names or indices._names) and NAMING.get():
        y._names = get_indexed_names("take", x, index_axis(axis, indices))
    return y


def take_along_axis(x: Any, indices: Any, axis: Axis | None = -1) -> Variable:
    """Select from each 1-D slice of x along an axis, by the matching slice of `indices`.

    `indices` has as many axes as x, and the other axes broadcast.

    Examples
    --------
    >>> F.take_along_axis([[1, 2], [3, 4]], [[1], [0]], 1)
    variable([[2]
              [3]])
    """
    op = "take_along_axis"
    (x, number), indices = resolve_axis_or_ravel(op, x, axis), as_integer_indices(op, indices)
    if indices.ndim != x.ndim:
        raise ValueError(
            f"{op}: x is {describe_type(x)}, so the indices need {x.ndim} axes too, "
            f"but are {describe_type(indices)}."
        )
    names = None
    if (x._names or indices._names) and NAMING.get():
        indices = named_axes.align_by_name((x, indices))[1]
        # The indices may rename the axis, as in selecting "k" of the "classes".
        x_names, index_names = list(get_axis_names(x)), get_axis_names(indices)
        x_names[number] = index_names[number] or x_names[number]
        names = named_axes.normalize_names(
            named_axes.unify_names(op, (x, indices), [x_names, index_names])
        )
    shape = x.shape
    output_shape = (*shape[:number], indices.shape[number], *shape[number + 1 :])
    if indices.shape != output_shape:
        try:
            output_shape = np.broadcast_shapes(output_shape, indices.shape)
        except ValueError:
            raise ValueError(
                f"{op}: x is {describe_type(x)} and the indices are {describe_type(indices)}, "
                f"which do not broadcast apart from axis {axis!r}."
            ) from None
        shape = (*output_shape[:number], shape[number], *output_shape[number + 1 :])
        indices = broadcast_to(indices, output_shape)
        x = x if shape == x.shape else broadcast_to(x, shape)
    y, _ = Gather(GatherSpec(op, number, number + 1, None, None, True))(x, indices)
    y._names = names
    return y


def embed_id(x: Any, W: Any) -> Variable:
    """Return the row of W for each id in x. An id outside [0, len(W)) raises an IndexError.

    Examples
    --------
    >>> F.embed_id([1, 1], [[1.0, 2.0], [3.0, 4.0]])
    variable([[3. 4.]
              [3. 4.]])
    """
    x, W = as_integer_indices("embed_id", x), as_operand(W)
    y, _ = EMBED(W, x)
    if (x._names or W._names) and NAMING.get():
        y._names = named_axes.normalize_names(get_axis_names(x) + get_axis_names(W)[1:])
    return y


class OneHot(Op):
    class_count: int
    dtype: np.dtype[Any]
    differentiable = False

    def output_names(self, labels: Variable) -> Names:
        return named_axes.expand_names(labels, [labels.ndim])

    def forward(self, labels: Array) -> Array:
        return kernels.one_hot(labels, self.class_count, self.dtype)


def one_hot(x: Any, num_classes: int, dtype: Any = np.float32) -> Variable:
    """Return x with a new last axis, which is 1 at each label and 0 elsewhere.

    Examples
    --------
    >>> F.one_hot([2, 0], 3)
    variable([[0. 0. 1.]
              [1. 0. 0.]])
    """
    dtype = as_operand(np.empty((), dtype)).dtype.newbyteorder("=")  # rejects non-numeric dtypes
    return OneHot(operator.index(num_classes), dtype)(x)
