"""Ops that select among their operands."""

import math
from typing import Any

import numpy as np

from fastgrad._kernels.drivers.elementwise import Loop
from fastgrad._kernels.reference import elementwise as reference
from fastgrad.core.arrays import is_inexact
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.elementwise import Elementwise, Where
from fastgrad.functions.math.comparisons import isnan, not_equal
from fastgrad.functions.math.powers import Pair


def where(condition: Any, x: Any, y: Any) -> Variable:
    """Return x where the condition holds and y elsewhere.

    An element that is not selected contributes 0 to derivatives of every order, even where the ops
    that computed it have an infinite or NaN derivative.

    Examples
    --------
    >>> x = fg.Variable([0.0, 2.0])
    >>> F.where(x > 0, F.log(x), 0).backward()
    >>> x.grad
    variable([0.  0.5])
    """
    condition = as_operand(condition)
    return Where()(condition if condition.dtype.kind == "b" else not_equal(condition, 0), x, y)


class SelectPositive(Elementwise):
    loop = Loop("select_positive", reference.select_positive)

    def rule(self, gy: Variable, x: Variable, a: Variable, b: Variable, y: Variable) -> Any:
        return 0, select_positive(x, gy, 0), select_positive(x, 0, gy)


def select_positive(x: Any, a: Any, b: Any) -> Variable:
    """Return a where ``x > 0``, and b elsewhere."""
    return SelectPositive()(x, a, b)


class SelectEqual(Elementwise):
    loop = Loop("select_equal", reference.select_equal)

    def rule(self, gy: Variable, a: Variable, b: Variable, value: Variable, y: Variable) -> Any:
        return 0, 0, select_equal(a, b, gy)


def select_equal(a: Any, b: Any, value: Any) -> Variable:
    """Return `value` where a equals b or both are NaN, and 0 elsewhere."""
    return SelectEqual()(a, b, value)


class ThresholdBackward(Elementwise):
    loop = Loop("threshold_backward", reference.threshold_backward)

    def rule(self, gy: Variable, upstream: Variable, x: Variable, y: Variable) -> Any:
        return threshold_backward(gy, x), 0


def threshold_backward(gy: Any, x: Any) -> Variable:
    """Return gy, or 0 where ``x <= 0``."""
    return ThresholdBackward()(gy, x)


class MaximumBackward(Elementwise):
    """`upstream` where ``a > b``, half of it where ``a == b``, and 0 where ``a < b``."""

    loop = Loop("maximum_backward", reference.maximum_backward)

    def rule(self, gy: Variable, upstream: Variable, a: Variable, b: Variable, y: Variable) -> Any:
        return MaximumBackward()(gy, a, b), 0, 0


class Maximum(Elementwise):
    loop = Loop("maximum", np.maximum)

    def rule(self, gy: Variable, a: Variable, b: Variable, y: Variable) -> Pair:
        return MaximumBackward()(gy, a, b), MaximumBackward()(gy, b, a)


def maximum(x0: Any, x1: Any) -> Variable:
    """Return the larger of x0 and x1, or NaN if either is. A tie shares the gradient equally."""
    return Maximum()(x0, x1)


class Minimum(Elementwise):
    loop = Loop("minimum", np.minimum)

    def rule(self, gy: Variable, a: Variable, b: Variable, y: Variable) -> Pair:
        return MaximumBackward()(gy, b, a), MaximumBackward()(gy, a, b)


def minimum(x0: Any, x1: Any) -> Variable:
    """Return the smaller of x0 and x1, or NaN if either is. A tie shares the gradient equally."""
    return Minimum()(x0, x1)


class InRange(Elementwise):
    """1 where ``low <= x <= high`` and ``low < high``, and 0 elsewhere."""

    loop = Loop("in_range", reference.in_range)

    def rule(self, gy: Variable, x: Variable, low: Variable, high: Variable, y: Variable) -> Any:
        return 0, 0, 0


class Clip(Elementwise):
    loop = Loop("clip", np.clip)

    def rule(self, gy: Variable, x: Variable, low: Variable, high: Variable, y: Variable) -> Any:
        width = high - low  # unless it is positive, y is `high`
        return (
            Where()(InRange()(x, low, high), gy, 0),
            select_positive(width, select_positive(low - x, gy, 0), 0),
            select_positive(width, select_positive(x - high, gy, 0), gy),
        )


def clip(x: Any, x_min: Any = None, x_max: Any = None) -> Variable:
    """Limit x to the interval from `x_min` to `x_max`, either of which may be None.

    An x that lies exactly on a bound keeps its gradient, unless the bounds are equal.

    Examples
    --------
    >>> F.clip(fg.Variable([-3, 1, 5]), 0, 2)
    variable([0 1 2])
    """
    if x_min is None or x_max is None:
        x = as_operand(x)
        if not is_inexact(x.dtype):  # an infinite bound would promote integers to floats
            if x.dtype.kind in "iu":  # as in NumPy, an int beyond the dtype's range is no bound
                limits = np.iinfo(x.dtype)
                x_min = None if type(x_min) is int and x_min < limits.min else x_min
                x_max = None if type(x_max) is int and x_max > limits.max else x_max
            if x_min is not None:
                return where(x >= x_min, x, x_min)
            return where(True, x, x) if x_max is None else where(x <= x_max, x, x_max)
        x_min = -math.inf if x_min is None else x_min
        x_max = math.inf if x_max is None else x_max
    return Clip()(x, x_min, x_max)


class NanToNum(Elementwise):
    """x, with `low` and `high` in place of the infinities, and 0 in place of NaN."""

    loop = Loop("nan_to_num", reference.nan_to_num)

    def rule(self, gy: Variable, x: Variable, low: Variable, high: Variable, y: Variable) -> Any:
        return Where()(x - x, 0, gy), select_equal(x, -math.inf, gy), select_equal(x, math.inf, gy)


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Variable:
    """Replace NaN and the infinities, by default with 0 and the largest finite numbers."""
    x = as_operand(x)
    if not is_inexact(x.dtype):
        return x
    if x.dtype.kind == "c":
        raise TypeError("nan_to_num: x is complex; apply it to real(x) and imag(x).")
    infinity = np.array(math.inf, x.dtype)
    largest = float(np.nextafter(infinity, -infinity))
    low, high = -largest if neginf is None else neginf, largest if posinf is None else posinf
    y = NanToNum()(x, low, high)
    is_zero = type(nan) in (int, float) and nan == 0 and math.copysign(1, nan) > 0
    return y if is_zero else where(isnan(x), nan, y)
