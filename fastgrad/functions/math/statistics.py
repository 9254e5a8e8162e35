"""Variance and standard deviation."""

import math
from typing import Any

from fastgrad._kernels.drivers import moments
from fastgrad._kernels.reference.moments import count_degrees_of_freedom
from fastgrad._kernels.reference.precision import promote_half
from fastgrad._kernels.types import Array
from fastgrad.core.function import OUTPUT
from fastgrad.core.variable import Variable
from fastgrad.functions.math.arithmetic import div_by_norm
from fastgrad.functions.math.reductions import Mean, Reduction, ReductionBackward
from fastgrad.functions.named_axes import Axes


class Var(Reduction):
    ddof: float
    op_name = "var"
    saved_for_backward: tuple[int, ...] = (0,)
    residual_count = 1  # the mean
    takes_complex = True

    def forward(self, x: Array) -> tuple[Array, Array]:
        return moments.variance(x, self.axes, self.keepdims, self.ddof, self.op_name == "std")

    def backward(self, gy: Variable) -> Variable:
        (x,), is_std = self.inputs, self.op_name == "std"
        count = count_degrees_of_freedom(x.shape, self.axes, self.ddof)
        scale = (1 if is_std else 2) / count if count else math.inf
        std = [self.get_output()] if is_std else []
        return VarBackward(self.axes, self.keepdims, scale)(gy, x, *self.residuals, *std)


class VarBackward(ReductionBackward):
    scale: float

    def forward(self, gy: Array, x: Array, mean: Array, std: Array = None) -> Array:
        return moments.variance_backward(gy, x, mean, std, self.scale, self.removed_axes)

    def decompose(
        self, gy: Variable, x: Variable, mean: Variable, std: Variable | None = None
    ) -> Variable:
        # The residual `mean` is accurate, but untracked: the second term has its derivative.
        deviations = promote_half(x) - mean
        deviations = (deviations - Mean(self.axes, True)(deviations)).conj()
        if std is not None:
            deviations = div_by_norm(deviations, self.broadcast_like(std, x))
        return self.broadcast_like(promote_half(gy) * self.scale, x) * deviations


def var(x: Any, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0) -> Variable:
    """Return the sum of squared distances from the mean, divided by their count minus `ddof`.

    Examples
    --------
    >>> F.var([1.0, 3.0]), F.var([1.0, 3.0], ddof=1)
    (variable(1.0), variable(2.0))
    """
    return Var.apply(x, axis, keepdims, float(ddof))[0]


class Std(Var):
    op_name = "std"
    saved_for_backward = (0, OUTPUT)


def std(x: Any, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0) -> Variable:
    """Return the square root of `var`. Where it is 0, so is its gradient."""
    return Std.apply(x, axis, keepdims, float(ddof))[0]
