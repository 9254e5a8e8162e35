"""Comparisons, predicates, and logical and bitwise operators. Their results are untracked."""

from typing import Any

import numpy as np

from fastgrad._kernels.types import Array
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable
from fastgrad.functions import named_axes


class Discrete(Op):
    """A NumPy ufunc with a boolean or integer result."""

    ufunc: np.ufunc
    differentiable = False
    takes_scalars = True

    def forward(self, *arrays: Array) -> Array:
        return self.ufunc(*arrays)

    def align(self, *inputs: Variable) -> Any:
        return named_axes.align_by_name(inputs)

    def output_names(self, *inputs: Variable) -> named_axes.Names:
        return named_axes.broadcast_names(self.ufunc.__name__, inputs)


_equal = Discrete(np.equal)
_not_equal = Discrete(np.not_equal)
_less = Discrete(np.less)
_less_equal = Discrete(np.less_equal)
_greater = Discrete(np.greater)
_greater_equal = Discrete(np.greater_equal)
_isnan = Discrete(np.isnan)
_isinf = Discrete(np.isinf)
_isfinite = Discrete(np.isfinite)
_signbit = Discrete(np.signbit)
_logical_and = Discrete(np.logical_and)
_logical_or = Discrete(np.logical_or)
_logical_xor = Discrete(np.logical_xor)
_logical_not = Discrete(np.logical_not)
_bitwise_and = Discrete(np.bitwise_and)
_bitwise_or = Discrete(np.bitwise_or)
_bitwise_xor = Discrete(np.bitwise_xor)
_left_shift = Discrete(np.left_shift)
_right_shift = Discrete(np.right_shift)
_invert = Discrete(np.invert)


def equal(x0: Any, x1: Any) -> Variable:
    """Return ``x0 == x1``, elementwise."""
    return _equal(x0, x1)


def not_equal(x0: Any, x1: Any) -> Variable:
    """Return ``x0 != x1``, elementwise."""
    return _not_equal(x0, x1)


def less(x0: Any, x1: Any) -> Variable:
    """Return ``x0 < x1``, elementwise."""
    return _less(x0, x1)


def less_equal(x0: Any, x1: Any) -> Variable:
    """Return ``x0 <= x1``, elementwise."""
    return _less_equal(x0, x1)


def greater(x0: Any, x1: Any) -> Variable:
    """Return ``x0 > x1``, elementwise."""
    return _greater(x0, x1)


def greater_equal(x0: Any, x1: Any) -> Variable:
    """Return ``x0 >= x1``, elementwise."""
    return _greater_equal(x0, x1)


def isnan(x: Any) -> Variable:
    """Return whether each element is NaN."""
    return _isnan(x)


def isinf(x: Any) -> Variable:
    """Return whether each element is infinite."""
    return _isinf(x)


def isfinite(x: Any) -> Variable:
    """Return whether each element is neither infinite nor NaN."""
    return _isfinite(x)


def signbit(x: Any) -> Variable:
    """Return whether each element has a minus sign, as -0.0 does."""
    return _signbit(x)


def logical_and(x0: Any, x1: Any) -> Variable:
    """Return whether x0 and x1 are both nonzero."""
    return _logical_and(x0, x1)


def logical_or(x0: Any, x1: Any) -> Variable:
    """Return whether x0 or x1 is nonzero."""
    return _logical_or(x0, x1)


def logical_xor(x0: Any, x1: Any) -> Variable:
    """Return whether exactly one of x0 and x1 is nonzero."""
    return _logical_xor(x0, x1)


def logical_not(x: Any) -> Variable:
    """Return whether x is zero."""
    return _logical_not(x)


def bitwise_and(x0: Any, x1: Any) -> Variable:
    """Return ``x0 & x1`` for integers or booleans."""
    return _bitwise_and(x0, x1)


def bitwise_or(x0: Any, x1: Any) -> Variable:
    """Return ``x0 | x1`` for integers or booleans."""
    return _bitwise_or(x0, x1)


def bitwise_xor(x0: Any, x1: Any) -> Variable:
    """Return ``x0 ^ x1`` for integers or booleans."""
    return _bitwise_xor(x0, x1)


def left_shift(x0: Any, x1: Any) -> Variable:
    """Return ``x0 << x1`` for integers."""
    return _left_shift(x0, x1)


def right_shift(x0: Any, x1: Any) -> Variable:
    """Return ``x0 >> x1`` for integers."""
    return _right_shift(x0, x1)


def invert(x: Any) -> Variable:
    """Return ``~x`` for integers or booleans."""
    return _invert(x)
