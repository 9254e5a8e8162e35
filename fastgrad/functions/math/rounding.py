"""Rounding and remainders. A piecewise constant function has a gradient of 0."""

import operator
from typing import Any

import numpy as np

from fastgrad._kernels.drivers.elementwise import Loop, Program
from fastgrad._kernels.reference.precision import as_reference
from fastgrad._kernels.types import Array
from fastgrad.core.accumulator import ZERO_GRADIENT
from fastgrad.core.arrays import is_inexact
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.elementwise import Elementwise
from fastgrad.functions.math.powers import Pair

# These round as NumPy does, bit for bit. Larger powers of ten are inexact, and are left to it.
MAX_EXACT_DECIMALS = 22
ROUND_FRACTION = Loop("round_fraction", lambda x, scale: np.rint(x * scale) / scale)
ROUND_TO_MULTIPLE = Program(
    2, [(Loop("div"), (0, 1)), (Loop("rint"), (2,)), (Loop("mul"), (3, 1))], [4]
)


class PiecewiseConstant(Elementwise):
    def rule(self, gy: Variable, x: Variable, y: Variable) -> int:
        return 0


class Floor(PiecewiseConstant):
    loop = Loop("floor", np.floor)


def floor(x: Any) -> Variable:
    """Round down to an integer."""
    return Floor()(x)


class Ceil(PiecewiseConstant):
    loop = Loop("ceil", np.ceil)


def ceil(x: Any) -> Variable:
    """Round up to an integer."""
    return Ceil()(x)


class Trunc(PiecewiseConstant):
    loop = Loop("trunc", np.trunc)


def trunc(x: Any) -> Variable:
    """Round towards zero to an integer."""
    return Trunc()(x)


class Rint(PiecewiseConstant):
    loop = Loop("rint", np.rint)


def rint(x: Any) -> Variable:
    """Round to the nearest integer, as a float. Ties round to the even one."""
    return Rint()(x)


class Round(Op):
    decimals: int
    saved_for_backward = ()

    def forward(self, x: Array) -> Array:
        program = ROUND_FRACTION if self.decimals > 0 else ROUND_TO_MULTIPLE
        digits = abs(self.decimals)
        y = program.call((x, 10.0**digits), 0) if digits <= MAX_EXACT_DECIMALS else None
        return as_reference(np.round)(x, self.decimals) if y is None else y

    def backward(self, gy: Variable) -> Any:
        return ZERO_GRADIENT


def round(x: Any, decimals: int = 0) -> Variable:
    """Round to a number of decimal places. Ties round to the even digit.

    Examples
    --------
    >>> F.round([0.5, 1.5, 2.25]), F.round([0.5, 1.5, 2.25], 1)
    (variable([0. 2. 2.]), variable([0.5 1.5 2.2]))
    """
    x, decimals = as_operand(x), operator.index(decimals)
    return Rint()(x) if decimals == 0 and is_inexact(x.dtype) else Round(decimals)(x)


class FloorDivide(Elementwise):
    loop = Loop("floor_divide", np.floor_divide)

    def rule(self, gy: Variable, a: Variable, b: Variable, y: Variable) -> Any:
        return 0, 0


def floor_divide(x0: Any, x1: Any) -> Variable:
    """Return ``x0 // x1``."""
    return FloorDivide()(x0, x1)


class Remainder(Elementwise):
    loop = Loop("remainder", np.remainder)

    def rule(self, gy: Variable, a: Variable, b: Variable, y: Variable) -> Pair:
        return gy, gy * -(a // b)


def remainder(x0: Any, x1: Any) -> Variable:
    """Return ``x0 % x1``, which has the sign of x1."""
    return Remainder()(x0, x1)
