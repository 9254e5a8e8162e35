"""Sums in the log domain."""

import math
from typing import Any

import numpy as np

from fastgrad._kernels.drivers import moments
from fastgrad._kernels.drivers.elementwise import Loop
from fastgrad._kernels.reference.precision import promote_half
from fastgrad._kernels.types import Array
from fastgrad.core.function import is_recorded
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.elementwise import Elementwise, Where
from fastgrad.functions.math.activations import sigmoid
from fastgrad.functions.math.exponentials import exp
from fastgrad.functions.math.powers import Pair
from fastgrad.functions.math.reductions import Reduction, ReductionBackward, Sum
from fastgrad.functions.math.selections import select_equal
from fastgrad.functions.named_axes import Axes


class LogAddExp(Elementwise):
    loop = Loop("logaddexp", np.logaddexp)

    def rule(self, gy: Variable, a: Variable, b: Variable, y: Variable) -> Pair:
        # Equal infinities share the gradient, as other ties do, although their difference is NaN.
        difference = a - b
        is_infinite_tie = select_equal(difference, math.nan, select_equal(a, b, 1))
        difference = Where()(is_infinite_tie, 0, difference)
        return gy * sigmoid(difference), gy * sigmoid(-difference)


def logaddexp(x0: Any, x1: Any) -> Variable:
    """Return ``log(exp(x0) + exp(x1))``, without overflow."""
    return LogAddExp()(x0, x1)


class LogSumExp(Reduction):
    with_residuals: bool
    op_name = "logsumexp"
    saved_for_backward = (0,)
    residual_count = 3  # exp(x - shift), its sums, and shift
    takes_complex = True

    def forward(self, x: Array) -> Any:
        return moments.logsumexp(x, self.axes, self.keepdims, self.with_residuals)

    def backward(self, gy: Variable) -> Variable:
        # Not exp(x - y): where the maximum is large, the logarithm of the sum is rounded out of y.
        return LogSumExpBackward(self.axes, self.keepdims)(gy, *self.inputs, *self.residuals)


class LogSumExpBackward(ReductionBackward):
    def forward(self, gy: Array, x: Array, exponentials: Array, sums: Array, shift: Array) -> Array:
        return moments.logsumexp_backward(gy, exponentials, sums, self.removed_axes)

    def decompose(
        self, gy: Variable, x: Variable, exponentials: Variable, sums: Variable, shift: Variable
    ) -> Variable:
        # The result does not depend on the shift, so that may stay a constant.
        exponentials = exp(promote_half(x) - self.broadcast_like(shift, x))
        sums = Sum(self.axes, self.keepdims)(exponentials)
        sums = sums + select_equal(sums.detach(), 0, 1)  # a row of -inf gets no gradient
        return exponentials * self.broadcast_like(gy / sums, x)


def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Return ``log(sum(exp(x)))`` without overflow. An element of -inf gets no gradient.

    Examples
    --------
    >>> F.logsumexp([1000.0, -np.inf])
    variable(1000.0)
    """
    x = as_operand(x)
    if is_recorded(x):
        return LogSumExp.apply(x, axis, keepdims, True)[0]
    return LogSumExp.apply(x, axis, keepdims, False)
