"""The names in `utils` that exist only for DeZero programs. None of them records a graph."""

from typing import Any

import numpy as np

from fastgrad import functions as F
from fastgrad._kernels.types import Array
from fastgrad.core.variable import as_operand
from fastgrad.cuda import as_numpy
from fastgrad.functions.named_axes import Axes
from fastgrad.functions.nn.windows import get_conv_outsize, get_deconv_outsize, pair

__all__ = [
    "array_allclose",
    "array_equal",
    "get_conv_outsize",
    "get_deconv_outsize",
    "logsumexp",
    "pair",
    "sum_to",
]


def array_equal(a: Any, b: Any) -> bool:
    """Whether two arrays or Variables have the same shape and elements."""
    return np.array_equal(as_numpy(a), as_numpy(b))


def array_allclose(a: Any, b: Any, rtol: float = 1e-4, atol: float = 1e-5) -> bool:
    """Whether ``|a - b| <= atol + rtol * |b|`` everywhere, for arrays or Variables."""
    return np.allclose(as_numpy(a), as_numpy(b), rtol, atol)


def sum_to(x: Any, shape: Any) -> Array:
    """Sum an array down to a shape that broadcasts to its own."""
    return F.sum_to(as_operand(x).detach(), shape).data


def logsumexp(x: Any, axis: Axes = 1) -> Array:
    """Return ``log(sum(exp(x)))`` as an array that keeps the summed axis, without overflow."""
    return F.logsumexp(as_operand(x).detach(), axis, keepdims=True).data
