"""Discrete Fourier transforms, computed by NumPy."""

import operator
from typing import Any

import numpy as np

from fastgrad._kernels.reference.precision import promote_half
from fastgrad._kernels.types import Array
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.index_parsing import index_axis
from fastgrad.functions.array.padding import pad
from fastgrad.functions.named_axes import Axis, Names

# The `norm` under which the inverse transform scales by the same factor.
ADJOINT_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class Fourier(Op):
    """The transform `op_name` of a signal of length n. x is already padded or truncated."""

    op_name: str
    n: int
    axis: int
    norm: str
    saved_for_backward = ()
    takes_complex = True

    def output_names(self, x: Variable) -> Names:
        return x.names

    def forward(self, x: Array) -> Array:
        return getattr(np.fft, self.op_name)(promote_half(x), self.n, self.axis, self.norm)

    def backward(self, gy: Variable) -> Variable:
        n, axis = self.n, self.axis
        if self.op_name in ("fft", "ifft"):  # their matrices are symmetric
            return Fourier(self.op_name, n, axis, self.norm)(gy)
        # The number of times that each term of the half spectrum occurs in the full spectrum.
        counts = np.ones((n // 2 + 1,) + (1,) * (gy.ndim - axis - 1), np.finfo(gy.dtype).dtype)
        counts[1 : (n + 1) // 2] = 2
        if self.op_name == "rfft":
            return Fourier("irfft", n, axis, ADJOINT_NORMS[self.norm])(gy.conj() * (1 / counts))
        return Fourier("rfft", n, axis, ADJOINT_NORMS[self.norm])(gy).conj() * counts


def apply_transform(op_name: str, x: Any, n: int | None, axis: Axis, norm: str | None) -> Variable:
    x = as_operand(x)
    number = named_axes.resolve_axis(op_name, x, axis)
    length = x.shape[number]
    if n is None:
        n = 2 * (length - 1) if op_name == "irfft" else length
    n = operator.index(n)
    if n < 1:
        raise ValueError(f"{op_name}: the signal needs at least one point, but n is {n}.")
    if norm is not None and norm not in ADJOINT_NORMS:
        raise ValueError(f"{op_name}: norm must be one of {tuple(ADJOINT_NORMS)}, not {norm!r}.")
    if op_name == "rfft" and x.dtype.kind == "c":
        raise TypeError(
            f"rfft: expected real numbers, but got {named_axes.describe_type(x)}; use fft."
        )
    input_length = n // 2 + 1 if op_name == "irfft" else n
    if input_length < length:
        x = x[index_axis(number, slice(input_length))]
    elif input_length > length:
        x = pad(x, {number: (0, input_length - length)})
    return Fourier(op_name, n, number, norm or "backward")(x)


def fft(x: Any, n: int | None = None, axis: Axis = -1, norm: str | None = None) -> Variable:
    """Return the discrete Fourier transform along an axis.

    Parameters
    ----------
    x : array_like
    n : int, optional
        Truncate the signal to this length first, or pad it with zeros.
    axis : axis
        It keeps its name.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by n; under "ortho" both divide by sqrt(n).

    Examples
    --------
    >>> F.fft([1.0, 0.0, 1.0, 0.0])
    variable([2.+0.j 0.+0.j 2.+0.j 0.+0.j])
    """
    return apply_transform("fft", x, n, axis, norm)


def ifft(x: Any, n: int | None = None, axis: Axis = -1, norm: str | None = None) -> Variable:
    """Return the inverse of `fft`."""
    return apply_transform("ifft", x, n, axis, norm)


def rfft(x: Any, n: int | None = None, axis: Axis = -1, norm: str | None = None) -> Variable:
    """Return the first ``n // 2 + 1`` terms of a real signal's `fft`, which determine the rest."""
    return apply_transform("rfft", x, n, axis, norm)


def irfft(x: Any, n: int | None = None, axis: Axis = -1, norm: str | None = None) -> Variable:
    """Return the real signal whose `rfft` is x. Its length n is even unless it is given."""
    return apply_transform("irfft", x, n, axis, norm)
