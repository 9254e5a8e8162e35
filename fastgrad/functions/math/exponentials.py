"""Roots, exponentials and logarithms."""

import math
from typing import Any

import numpy as np

from fastgrad._kernels.drivers.elementwise import Loop
from fastgrad._kernels.reference import elementwise as reference
from fastgrad.core.variable import Variable
from fastgrad.functions.elementwise import Elementwise
from fastgrad.functions.math.arithmetic import div_by_norm
from fastgrad.functions.math.powers import Pair, Sqrt


def sqrt(x: Any) -> Variable:
    """Return the square root of x."""
    return Sqrt()(x)


class Rsqrt(Elementwise):
    loop = Loop("rsqrt", lambda x: 1 / np.sqrt(x))
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * (-0.5 * y / x)


def rsqrt(x: Any) -> Variable:
    """Return ``1 / sqrt(x)``."""
    return Rsqrt()(x)


class Cbrt(Elementwise):
    loop = Loop("cbrt", np.cbrt)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy / (3 * y**2)


def cbrt(x: Any) -> Variable:
    """Return the real cube root of x."""
    return Cbrt()(x)


class Hypot(Elementwise):
    loop = Loop("hypot", np.hypot)

    def rule(self, gy: Variable, a: Variable, b: Variable, y: Variable) -> Pair:
        return gy * div_by_norm(a, y), gy * div_by_norm(b, y)


def hypot(x0: Any, x1: Any) -> Variable:
    """Return ``sqrt(x0**2 + x1**2)``, without overflow. Its gradient at the origin is 0."""
    return Hypot()(x0, x1)


class Exp(Elementwise):
    loop = Loop("exp", np.exp)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * y


def exp(x: Any) -> Variable:
    """Return e to the power of x."""
    return Exp()(x)


class Exp2(Elementwise):
    loop = Loop("exp2", np.exp2)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * (y * math.log(2))


def exp2(x: Any) -> Variable:
    """Return 2 to the power of x."""
    return Exp2()(x)


class Expm1(Elementwise):
    loop = Loop("expm1", np.expm1)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * exp(x)


def expm1(x: Any) -> Variable:
    """Return ``exp(x) - 1``, accurately even where x is small."""
    return Expm1()(x)


class Log(Elementwise):
    loop = Loop("log", np.log)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy / x


def log(x: Any) -> Variable:
    """Return the natural logarithm of x."""
    return Log()(x)


class Log2(Elementwise):
    loop = Loop("log2", np.log2)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * (math.log2(math.e) / x)


def log2(x: Any) -> Variable:
    """Return the logarithm of x to base 2."""
    return Log2()(x)


class Log10(Elementwise):
    loop = Loop("log10", np.log10)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * (math.log10(math.e) / x)


def log10(x: Any) -> Variable:
    """Return the logarithm of x to base 10."""
    return Log10()(x)


class Log1p(Elementwise):
    loop = Loop("log1p", np.log1p)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy / (1 + x)


def log1p(x: Any) -> Variable:
    """Return ``log(1 + x)``, accurately even where x is small."""
    return Log1p()(x)


class Erf(Elementwise):
    loop = Loop("erf", reference.erf)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * (2 / math.sqrt(math.pi) * exp(-(x**2)))


def erf(x: Any) -> Variable:
    """Return the error function of x."""
    return Erf()(x)
