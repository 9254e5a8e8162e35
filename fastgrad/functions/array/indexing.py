"""Indexing, by position and by name, and its sparse gradient."""

from typing import Any

from fastgrad._kernels.drivers.gather_scatter import GatherSpec, is_basic_index, scatter_add
from fastgrad._kernels.types import Array
from fastgrad.core.accumulator import DeferredGradient, MaskedGradient
from fastgrad.core.config import NAMING
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.index_parsing import (
    Index,
    get_indexed_names,
    index_axis,
    parse_index_part,
    split_index,
)
from fastgrad.functions.masks import ExpandMask, LinearOp, merge_masks, uses_mask

MAX_SEARCH_DEPTH = 10  # of `needs_index_mask`, which keeps a long chain of slices linear in time


class SparseGradient(DeferredGradient):
    """The gradient of a selection from x, which a rule may return in place of a dense array."""

    __slots__ = ("flat_indices", "gradient", "index", "nbytes")

    def __init__(
        self, index: Index | GatherSpec, gradient: Variable, flat_indices: tuple[Variable, ...]
    ) -> None:
        self.index, self.gradient, self.flat_indices = index, gradient, flat_indices
        self.nbytes = gradient.nbytes

    @classmethod
    def sum_all(cls, gradients: list[Any], x: Variable) -> Variable:
        indices, values, flat_indices = [], [], []
        for term in gradients:
            indices.append(term.index)
            values.append(term.gradient)
            flat_indices += term.flat_indices
        return ScatterAdd(x.shape, tuple(indices))(*values, *flat_indices)


def needs_index_mask(x: Variable) -> bool:
    """Return whether x only rearranges the output of an op that sets `needs_index_masks`.

    Such an op skips the elements that indexing did not select. Other ops do not, since a mask
    costs as much as the gradient.
    """
    node, depth = x.creator, 0
    while isinstance(node, LinearOp) and depth < MAX_SEARCH_DEPTH:
        node, depth = node.inputs[0].creator, depth + 1
    return hasattr(node, "needs_index_masks")


class GetItem(LinearOp):
    """Basic indexing, which returns a view."""

    index: Any

    def output_names(self, *inputs: Variable) -> None:
        return None

    def forward(self, x: Array) -> Array:
        return x[self.index]

    def backward(self, gy: Variable) -> Any:
        if needs_index_mask(self.inputs[0]):
            return self.backward_masked(gy, [as_operand(True)])
        if self.residuals:
            return self.pad_gradients(SparseGradient(self.index, gy, self.residuals))
        return SparseGradient(self.index, gy, ())

    def backward_masked(self, gy: Variable, masks: list[Any]) -> Any:
        gx = SparseGradient(self.index, gy, self.residuals or ())
        if not uses_mask(self.inputs[0]):
            return self.pad_gradients(gx)
        # A view of the existing mask, so that many masked slices take no extra memory.
        mask = ExpandMask(gy.shape, (), bool)(merge_masks(masks, gy))
        return self.pad_gradients(
            MaskedGradient(gx, SparseGradient(self.index, mask, gx.flat_indices))
        )

    def pad_gradients(self, gx: Any) -> tuple[Any, ...]:
        """Append a None for each index array."""
        return (gx,) + (None,) * (len(self.inputs) - 1)


class Gather(GetItem):
    """Advanced indexing by a `GatherSpec` and index arrays.

    The residual is a private copy of the indices, so the caller may modify the originals.
    """

    residual_count = 1

    def forward(self, x: Array, *index_arrays: Array) -> tuple[Array, Array]:
        return self.index.gather(x, index_arrays)


class ScatterAdd(LinearOp):
    """Add values into zeros of `shape`, each at its basic index or `GatherSpec`.

    The inputs are one value for each of the `indices`, then the flat indices of each spec.
    """

    shape: tuple[int, ...]
    indices: tuple[Index | GatherSpec, ...]

    @property
    def saved_for_backward(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(range(len(self.indices), len(self.inputs)))

    def output_names(self, *inputs: Variable) -> None:
        return None

    def forward(self, *arrays: Array) -> Array:
        return scatter_add(self.shape, self.indices, arrays)

    def backward(self, gy: Variable) -> list[Variable | None]:
        flat_indices = iter(self.inputs[len(self.indices) :])
        gxs = [
            Gather(index)(gy, next(flat_indices))[0]
            if type(index) is GatherSpec
            else GetItem(index)(gy)
            for index in self.indices
        ]
        return gxs + [None] * (len(self.inputs) - len(gxs))


def get_item(x: Any, slices: Any) -> Variable:
    """Return ``x[slices]``, by NumPy's rules; a dict selects as `isel` does.

    The gradients of a repeated index are summed.

    Examples
    --------
    >>> x = fg.Variable([1.0, 2.0, 3.0])
    >>> x[[2, 0, 2, 2]].backward()
    >>> x.grad
    variable([1. 0. 3.])
    """
    if isinstance(slices, dict):
        return isel(x, slices)
    x, index = as_operand(x), tuple(slices) if isinstance(slices, tuple) else (slices,)
    has_names = x._names is not None
    if is_basic_index(index):
        y = GetItem(index)(x)
    else:
        index = tuple(map(parse_index_part, index))
        spec, arrays = split_index("get_item", x.ndim, index)
        y = GetItem(index)(x) if spec is None else Gather(spec)(x, *arrays)[0]
        for array in arrays:
            has_names |= array._names is not None
    if has_names and NAMING.get():
        y._names = get_indexed_names("get_item", x, index)
    return y


def isel(x: Any, indices: Any = None, /, **by_name: Any) -> Variable:
    """Index axes by name, or by number through a dict. Each axis is indexed independently.

    An integer removes its axis; a slice, a list or a mask keeps it, with its name.

    Examples
    --------
    >>> t = fg.Variable([[1, 2], [3, 4]], names=("y", "x"))
    >>> t.isel(x=1)
    variable([2 4]) s64[y: 2]
    >>> t.isel(y=[1], x=[1, 0])
    variable([[4 3]]) s64[y: 1][x: 2]
    """
    x = as_operand(x)
    by_axis = named_axes.index_by_axis("isel", x, indices, by_name)
    if any(part is None or part is ... for part in by_axis.values()):
        raise IndexError(f"isel: each axis takes an integer, slice, list or mask, not {by_axis}.")
    # Start from the last axis, so that removing one does not renumber the rest.
    for axis in sorted(by_axis, reverse=True):
        x = get_item(x, index_axis(axis, by_axis[axis]))
    return x
