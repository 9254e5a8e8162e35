"""Elementwise activation functions."""

from typing import Any

from fastgrad._kernels.drivers.elementwise import Loop
from fastgrad._kernels.reference import elementwise as reference
from fastgrad._kernels.reference.elementwise import DENSITY_AT_ZERO, GELU_CUBIC, GELU_LINEAR
from fastgrad.core.variable import Variable
from fastgrad.functions.elementwise import Elementwise
from fastgrad.functions.math.arithmetic import mul
from fastgrad.functions.math.exponentials import exp, expm1
from fastgrad.functions.math.powers import Pair
from fastgrad.functions.math.selections import clip, select_positive, threshold_backward

# Beyond these limits the second derivatives underflow to 0; clipping x avoids 0 * inf in them.
SILU_LIMIT, GELU_LIMIT = 1000, 40


class SigmoidBackward(Elementwise):
    loop = Loop("sigmoid_backward", lambda gy, y: gy * (y * (1 - y)))
    takes_complex = True

    def rule(self, gy: Variable, upstream: Variable, gate: Variable, y: Variable) -> Pair:
        return SigmoidBackward()(gy, gate), gy * ((1 - 2 * gate) * upstream)


class Sigmoid(Elementwise):
    loop = Loop("sigmoid", reference.sigmoid)
    takes_complex = True

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return SigmoidBackward()(gy, y)


def sigmoid(x: Any) -> Variable:
    """Return ``1 / (1 + exp(-x))``, without overflow."""
    return Sigmoid()(x)


class ReLU(Elementwise):
    loop = Loop("relu", reference.relu)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return threshold_backward(gy, y)


def relu(x: Any) -> Variable:
    """Return ``max(x, 0)``. Its gradient at 0 is 0."""
    return ReLU()(x)


class LeakyReLUBackward(Elementwise):
    loop = Loop("leaky_relu_backward", reference.leaky_relu_backward)

    def rule(
        self, gy: Variable, upstream: Variable, x: Variable, slope: Variable, y: Variable
    ) -> Any:
        return LeakyReLUBackward()(gy, x, slope), 0, gy * select_positive(x, 0, upstream)


class LeakyReLU(Elementwise):
    loop = Loop("leaky_relu", reference.leaky_relu)

    def rule(self, gy: Variable, x: Variable, slope: Variable, y: Variable) -> Pair:
        return LeakyReLUBackward()(gy, x, slope), gy * select_positive(x, 0, x)


def leaky_relu(x: Any, slope: Any = 0.2) -> Variable:
    """Return x where it is positive and ``slope * x`` elsewhere. The slope can be learned."""
    return LeakyReLU()(x, slope)


class ELU(Elementwise):
    loop = Loop("elu", reference.elu)

    def rule(self, gy: Variable, x: Variable, alpha: Variable, y: Variable) -> Pair:
        negative_part = select_positive(x, 0, x)  # exp(x) could overflow
        return gy * select_positive(x, 1, alpha * exp(negative_part)), gy * expm1(negative_part)


def elu(x: Any, alpha: Any = 1.0) -> Variable:
    """Return x where it is positive and ``alpha * (exp(x) - 1)`` elsewhere."""
    return ELU()(x, alpha)


class Softplus(Elementwise):
    loop = Loop("softplus", reference.softplus)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * sigmoid(x)


def softplus(x: Any, beta: float = 1.0) -> Variable:
    """Return ``log(1 + exp(beta * x)) / beta``, a smooth `relu`, without overflow."""
    return Softplus()(x) if beta == 1 else Softplus()(mul(x, beta)) / beta


class SiLUDerivative(Elementwise):
    loop = Loop("silu_derivative", reference.silu_derivative)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        x = clip(x, -SILU_LIMIT, SILU_LIMIT)
        gate, complement = sigmoid(x), sigmoid(-x)
        return gy * (gate * complement * (2 + x * (complement - gate)))


class SiLU(Elementwise):
    loop = Loop("silu", reference.silu)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * SiLUDerivative()(x)


def silu(x: Any) -> Variable:
    """Return ``x * sigmoid(x)``, also known as swish."""
    return SiLU()(x)


class GELUDerivative(Elementwise):
    loop = Loop("gelu_derivative", reference.gelu_derivative)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        square = clip(x, -GELU_LIMIT, GELU_LIMIT) ** 2
        return gy * (DENSITY_AT_ZERO * exp(-0.5 * square) * (2 - square))


class GELU(Elementwise):
    loop = Loop("gelu", reference.gelu)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * GELUDerivative()(x)


class TanhGELUDerivative(Elementwise):
    loop = Loop("gelu_tanh_derivative", reference.gelu_tanh_derivative)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        x = clip(x, -GELU_LIMIT, GELU_LIMIT)
        cubic = GELU_CUBIC * x**2
        t, dt = x * (GELU_LINEAR + cubic), GELU_LINEAR + 3 * cubic
        gate, complement = sigmoid(t), sigmoid(-t)
        return gy * (gate * complement * (2 * dt + 6 * cubic + x * dt**2 * (complement - gate)))


class TanhGELU(Elementwise):
    loop = Loop("gelu_tanh", reference.gelu_tanh)

    def rule(self, gy: Variable, x: Variable, y: Variable) -> Variable:
        return gy * TanhGELUDerivative()(x)


def gelu(x: Any, approximate: str = "none") -> Variable:
    """Return x times the standard normal distribution function of x.

    Parameters
    ----------
    x : Variable or array_like
    approximate : {"none", "tanh"}
        With ``"tanh"``, use ``x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))``, as GPT-2
        does.

    Examples
    --------
    >>> F.gelu([-1.0, 0.0, 1.0])
    variable([-0.15865525  0.          0.84134475])
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}.")
    return GELU()(x) if approximate == "none" else TanhGELU()(x)
