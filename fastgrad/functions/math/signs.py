"""Signs and magnitudes, and the parts of complex numbers.

Inside a backward pass a complex gradient is the conjugate of the one that the user sees.
"""

from typing import Any

import numpy as np

from fastgrad._kernels.drivers.elementwise import Loop
from fastgrad._kernels.types import Array
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.elementwise import Elementwise
from fastgrad.functions.masks import LinearOp
from fastgrad.functions.math.comparisons import isinf
from fastgrad.functions.math.exponentials import hypot
from fastgrad.functions.math.rounding import PiecewiseConstant
from fastgrad.functions.math.selections import where
from fastgrad.functions.math.trigonometry import arctan2


class AbsDerivative(Elementwise):
    """`Sign`, with a NaN derivative at 0: one of 0 would give ``abs(x) ** 2`` a wrong Hessian."""

    loop = Loop("sign", np.sign)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * (0 / x)


class Abs(Elementwise):
    loop = Loop("abs", np.abs)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * AbsDerivative()(x)


def abs(x: Any) -> Variable:
    """Return the magnitude of x, which is real. Its gradient at 0 is 0."""
    x = as_operand(x)
    return hypot(real(x), imag(x)) if x.dtype.kind == "c" else Abs()(x)


class Sign(PiecewiseConstant):
    loop = Loop("sign", np.sign)


def sign(x: Any) -> Variable:
    """Return ``x / abs(x)``, or 0 where x is 0."""
    x = as_operand(x)
    if x.dtype.kind != "c":
        return Sign()(x)
    is_real_infinite, is_imag_infinite = isinf(real(x)), isinf(imag(x))
    limit = where(is_real_infinite, Sign()(real(x)), 1j * Sign()(imag(x)))
    return where(is_real_infinite ^ is_imag_infinite, limit, where(x == 0, 0, x / abs(x)))


class CopySign(Elementwise):
    loop = Loop("copysign", np.copysign)

    def rule(self, gy: Variable, a: Variable, b: Variable, y: Variable) -> Any:
        return gy * (AbsDerivative()(a) * Sign()(y)), 0


def copysign(x0: Any, x1: Any) -> Variable:
    """Return the magnitude of x0 with the sign of x1."""
    return CopySign()(x0, x1)


class Real(LinearOp):
    def forward(self, x: Array) -> Array:
        return x.real

    def backward(self, gy: Variable) -> Variable:
        return gy


def real(x: Any) -> Variable:
    """Return the real part of x."""
    x = as_operand(x)
    return Real()(x) if x.dtype.kind == "c" else x


class Imag(LinearOp):
    def forward(self, x: Array) -> Array:
        return x.imag

    def backward(self, gy: Variable) -> Variable:
        return gy * -1j


def imag(x: Any) -> Variable:
    """Return the imaginary part of x."""
    x = as_operand(x)
    return Imag()(x) if x.dtype.kind == "c" else where(False, x, False)


class Conj(LinearOp):
    def forward(self, x: Array) -> Array:
        return np.conj(x)

    def backward(self, gy: Variable) -> Variable:
        return conj(gy)


def conj(x: Any) -> Variable:
    """Return the complex conjugate of x."""
    x = as_operand(x)
    return Conj()(x) if x.dtype.kind == "c" else x


def angle(x: Any) -> Variable:
    """Return the angle of x in the complex plane, between -pi and pi.

    Examples
    --------
    >>> z = fg.Variable(1 + 1j)
    >>> F.angle(z).backward()
    >>> z.grad.round(3)
    variable((-0.5+0.5j))
    """
    return arctan2(imag(x), real(x))
