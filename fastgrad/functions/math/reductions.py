"""Sums, means, extrema and logical reductions, and `Broadcast`, which is the gradient of a sum."""

import builtins
from typing import Any

from fastgrad._kernels.drivers.copy import copy
from fastgrad._kernels.drivers.moments import extremum_backward
from fastgrad._kernels.drivers.reduce import reduce
from fastgrad._kernels.reference.precision import promote_half
from fastgrad._kernels.runtime.views import broadcast_view
from fastgrad._kernels.types import Array
from fastgrad.core.accumulator import MaskedGradient
from fastgrad.core.function import OUTPUT, FusedOp, Op
from fastgrad.core.saved import LazyArray
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.elementwise import Where
from fastgrad.functions.masks import ExpandMask, LinearOp, merge_masks, uses_mask
from fastgrad.functions.math.selections import select_equal
from fastgrad.functions.named_axes import Axes, Names, resolve_axes

MAX_COPY_SIZE = 1024  # elements; later ops take less time on a small copy than on a strided view


class Broadcast(LinearOp):
    """A read-only view of x broadcast to `shape`, whose `new_axes` x lacks."""

    shape: tuple[int, ...]
    new_axes: tuple[int, ...]

    def output_names(self, x: Variable) -> Names:
        return named_axes.expand_names(x, self.new_axes)

    def forward(self, x: Array) -> Array:
        return broadcast_view(x, self.shape, self.new_axes)

    def backward(self, gy: Variable) -> Variable:
        # The engine sums over the axes along which x has length 1.
        return Sum(self.new_axes, False)(gy) if self.new_axes else gy


class SumBackward(Broadcast):
    def forward(self, gy: Array) -> Array:
        view = broadcast_view(gy, self.shape, self.new_axes)
        return copy(view) if view.size <= MAX_COPY_SIZE else view


class Reduction(Op):
    """An op that removes `axes`, or leaves them with length 1 under `keepdims`."""

    axes: tuple[int, ...]
    keepdims: bool
    op_name = ""
    preserves_zero_gradient = False  # whether gx is 0 wherever gy is, even if x is not finite

    @classmethod
    def apply(cls, x: Any, axis: Axes, keepdims: bool, *params: Any) -> Any:
        x = as_operand(x)
        return cls(resolve_axes(cls.op_name, x, axis), bool(keepdims), *params)(x)

    def output_names(self, x: Variable) -> Names:
        return named_axes.reduce_names(x, self.axes, self.keepdims)

    def forward(self, x: Array) -> Array:
        if isinstance(x, LazyArray):
            return x.reduce(self.op_name, self.axes, self.keepdims)
        return reduce(self.op_name, x, self.axes, self.keepdims)

    def backward_masked(self, gy: Variable, masks: list[Any]) -> Any:
        gx = self.backward(gy)
        if self.preserves_zero_gradient and not uses_mask(self.inputs[0]):
            return gx
        mask = ExpandMask(gy.shape, self.removed_axes, bool)(merge_masks(masks, gy))
        return MaskedGradient(gx if self.preserves_zero_gradient else Where()(mask, gx, 0), mask)

    def check_nonempty(self, x: Array) -> None:
        if not builtins.all(x.shape[axis] for axis in self.axes):
            raise ValueError(
                f"{self.op_name}: axes {self.axes} of shape {x.shape} hold no elements."
            )

    @property
    def removed_axes(self) -> tuple[int, ...]:
        return () if self.keepdims else self.axes

    def broadcast_to_input(self, y: Variable) -> Variable:
        """Broadcast a Variable with the result's shape to the input's shape."""
        return SumBackward(self.inputs[0].shape, () if self.keepdims else self.axes)(y)


class ReductionBackward(FusedOp):
    """The fused gradient of a Reduction with the same `axes` and `keepdims`."""

    axes: tuple[int, ...]
    keepdims: bool
    takes_complex = True

    @property
    def removed_axes(self) -> tuple[int, ...]:
        return () if self.keepdims else self.axes

    def broadcast_like(self, y: Variable, x: Variable) -> Variable:
        return Broadcast(x.shape, self.removed_axes)(y)


class Sum(Reduction):
    op_name = "sum"
    saved_for_backward = ()
    takes_complex = takes_lazy_arrays = preserves_zero_gradient = True

    def backward(self, gy: Variable) -> Variable:
        return self.broadcast_to_input(gy)


def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Sum over the given axes, or over all. The rounding error stays small on long axes."""
    return Sum.apply(x, axis, keepdims)


class Mean(Sum):
    op_name = "mean"

    def backward(self, gy: Variable) -> Variable:
        return self.broadcast_to_input(gy * (gy.size / builtins.max(self.inputs[0].size, 1)))


def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Average over the given axes, or over all."""
    return Mean.apply(x, axis, keepdims)


class Max(Reduction):
    op_name = "max"
    saved_for_backward = (0, OUTPUT)
    preserves_zero_gradient = True

    def forward(self, x: Array) -> Array:
        if not x.size:
            self.check_nonempty(x)
        return reduce(self.op_name, x, self.axes, self.keepdims)

    def backward(self, gy: Variable) -> Variable:
        # x and y only select elements, so the gradient is piecewise constant in them.
        x, y = self.inputs[0].detach(), self.get_output().detach()
        return ExtremumBackward(self.axes, self.keepdims)(gy, x, y)


class ExtremumBackward(ReductionBackward):
    def forward(self, gy: Array, x: Array, y: Array) -> Array:
        return extremum_backward(gy, x, y, self.axes, self.keepdims)

    def decompose(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        x, y = promote_half(x), self.broadcast_like(y, x)  # half precision cannot count the ties
        tie_counts = Sum(self.axes, self.keepdims)(select_equal(x, y, 1))
        return select_equal(x, y, self.broadcast_like(gy / tie_counts, x))


def max(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Return the largest value along the given axes. Ties share the gradient equally.

    Examples
    --------
    >>> x = fg.Variable([5.0, 5.0, 1.0])
    >>> F.max(x).backward()
    >>> x.grad
    variable([0.5 0.5 0. ])
    """
    return Max.apply(x, axis, keepdims)


class Min(Max):
    op_name = "min"


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Return the smallest value along the given axes. Ties share the gradient equally."""
    return Min.apply(x, axis, keepdims)


class AnyTrue(Reduction):
    op_name = "any"
    differentiable = False

    def forward(self, x: Array) -> Array:
        return getattr(x, self.op_name)(self.axes, keepdims=self.keepdims)


def any(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Return whether some element along the given axes is not zero."""
    return AnyTrue.apply(x, axis, keepdims)


class AllTrue(AnyTrue):
    op_name = "all"


def all(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Return whether no element along the given axes is zero."""
    return AllTrue.apply(x, axis, keepdims)
