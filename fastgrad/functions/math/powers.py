"""The ops that implement ``x ** c``, and the derivatives of a general power."""

from typing import Any

import numpy as np

from fastgrad._kernels.drivers.elementwise import Loop
from fastgrad._kernels.reference import elementwise as reference
from fastgrad.core.variable import Variable
from fastgrad.functions.elementwise import Elementwise

type Pair = tuple[Variable, Variable]


class Cube(Elementwise):
    loop = Loop("cube", lambda x: np.power(x, 3))
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * (3 * x**2)


class Monomial(Elementwise):
    """``coefficient * a**b``, or 0 where `coefficient` is 0, so that ``a**0`` is constant at 0."""

    loop = Loop("monomial", reference.monomial)
    takes_complex = True

    def rule(
        self, gy: Variable, a: Variable, b: Variable, coefficient: Variable, y: Variable
    ) -> tuple[Variable, ...]:
        return (
            gy * Monomial()(a, b - 1, coefficient * b),
            gy * (coefficient * PowLog()(a, b, 1)),
            gy * Pow()(a, b),
        )


class Sqrt(Elementwise):
    loop = Loop("sqrt", np.sqrt)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * (0.5 / y)


class PowLog(Elementwise):
    """``a**b * log(a)**order`` for a scalar integer `order`, or the limit 0 where ``a**b`` is 0."""

    loop = Loop("pow_log", reference.pow_log)
    takes_complex = True

    def rule(self, gy: Variable, a: Variable, b: Variable, order: Variable, y: Variable) -> Any:
        derivative = b * PowLog()(a, b - 1, order) + order * PowLog()(a, b - 1, order - 1)
        return gy * derivative, gy * PowLog()(a, b, order + 1), 0


class Pow(Elementwise):
    loop = Loop("pow", np.power)
    takes_complex = True

    def rule(self, gy: Variable, a: Variable, b: Variable, y: Variable) -> Pair:
        return gy * Monomial()(a, b - 1, b), gy * PowLog()(a, b, 1)
