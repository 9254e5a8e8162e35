"""Functions that NumPy lacks, accurate in the dtype of their argument up to long double."""

import numpy as np


def get_pi(x):
    return 4 * np.arctan(np.ones((), x.dtype))


def compute_normal_density(x):
    high = np.round(x * 1024) / 1024  # its square is exact
    gaussian = np.exp(-high * high / 2) * np.exp(-(x - high) * (x + high) / 2)
    return np.where(abs(x) > 100, 0, gaussian) / np.sqrt(2 * get_pi(x))


def compute_central_probability(x):
    """Return P(0 < X < x) for a standard normal X and |x| <= 2, by the Taylor series."""
    term, total = x, x
    for k in range(1, 40):
        term = term * -x * x / (2 * k)
        total = total + term / (2 * k + 1)
    return total / np.sqrt(2 * get_pi(x))


@np.errstate(all="ignore")
def compute_tail_probability(x):
    """Return P(X > |x|), by Laplace's continued fraction where the series would cancel."""
    x = fraction = abs(x)
    for k in range(160, 0, -1):
        fraction = x + k / fraction
    tail = compute_normal_density(x) / fraction
    return np.where(x < 2, 0.5 - compute_central_probability(x), tail)


def erf(x):
    x = x * np.sqrt(np.full((), 2, x.dtype))
    central, tail = compute_central_probability(x), compute_tail_probability(x)
    return np.copysign(np.where(abs(x) < 2, 2 * central, 1 - 2 * tail), x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def apply_gate(x, gate):
    """Return x * gate, or the limit 0 where the gate is 0."""
    return np.where(gate == 0, np.copysign(0, x), x * gate)


def silu(x):
    return apply_gate(x, sigmoid(x))


def gelu(x):
    tail = compute_tail_probability(x)
    return apply_gate(x, np.where(x < 0, tail, 1 - tail))


def compute_gelu_logit(x):
    return np.sqrt(8 / get_pi(x)) * x * (1 + x * x * 44715 / 1000000)


def gelu_tanh(x):
    return apply_gate(x, sigmoid(compute_gelu_logit(x)))
