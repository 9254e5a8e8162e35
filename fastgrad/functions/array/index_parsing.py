"""Parsing of NumPy-style indices, and the axis names of their results."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from fastgrad._kernels.devices import to_host
from fastgrad._kernels.drivers.gather_scatter import GatherSpec
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.named_axes import Names

type Index = tuple[Any, ...]

FULL_SLICE = slice(None)


def index_axis(axis: int, part: Any) -> Index:
    """Return the index that applies `part` to `axis`, and keeps the other axes."""
    return (*(FULL_SLICE,) * axis, part)


def as_index_operand(indices: Any) -> Variable:
    """Return an index array as an untracked operand: no gradient flows into indices."""
    operand = as_operand(indices)
    return operand.detach() if operand.requires_grad else operand


def parse_index_part(part: Any) -> Any:
    """Return an int, a slice of ints, None, Ellipsis, or a Variable of integers or booleans."""
    if type(part) is slice:  # a bound may be a Variable, which is mutable
        bounds = part.start, part.stop, part.step
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if type(part) is int or part is None or part is ...:
        return part
    array: Any = part
    if isinstance(part, (list, tuple, range)):
        items = [
            to_host(item._get_array()) if isinstance(item, Variable) else item for item in part
        ]
        array = np.array(items) if items else np.empty(0, np.intp)
    elif not (isinstance(part, Variable) or hasattr(part, "__cuda_array_interface__")):
        array = np.asarray(part)
    if array.dtype.kind not in "iub":
        raise IndexError(
            f"get_item: an index must consist of integers, slices and masks, but got {part!r}. "
            "Convert numbers with .astype(int), and give names as in x[{'row': 0}]."
        )
    if type(array) is np.ndarray and not array.ndim and array.dtype.kind != "b":
        return int(array)
    return as_index_operand(array)


def count_indexed_axes(part: Any) -> int:
    if isinstance(part, Variable) and part.dtype.kind == "b":
        return part.ndim
    return int(part is not None and part is not ...)


class ArrayPlaceholder(NamedTuple):
    axis_count: int


def split_index(op: str, ndim: int, index: Index) -> tuple[GatherSpec | None, list[Variable]]:
    """Return the spec and the arrays of a parsed index. A basic index has no spec."""
    arrays, template = [], []
    for part in index:
        if isinstance(part, Variable):
            arrays.append(part)
            part = ArrayPlaceholder(count_indexed_axes(part))
        template.append(part)
    return make_gather_spec(op, ndim, tuple(template)) if arrays else None, arrays


@functools.lru_cache(256)
def make_gather_spec(op: str, ndim: int, template: Index) -> GatherSpec:
    indexed_count = sum(
        part.axis_count if type(part) is ArrayPlaceholder else count_indexed_axes(part)
        for part in template
    )
    if indexed_count > ndim:
        raise IndexError(f"{op}: the index covers {indexed_count} axes, but x has only {ndim}.")
    if template.count(...) > 1:
        raise IndexError(f"{op}: an index can have only one Ellipsis.")
    view: list[Any] = []
    parts: list[Any]
    array_axes: list[int] = []
    view_ndim = 0
    for part in template if ... in template else (*template, ...):
        if type(part) is ArrayPlaceholder:
            parts = [FULL_SLICE] * part.axis_count or [None]  # a 0-d mask indexes a new axis
            array_axes += range(view_ndim, view_ndim + len(parts))
        else:
            parts = [FULL_SLICE] * (ndim - indexed_count) if part is ... else [part]
        view += parts
        view_ndim += 0 if type(part) is int else len(parts)
    # As in NumPy, the arrays' axes move to the front unless all arrays and integers are adjacent.
    advanced = [i for i, part in enumerate(template) if type(part) in (int, ArrayPlaceholder)]
    start = array_axes[0] if advanced[-1] - advanced[0] < len(advanced) else 0
    order = [axis for axis in range(view_ndim) if axis not in array_axes]
    order[start:start] = array_axes
    return GatherSpec(
        op,
        start,
        start + len(array_axes),
        None if view == [FULL_SLICE] * ndim else tuple(view),
        None if order == sorted(order) else tuple(order),
    )


def get_indexed_names(op: str, x: Variable, index: Index) -> Names:
    """Return the axis names of ``x[index]``, for a parsed index that is valid.

    Index arrays give their own names to the axes that they create. A single unnamed vector only
    reorders an axis, which keeps its name.
    """
    input_names, axis = named_axes.get_axis_names(x), 0
    arrays = [p for p in index if isinstance(p, Variable) and (p.ndim or p.dtype.kind == "b")]
    kept_names: list[str | None] = []
    array_names: list[Any] = []
    advanced = []  # for each array or integer, its position in the index and in the result
    for position, part in enumerate(index):
        count = count_indexed_axes(part)
        if part is ...:
            count = x.ndim - sum(map(count_indexed_axes, index))
        if part is None:
            kept_names.append(None)
        elif part is ... or type(part) is slice:
            kept_names += input_names[axis : axis + count]
        else:
            advanced.append((position, len(kept_names)))
        if isinstance(part, Variable):
            is_mask = part.dtype.kind == "b"
            if is_mask and part.names:
                named_axes.unify_names(op, (x, part), [input_names[axis:][:count], part.names])
            if part.ndim == 1:
                array_names.append(part.names or (input_names[axis] if len(arrays) == 1 else None,))
            else:
                array_names.append((None,) if is_mask else named_axes.get_axis_names(part))
        axis += count
    if arrays:
        start = advanced[0][1] if advanced[-1][0] - advanced[0][0] < len(advanced) else 0
        kept_names[start:start] = named_axes.unify_names(op, arrays, array_names)
    return named_axes.normalize_names([*kept_names, *input_names[axis:]])
