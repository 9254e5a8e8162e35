"""Cumulative sums and products, and the product reduction, whose gradient needs them."""

import math
from typing import Any

from fastgrad._kernels.drivers import scans as kernels
from fastgrad._kernels.types import Array
from fastgrad.core.accumulator import MaskedGradient
from fastgrad.core.function import OUTPUT, FusedOp, Op
from fastgrad.core.variable import Variable
from fastgrad.functions.array.index_parsing import index_axis
from fastgrad.functions.array.padding import pad
from fastgrad.functions.array.shapes import astype, flip, moveaxis, reshape, resolve_axis_or_ravel
from fastgrad.functions.masks import LinearOp, make_mask_gradient
from fastgrad.functions.math.reductions import Reduction, ReductionBackward
from fastgrad.functions.math.selections import where
from fastgrad.functions.named_axes import Axes, Axis


class CumSum(LinearOp):
    axis: int
    reverse: bool

    def forward(self, x: Array) -> Array:
        return kernels.cumsum(x, self.axis, self.reverse)

    def backward(self, gy: Variable) -> Variable:
        return CumSum(self.axis, not self.reverse)(gy)


def cumsum(x: Any, axis: Axis | None = None) -> Variable:
    """Return the cumulative sum along an axis, or of x flattened. Floats accumulate in float64.

    Examples
    --------
    >>> F.cumsum([1, 2, 3])
    variable([1 3 6])
    """
    x, axis = resolve_axis_or_ravel("cumsum", x, axis)
    return CumSum(axis, False)(x)


def promote_to_double(x: Variable) -> Variable:
    return astype(x, complex if x.dtype.kind == "c" else float)


def shift_axis(x: Variable, axis: int, offset: int, fill_value: float) -> Variable:
    """Shift x along `axis`, toward higher indices if `offset` is positive."""
    start = max(-offset, 0)
    padded = pad(x, {axis: (max(offset, 0), start)}, constant_values=fill_value)
    return padded[index_axis(axis, slice(start, start + x.shape[axis]))]


def compute_exclusive_cumprod(x: Variable, axis: int) -> Variable:
    return CumProd(axis)(shift_axis(x, axis, 1, 1))


class CumProd(Op):
    axis: int
    saved_for_backward = (0, OUTPUT)
    takes_complex = True

    def forward(self, x: Array) -> Array:
        return kernels.cumprod(x, self.axis)

    def backward(self, gy: Variable) -> Variable:
        return CumProdBackward(self.axis)(gy, self.inputs[0], self.get_output())

    def backward_masked(self, gy: Variable, masks: list[Any]) -> MaskedGradient:
        mask = CumSum(self.axis, True)(make_mask_gradient(masks, gy)) != 0
        x = where(mask, self.inputs[0], 1)  # an unused factor may be infinite
        gx = CumProdBackward(self.axis)(gy, x, CumProd(self.axis)(x))
        return MaskedGradient(where(mask, gx, 0), mask)


class CumProdBackward(FusedOp):
    axis: int

    def forward(self, gy: Array, x: Array, y: Array) -> Array:
        return kernels.cumprod_backward(gy, x, y, self.axis)

    def decompose(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        # Solve sums[i] = gy[i] + x[i + 1] * sums[i + 1] by recursive doubling, without division.
        x, axis = promote_to_double(x), self.axis
        sums, factors, span = gy, shift_axis(x, axis, -1, 0), 1
        while span < x.shape[axis]:
            sums = sums + shift_axis(sums, axis, -span, 0) * factors
            factors, span = factors * shift_axis(factors, axis, -span, 0), 2 * span
        return astype(sums * compute_exclusive_cumprod(x, axis), gy.dtype)


def cumprod(x: Any, axis: Axis | None = None) -> Variable:
    """Return the cumulative product along an axis, or of x flattened.

    Floats accumulate in float64. Derivatives are exact at zeros too.
    """
    x, axis = resolve_axis_or_ravel("cumprod", x, axis)
    return CumProd(axis)(x)


class Prod(Reduction):
    op_name = "prod"
    saved_for_backward = (0, OUTPUT)
    takes_complex = True

    def forward(self, x: Array) -> Array:
        return kernels.prod(x, self.axes, self.keepdims)

    def backward(self, gy: Variable) -> Variable:
        return ProdBackward(self.axes, self.keepdims)(gy, self.inputs[0], self.get_output())


class ProdBackward(ReductionBackward):
    def forward(self, gy: Array, x: Array, y: Array) -> Array:
        return kernels.prod_backward(gy, x, y, self.axes, self.keepdims)

    def decompose(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        first_axes = range(len(self.axes))
        moved = moveaxis(promote_to_double(x), self.axes, first_axes)
        rows = reshape(moved, (math.prod(moved.shape[: len(first_axes)]), gy.size))
        suffixes = flip(compute_exclusive_cumprod(flip(rows, 0), 0), 0)
        gx = reshape(gy, gy.size) * (compute_exclusive_cumprod(rows, 0) * suffixes)
        return astype(moveaxis(reshape(gx, moved.shape), first_axes, self.axes), gy.dtype)


def prod(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Multiply over the given axes, or over all. Floats accumulate in float64.

    Examples
    --------
    >>> x = fg.Variable([2.0, 0.0, 3.0])
    >>> F.prod(x).backward()
    >>> x.grad
    variable([0. 6. 0.])
    """
    return Prod.apply(x, axis, keepdims)
