"""NumPy's differences, quadrature, interpolation, polynomials and convolution, on Variables."""

import math
import operator
from typing import Any

import numpy as np

import fastgrad.functions as F
from fastgrad._kernels.reference.precision import as_reference, get_compute_dtype
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import is_inexact
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.named_axes import resolve_axes, resolve_axis
from fastgrad.interop.dispatch import UnsupportedArgumentError, implements
from fastgrad.interop.ops import Evaluate, StraightThrough
from fastgrad.interop.promotion import (
    cast,
    get_inexact_dtype,
    get_result_dtype,
    promote_scalars,
    promote_unless_single,
)
from fastgrad.interop.shapes import expand_to_ndim


def slice_axis(x: Variable, axis: int, start: int | None, stop: int | None) -> Variable:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def align_with_axis(vector: Variable, ndim: int, axis: int) -> Variable:
    """Reshape `vector` to broadcast along `axis` of an array with `ndim` axes."""
    return F.reshape(vector, vector.shape + (1,) * (ndim - axis - 1))


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Variable:
    if n < 0:
        raise ValueError(f"diff: n must be non-negative, but got {n}.")
    a = as_operand(a)
    axis = resolve_axis("diff", a, axis)
    if n and not (prepend is None and append is None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [x for x in (prepend, a, append) if x is not None]
        a = F.concatenate([x if np.ndim(x) else F.broadcast_to(x, edge) for x in parts], axis)
    subtract = F.not_equal if a.dtype == bool else F.sub
    for _ in range(n):
        a = subtract(slice_axis(a, axis, 1, None), slice_axis(a, axis, None, -1))
    return a


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Variable:
    y = as_operand(y)
    axis = resolve_axis("trapezoid", y, axis)
    if x is not None and np.ndim(x) == 1:
        dx = align_with_axis(diff(x), y.ndim, axis)
    elif x is not None:
        dx = diff(x, axis=axis - y.ndim)
    heights = slice_axis(y, axis, 1, None) + slice_axis(y, axis, None, -1)
    return F.sum(heights * dx / 2.0, axis - y.ndim)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    axes = resolve_axes("gradient", as_operand(f), axis)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise UnsupportedArgumentError(f"{len(varargs)} spacings and edge_order={edge_order}")
    dtype = get_inexact_dtype(f)
    f = cast(f, get_compute_dtype(dtype))
    derivatives = [
        cast(differentiate_along_axis(f, axis, spacing, edge_order), dtype)
        for axis, spacing in zip(axes, spacings, strict=True)
    ]
    return derivatives[0] if len(derivatives) == 1 else tuple(derivatives)


def compute_spacings(x: Variable) -> Variable:
    """Return the differences of the coordinates `x`, in double precision."""
    if not is_inexact(x.dtype) and x.dtype.itemsize == 8:
        # Subtract in two parts that float64 holds exactly; timestamps exceed its 53 bits.
        low_bits = x % 2**11
        return diff(cast(x - low_bits, float)) + diff(cast(low_bits, float))
    return diff(cast(x, get_result_dtype(x, np.float64(0))))


def differentiate_parabola(samples: list[Variable], h0: Any, h1: Any, t: Any) -> Variable:
    """Return the derivative at `t` of the parabola through `samples` at -h0, 0 and h1."""
    w0 = (2 * t - h1) / h0 / (h0 + h1)
    w1 = (h1 - h0 - 2 * t) / h0 / h1
    w2 = (2 * t + h0) / h1 / (h0 + h1)
    return w0 * samples[0] + w1 * samples[1] + w2 * samples[2]


def differentiate_along_axis(f: Variable, axis: int, spacing: Any, edge_order: int) -> Variable:
    length = f.shape[axis]
    if length <= edge_order or np.shape(spacing) not in ((), (length,)):
        raise ValueError(
            f"gradient: axis {axis} of shape {f.shape} needs more than {edge_order} points, and a "
            f"scalar spacing or one coordinate for each, but got shape {np.shape(spacing)}."
        )
    samples = [slice_axis(f, axis, i, length - 2 + i) for i in range(3)]
    if np.ndim(spacing):
        h = align_with_axis(compute_spacings(F.rename(spacing)), f.ndim, axis)
        first_h, last_h = (h[0], h[min(1, length - 2)]), (h[max(length - 3, 0)], h[-1])
        # With uniform spacing the center has weight 0, and NumPy does not read it.
        center = F.where(F.all(h == h[0]) & ~F.isfinite(samples[1]), 0, samples[1])
        interior = differentiate_parabola([samples[0], center, samples[2]], h[:-1], h[1:], 0)
    else:
        h = cast(spacing, get_result_dtype(f, spacing))
        first_h = last_h = h, h
        interior = (samples[2] - samples[0]) / (2 * h)
    if edge_order == 1:
        first = diff(slice_axis(f, axis, None, 2), axis=axis) / first_h[0]
        last = diff(slice_axis(f, axis, -2, None), axis=axis) / last_h[1]
    else:
        first_samples = [slice_axis(x, axis, None, 1) for x in samples]
        last_samples = [slice_axis(x, axis, -1, None) for x in samples]
        first = differentiate_parabola(first_samples, *first_h, -first_h[0])
        last = differentiate_parabola(last_samples, *last_h, last_h[1])
    return F.concatenate([first, interior, last], axis)


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None
) -> Variable:
    if (num := operator.index(num)) < 0:
        raise ValueError(f"linspace: num must be non-negative, but got {num}.")
    float_dtype = get_inexact_dtype(start, stop)
    start, stop = (cast(x, get_compute_dtype(float_dtype)) for x in (start, stop))
    span = F.where(F.isinf(start) & (start == stop), 0, stop - start)
    indices = np.arange(num).reshape((num,) + (1,) * span.ndim)
    y = start + indices.astype(span.dtype) * (span / max(num - bool(endpoint), 1))
    if endpoint and num > 1:
        y = F.where(indices == num - 1, stop, y)
    y = cast(y, float_dtype)
    return cast(F.floor(y) if dtype is not None and np.dtype(dtype).kind in "iu" else y, dtype)


def find_intervals(x: Array, xp: Array) -> tuple[Array, Array, Array]:
    """Return the index of the last `xp` at or below each `x`, and both ends of its interval."""
    index = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 1)
    end = np.minimum(index + 1, len(xp) - 1)
    return index, np.maximum(end - 1, 0), end


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Variable:
    if np.ndim(xp) != 1 or np.shape(xp) != np.shape(fp) or not np.size(xp):
        raise ValueError(
            "interp: xp and fp must be non-empty vectors of equal length, "
            f"but have shapes {np.shape(xp)} and {np.shape(fp)}."
        )
    if get_result_dtype(x, xp).kind == "c":
        raise TypeError("interp: x and xp must be real, but one of them is complex.")
    dtype = promote_unless_single(get_result_dtype(x, xp, fp))
    x, xp = (F.rename(cast(operand, np.finfo(dtype).dtype)) for operand in (x, xp))
    fp = F.rename(cast(fp, dtype))
    index, start, end = Evaluate(find_intervals, ())(x, xp)
    y0, y1 = fp[start], fp[end]
    slope = (y1 - y0) / (xp[end] - xp[start])
    y = fp[index] + slope * (x - xp[index])
    # Adjacent to a non-finite `fp`, NumPy uses the sample itself, or else the interval's other end.
    from_end = y1 + slope * (x - xp[end])
    is_constant = (y0 == y1) & (~F.isnan(x) | (len(xp) == 1))
    y = F.where(F.isnan(y), F.where((x == xp[index]) | is_constant, fp[index], from_end), y)
    y = F.where(x < xp[0], fp[0] if left is None else cast(left, dtype), y)
    return F.where(x > xp[-1], fp[-1] if right is None else cast(right, dtype), y)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Variable:
    x, *coefficients = promote_scalars(x, *p)
    dtype = get_result_dtype(x, *coefficients)
    x = cast(x, get_compute_dtype(dtype))
    y = as_operand(np.zeros_like(x))
    for coefficient in coefficients:
        y = y * x + coefficient
    return cast(y, dtype)


@implements(np.vander)
def vander(x: Variable, N: int | None = None, increasing: bool = False) -> Variable:
    if x.ndim != 1 or (N is not None and N < 0):
        raise ValueError(f"vander: expected a vector and N >= 0, but got shape {x.shape} and {N}.")
    column = F.expand_dims(cast(x, promote_unless_single(x.dtype, np.int64)), 1)
    powers = F.cumprod(F.where(np.arange(len(x) if N is None else N) == 0, 1, column), 1)
    return powers if increasing else F.flip(powers, 1)


class FullConvolution(Op):
    """`numpy.convolve`, which does not pad: a zero times an infinite weight would give NaN."""

    saved_for_backward = (0, 1)
    takes_complex = True

    def forward(self, a: Array, v: Array) -> Array:
        return np.convolve(a, v)

    def backward(self, gy: Variable) -> tuple[Variable, Variable]:
        a, v = self.inputs
        return correlate_valid(gy, v), correlate_valid(gy, a)


FULL_CONVOLUTION = FullConvolution()


def correlate_valid(signal: Variable, weights: Variable) -> Variable:
    return F.conv1d(signal.reshape(1, 1, -1), weights.reshape(1, 1, -1)).ravel()


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Variable:
    weights, signal = sorted([expand_to_ndim(1, a), expand_to_ndim(1, v)], key=len)
    m, n = len(weights), len(signal)
    if weights.ndim != 1 or signal.ndim != 1 or not m or mode not in ("full", "same", "valid"):
        raise ValueError(
            "convolve: expected two non-empty vectors and mode 'full', 'same' or 'valid', "
            f"but got shapes {np.shape(a)} and {np.shape(v)}, and {mode!r}."
        )
    dtype = get_result_dtype(weights, signal)
    weights, signal = (F.rename(cast(x, get_compute_dtype(dtype))) for x in (weights, signal))
    y = correlate_valid(signal, F.flip(weights))
    if mode != "valid" and m > 1:
        head = FULL_CONVOLUTION(signal[: m - 1], weights)[: m - 1]
        tail = FULL_CONVOLUTION(signal[1 - m :], weights)[m - 1 :]
        y = F.concatenate([head, y, tail])
    return cast(y[(m - 1) // 2 :][:n] if mode == "same" else y, dtype)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Variable:
    if np.size(a) < np.size(v):  # NumPy then centers the "same" window from the other end
        return F.flip(convolve(F.flip(a), F.conj(v), mode))
    return convolve(a, F.flip(F.conj(v)), mode)


@as_reference
def unwrap_array(p: Array, discont: Any, period: Any, axis: int) -> Array:
    return np.unwrap(p, discont, axis, period=period)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Variable:
    if as_operand(period).requires_grad or np.ndim(period) or np.ndim(discont):
        raise UnsupportedArgumentError(f"period={period!r} and discont={discont!r}")
    op = StraightThrough(unwrap_array, (resolve_axis("unwrap", as_operand(p), axis),))
    return op(p, period / 2 if discont is None else discont, period)
