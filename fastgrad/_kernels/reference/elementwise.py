"""Reference implementations of the elementwise kernels that NumPy has no function for."""

import math

import numpy as np

from fastgrad._kernels.devices import where, zero_like
from fastgrad._kernels.types import Array

DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
# Approximate GELU is x sigmoid(GELU_LINEAR x + GELU_CUBIC x^3).
GELU_LINEAR = math.sqrt(8 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


def _require_real(name: str, x: Array) -> Array:
    if np.iscomplexobj(x):
        raise TypeError(f"{name} is not defined for complex numbers; take real(x) or abs(x) first.")
    return x


def mul_no_nan(weight: Array, x: Array) -> Array:
    """Return ``weight * x``, or 0 where `weight` is 0, even if x is not finite."""
    return where(weight == 0, 0, weight * x)


def div_by_norm(x: Array, norm: Array) -> Array:
    return where(norm == 0, x * 0, np.true_divide(x, norm))


def monomial(base: Array, exponent: Array, coefficient: Array) -> Array:
    return mul_no_nan(coefficient, np.power(base, exponent))


def pow_log(base: Array, exponent: Array, order: Array) -> Array:
    return mul_no_nan(np.power(base, exponent), np.log(base) ** where(order.real > 0, order, 0))


def threshold_backward(gy: Array, x: Array) -> Array:
    return where(x <= 0, 0, gy)


def select_equal(a: Array, b: Array, value: Array) -> Array:
    return where((a == b) | ((a != a) & (b != b)), value, 0 * zero_like(a))


def select_positive(x: Array, a: Array, b: Array) -> Array:
    return where(x > 0, a, b + zero_like(x))


def maximum_backward(gy: Array, a: Array, b: Array) -> Array:
    return where(a < b, 0, where(a == b, 0.5 * gy, gy))


def in_range(x: Array, low: Array, high: Array) -> Array:
    return ((low <= x) & (x <= high) & (low < high)).astype(np.result_type(x, low, high))


def nan_to_num(x: Array, low: Array, high: Array) -> Array:
    return where(x == -math.inf, low, where(x == math.inf, high, where(x != x, 0, x)))


def sigmoid(x: Array) -> Array:
    x = x * 1.0
    small = np.exp(where(x.real < 0, x, -x))
    return where(x.real < 0, small, 1) / (1 + small)


def relu(x: Array) -> Array:
    return np.maximum(_require_real("relu", x), 0)


def leaky_relu(x: Array, slope: Array) -> Array:
    return where(_require_real("leaky_relu", x) > 0, x, x * slope)


def leaky_relu_backward(gy: Array, x: Array, slope: Array) -> Array:
    return where(x > 0, gy, gy * slope)


def elu(x: Array, alpha: Array) -> Array:
    return where(_require_real("elu", x) > 0, x, alpha * np.expm1(x * 1.0))


def softplus(x: Array) -> Array:
    return np.logaddexp(_require_real("softplus", x) * 1.0, 0)


def silu(x: Array) -> Array:
    return mul_no_nan(sigmoid(_require_real("silu", x)), x)


def silu_derivative(x: Array) -> Array:
    return _differentiate_gate(x * 1.0, x)


def gelu_tanh(x: Array) -> Array:
    return mul_no_nan(sigmoid(_require_real("gelu", x) * (GELU_LINEAR + GELU_CUBIC * x * x)), x)


def gelu_tanh_derivative(x: Array) -> Array:
    cubic = GELU_CUBIC * x * x
    return _differentiate_gate(x * (GELU_LINEAR + cubic), x * (GELU_LINEAR + 3 * cubic))


def _differentiate_gate(t: Array, x_dt: Array) -> Array:
    """Return the derivative of x sigmoid(t), given x dt/dx."""
    gate = sigmoid(t)
    return gate + mul_no_nan(gate * sigmoid(-t), x_dt)


def _compute_erf_and_erfc(x: Array) -> tuple[Array, Array]:
    """For x >= 0, by a series below 2 and a continued fraction above. NumPy has neither."""
    dtype = np.result_type(x)
    x = x * np.float64(1)
    square, series, fraction = x * x, 1, x
    for k in range(60, 0, -1):
        series = 1 + series * square / (k + 0.5)
        fraction = x + k / 2 / fraction
    gaussian = np.exp(-square) / math.sqrt(math.pi)
    small_erf, large_erfc = 2 * x * series * gaussian, gaussian / fraction
    return (
        where(x < 2, small_erf, 1 - large_erfc).astype(dtype),
        where(x < 2, 1 - small_erf, large_erfc).astype(dtype),
    )


def erf(x: Array) -> Array:
    x = _require_real("erf", x) * 1.0
    return np.copysign(_compute_erf_and_erfc(abs(x))[0], x)


def _compute_normal_cdf(x: Array) -> Array:
    tail = _compute_erf_and_erfc(abs(x * math.sqrt(0.5)))[1] / 2
    return where(x < 0, tail, 1 - tail)


def gelu(x: Array) -> Array:
    return mul_no_nan(_compute_normal_cdf(_require_real("gelu", x)), x)


def gelu_derivative(x: Array) -> Array:
    return _compute_normal_cdf(x) + mul_no_nan(DENSITY_AT_ZERO * np.exp(-0.5 * x * x), x)
