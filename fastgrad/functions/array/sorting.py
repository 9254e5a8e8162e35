"""Sorting, top-k, argmax and argmin."""

import operator
from typing import Any

from fastgrad._kernels.drivers.argmax import find_extreme_indices, find_top_k_indices
from fastgrad._kernels.reference.precision import promote_half
from fastgrad._kernels.reference.sorting import argsort_rows
from fastgrad._kernels.types import Array
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable
from fastgrad.functions import named_axes
from fastgrad.functions.array.gather import take_along_axis
from fastgrad.functions.array.shapes import resolve_axis_or_ravel
from fastgrad.functions.math.reductions import Reduction
from fastgrad.functions.named_axes import Axis, Names


class ArgMax(Reduction):
    op_name = "argmax"
    differentiable = False

    def forward(self, x: Array) -> Array:
        if len(self.axes) not in (1, x.ndim):
            raise TypeError(f"{self.op_name}: expected one axis or None, but got {self.axes}.")
        if not x.size:
            self.check_nonempty(x)
        axis = self.axes[0] if len(self.axes) == 1 else None
        return find_extreme_indices(self.op_name, x, axis, self.keepdims)


def argmax(x: Any, axis: Axis | None = None, keepdims: bool = False) -> Variable:
    """Return the index of the first maximum along an axis, or in x flattened."""
    return ArgMax.apply(x, axis, keepdims)


class ArgMin(ArgMax):
    op_name = "argmin"


def argmin(x: Any, axis: Axis | None = None, keepdims: bool = False) -> Variable:
    """Return the index of the first minimum along an axis, or in x flattened."""
    return ArgMin.apply(x, axis, keepdims)


class ArgSort(Op):
    """The stable argsort or, unless `k` is None, the indices of the k largest elements."""

    axis: int
    descending: bool
    k: int | None
    differentiable = False

    def output_names(self, x: Variable) -> Names:
        return x.names

    def forward(self, x: Array) -> Array:
        rows = promote_half(x).swapaxes(self.axis, -1)
        order = (
            argsort_rows(rows, self.descending)
            if self.k is None
            else find_top_k_indices(rows, self.k)
        )
        return order.swapaxes(self.axis, -1)


def argsort(x: Any, axis: Axis | None = -1, *, descending: bool = False) -> Variable:
    """Return the indices that would sort x. Ties keep their order, and NaN counts as largest."""
    x, number = resolve_axis_or_ravel("argsort", x, axis)
    return ArgSort(number, descending, None)(x)


def sort(x: Any, axis: Axis | None = -1, *, descending: bool = False) -> Variable:
    """Return x in the order of `argsort`. Each gradient goes to the original index of its element.

    Examples
    --------
    >>> F.sort([3, 1, 2], descending=True)
    variable([3 2 1])
    """
    x, number = resolve_axis_or_ravel("sort", x, axis)
    return take_along_axis(x, ArgSort(number, descending, None)(x), number)


def top_k(x: Any, k: int, axis: Axis | None = -1) -> tuple[Variable, Variable]:
    """Return the k largest elements along an axis, largest first, and their indices.

    Of equal elements, the earlier comes first.

    Examples
    --------
    >>> F.top_k([1.0, 7.0, 5.0], 2)
    (variable([7. 5.]), variable([1 2]))
    """
    (x, number), k = resolve_axis_or_ravel("top_k", x, axis), operator.index(k)
    if not 0 <= k <= x.shape[number]:
        raise ValueError(
            f"top_k: k must be from 0 to {x.shape[number]} for axis {axis!r} of "
            f"{named_axes.describe_type(x)}, not {k}."
        )
    indices = ArgSort(number, True, k)(x)
    return take_along_axis(x, indices, number), indices
