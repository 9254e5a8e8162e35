"""Arithmetic operators. Compiled, because they are most of the ops in scalar programs."""

from fastgrad.core.function cimport dispatch
from fastgrad.core.variable cimport Variable, as_operand
from fastgrad.functions.elementwise cimport Elementwise

import numpy as np

from fastgrad._kernels.drivers.elementwise import Loop
from fastgrad._kernels.reference import elementwise as reference
from fastgrad.functions.math.powers import Cube, Pow, Sqrt


cdef class Add(Elementwise):
    loop = Loop("add", np.add)
    takes_complex = True

    def rule(self, gy, a, b, y):
        return gy, gy


def add(x0, x1):
    """Return ``x0 + x1``, broadcast as in NumPy."""
    return apply_binary(ADD, x0, x1)


cdef class Sub(Elementwise):
    loop = Loop("sub", np.subtract)
    takes_complex = True

    def rule(self, gy, a, b, y):
        return gy, -gy


def sub(x0, x1):
    """Return ``x0 - x1``."""
    return apply_binary(SUB, x0, x1)


def rsub(x0, x1):
    """Return ``x1 - x0``."""
    return apply_binary(SUB, x1, x0)


cdef class Mul(Elementwise):
    loop = Loop("mul", np.multiply)
    takes_complex = True

    def rule(self, gy, a, b, y):
        return gy * b, gy * a


def mul(x0, x1):
    """Return ``x0 * x1``."""
    if x0 is x1 and isinstance(x0, Variable) and x0.dtype.kind == "f":
        return dispatch(SQUARE, (x0,))  # one gradient, where a product would accumulate two
    return apply_binary(MUL, x0, x1)


cdef class DivisorBackward(Elementwise):
    loop = Loop("divisor_backward", lambda gy, quotient, divisor: gy * (-quotient / divisor))
    takes_complex = True

    def rule(self, gy, upstream, quotient, divisor, y):
        return tuple([DivisorBackward()(gy, x, divisor) for x in (quotient, upstream, y)])


cdef class Div(Elementwise):
    loop = Loop("div", np.true_divide)
    takes_complex = True

    def rule(self, gy, a, b, y):
        return gy / b, DivisorBackward()(gy, y, b)


def div(x0, x1):
    """Return ``x0 / x1``."""
    return apply_binary(DIV, x0, x1)


def reciprocal(x):
    """Return ``1 / x``."""
    return apply_binary(DIV, 1, x)


cdef class DivByNorm(Div):
    loop = Loop("div_by_norm", reference.div_by_norm)


def div_by_norm(x, norm):
    """Return ``x / norm``, or the subgradient 0 where `norm` is 0.

    Its own derivatives are not finite there. Finite ones would give smooth functions such as
    ``norm ** 2`` a wrong Hessian.
    """
    return DivByNorm()(x, norm)


cdef class Neg(Elementwise):
    loop = Loop("neg", np.negative)
    takes_complex = True

    def rule(self, gy, x, y):
        return -gy


def neg(x):
    """Return ``-x``."""
    return dispatch(NEG, (as_operand(x),))


cdef class SquareBackward(Elementwise):
    loop = Loop("square_backward", lambda gy, x: gy * x * 2)
    takes_complex = True

    def rule(self, gy, upstream, x, y):
        return SquareBackward()(gy, x), SquareBackward()(gy, upstream)


cdef class Square(Elementwise):
    loop = Loop("square", np.square)
    takes_complex = True

    def rule(self, gy, x, y):
        return SquareBackward()(gy, x)


def square(x):
    """Return ``x * x``."""
    return dispatch(SQUARE, (as_operand(x),))


def pow(x, c):
    """Return ``x ** c``. Both the base and the exponent can be differentiated."""
    if type(c) is int and c in (2, 3):
        return dispatch(SQUARE, (as_operand(x),)) if c == 2 else Cube()(x)
    if type(c) is float and c == 0.5 and isinstance(x, Variable) and x.dtype.kind in "fV":
        return Sqrt()(x)  # as in NumPy, so that -inf gives NaN
    return Pow()(x, c)


cdef inline object apply_binary(Elementwise op, a, b):
    return dispatch(op, (as_operand(a), as_operand(b)))


cdef Elementwise ADD = Add(), SUB = Sub(), MUL = Mul(), DIV = Div(), NEG = Neg(), SQUARE = Square()
