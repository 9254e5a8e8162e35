"""Ops that run an array function, so that implementations never read values outside an op."""

from collections.abc import Callable
from typing import Any

from fastgrad._kernels.types import Array
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable


class Evaluate(Op):
    """``function(*arrays, *arguments)``, untracked: an index computation or a range check."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    differentiable = False
    takes_scalars = True

    def forward(self, *arrays: Array) -> Any:
        return self.function(*arrays, *self.arguments)


class StraightThrough(Evaluate):
    """A `function` whose derivative in its first operand is the identity."""

    differentiable = True
    saved_for_backward = ()
    takes_complex = True

    def backward(self, gy: Variable) -> tuple[Variable | None, ...]:
        return gy, *[None] * (len(self.inputs) - 1)
