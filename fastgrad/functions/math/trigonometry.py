"""Circular and hyperbolic functions, and their inverses."""

import math
from typing import Any

import numpy as np

from fastgrad._kernels.drivers.elementwise import Loop
from fastgrad.core.variable import Variable
from fastgrad.functions.elementwise import Elementwise
from fastgrad.functions.math.arithmetic import SquareBackward, div_by_norm, mul
from fastgrad.functions.math.exponentials import hypot, rsqrt
from fastgrad.functions.math.powers import Pair


class Sin(Elementwise):
    loop = Loop("sin", np.sin)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * cos(x)


def sin(x: Any) -> Variable:
    """Return the sine of x, in radians."""
    return Sin()(x)


class Cos(Elementwise):
    loop = Loop("cos", np.cos)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * -sin(x)


def cos(x: Any) -> Variable:
    """Return the cosine of x, in radians."""
    return Cos()(x)


class Tan(Elementwise):
    loop = Loop("tan", np.tan)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * (1 + y**2)


def tan(x: Any) -> Variable:
    """Return the tangent of x, in radians."""
    return Tan()(x)


class Arcsin(Elementwise):
    loop = Loop("arcsin", np.arcsin)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * rsqrt((1 - x) * (1 + x))


def arcsin(x: Any) -> Variable:
    """Return the inverse sine of x, between -pi/2 and pi/2."""
    return Arcsin()(x)


class Arccos(Elementwise):
    loop = Loop("arccos", np.arccos)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * -rsqrt((1 - x) * (1 + x))


def arccos(x: Any) -> Variable:
    """Return the inverse cosine of x, between 0 and pi."""
    return Arccos()(x)


class ArctanBackward(Elementwise):
    loop = Loop("arctan_backward", lambda gy, x: gy / (1 + x * x))
    takes_complex = True

    def rule(self, gy: Variable, upstream: Variable, x: Variable, y: Variable) -> Pair:
        return ArctanBackward()(gy, x), SquareBackward()(-ArctanBackward()(gy * y, x), x)


class Arctan(Elementwise):
    loop = Loop("arctan", np.arctan)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return ArctanBackward()(gy, x)


def arctan(x: Any) -> Variable:
    """Return the inverse tangent of x, between -pi/2 and pi/2."""
    return Arctan()(x)


class Arctan2(Elementwise):
    loop = Loop("arctan2", np.arctan2)

    def rule(self, gy: Variable, a: Variable, b: Variable, y: Variable) -> Pair:
        radius = hypot(a, b)  # divide by it twice, since its square may be out of range
        sine, cosine = div_by_norm(a, radius), div_by_norm(b, radius)
        return gy * div_by_norm(cosine, radius), gy * div_by_norm(-sine, radius)


def arctan2(x0: Any, x1: Any) -> Variable:
    """Return the angle of the point (x1, x0), between -pi and pi. Its gradient at (0, 0) is 0."""
    return Arctan2()(x0, x1)


class Sinh(Elementwise):
    loop = Loop("sinh", np.sinh)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * cosh(x)


def sinh(x: Any) -> Variable:
    """Return the hyperbolic sine of x."""
    return Sinh()(x)


class Cosh(Elementwise):
    loop = Loop("cosh", np.cosh)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * sinh(x)


def cosh(x: Any) -> Variable:
    """Return the hyperbolic cosine of x."""
    return Cosh()(x)


class TanhBackward(Elementwise):
    loop = Loop("tanh_backward", lambda gy, y: gy * ((1 - y) * (1 + y)))
    takes_complex = True

    def rule(self, gy: Variable, upstream: Variable, tanh: Variable, y: Variable) -> Pair:
        return TanhBackward()(gy, tanh), gy * (-2 * tanh * upstream)


class Tanh(Elementwise):
    loop = Loop("tanh", np.tanh)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return TanhBackward()(gy, y)


def tanh(x: Any) -> Variable:
    """Return the hyperbolic tangent of x."""
    return Tanh()(x)


class Arcsinh(Elementwise):
    loop = Loop("arcsinh", np.arcsinh)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * rsqrt(1 + x**2)


def arcsinh(x: Any) -> Variable:
    """Return the inverse hyperbolic sine of x."""
    return Arcsinh()(x)


class Arccosh(Elementwise):
    loop = Loop("arccosh", np.arccosh)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        # The square root of the product would be on the wrong branch for some complex x.
        return gy * (rsqrt(x - 1) * rsqrt(x + 1))


def arccosh(x: Any) -> Variable:
    """Return the inverse hyperbolic cosine of x."""
    return Arccosh()(x)


class Arctanh(Elementwise):
    loop = Loop("arctanh", np.arctanh)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy / ((1 - x) * (1 + x))


def arctanh(x: Any) -> Variable:
    """Return the inverse hyperbolic tangent of x."""
    return Arctanh()(x)


def deg2rad(x: Any) -> Variable:
    """Convert degrees to radians."""
    return mul(x, math.pi / 180)


def rad2deg(x: Any) -> Variable:
    """Convert radians to degrees."""
    return mul(x, 180 / math.pi)
