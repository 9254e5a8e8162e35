"""Softmax and log-softmax."""

from typing import Any

from fastgrad._kernels.drivers import softmax as kernels
from fastgrad._kernels.types import Array
from fastgrad.core.config import RECORDING
from fastgrad.core.function import OUTPUT, FusedOp, Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.math.exponentials import exp
from fastgrad.functions.math.reductions import sum
from fastgrad.functions.named_axes import Axis

recording = RECORDING


class Softmax(Op):
    axis: int
    is_log: bool
    saved_for_backward = (OUTPUT,)

    def forward(self, x: Array) -> Array:
        return kernels.softmax(x, self.axis, self.is_log)

    def backward(self, gy: Variable) -> Variable:
        return SoftmaxBackward(*self.params)(gy, self.get_output())


class SoftmaxBackward(FusedOp):
    axis: int
    is_log: bool

    def forward(self, gy: Array, y: Array) -> Array | None:
        return kernels.softmax_backward(y, gy, self.axis, self.is_log)

    def decompose(self, gy: Variable, y: Variable) -> Variable:
        if self.is_log:
            return gy - exp(y) * sum(gy, self.axis, keepdims=True)
        return y * (gy - sum(y * gy, self.axis, keepdims=True))


def softmax(x: Any, axis: Axis = 1) -> Variable:
    """Return ``exp(x)`` scaled to sum to 1 along `axis`, without overflow."""
    x = as_operand(x)
    return Softmax(named_axes.resolve_axis("softmax", x, axis), False)(x)


def log_softmax(x: Any, axis: Axis = 1) -> Variable:
    """Return the logarithm of `softmax`, accurately even where that rounds to 0."""
    x = as_operand(x)
    return Softmax(named_axes.resolve_axis("log_softmax", x, axis), True)(x)
