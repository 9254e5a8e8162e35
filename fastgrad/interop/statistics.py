"""NumPy's reductions and statistics on Variables."""

import math
from functools import partial
from typing import Any

import numpy as np

import fastgrad.functions as F
from fastgrad._kernels.reference.precision import get_compute_dtype
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import is_inexact
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.named_axes import align_by_name, get_axis_names, resolve_axes
from fastgrad.interop.dispatch import (
    IMPLEMENTATIONS,
    AnyCallable,
    UnsupportedArgumentError,
    implements,
    unwrap_variables,
)
from fastgrad.interop.linalg import compute_squared_magnitude
from fastgrad.interop.ops import Evaluate, StraightThrough
from fastgrad.interop.promotion import (
    PYTHON_SCALARS,
    SINGLE_PRECISION,
    cast,
    get_inexact_dtype,
    get_result_dtype,
    promote_unless_single,
)
from fastgrad.interop.shapes import expand_to_ndim


def reduce_in_dtype(op: AnyCallable, x: Any, dtype: Any, *args: Any, **kwargs: Any) -> Variable:
    """Apply `op` under NumPy's `dtype` keyword, which sets the operand's and the result's type."""
    return cast(op(cast(x, dtype), *args, **kwargs), dtype)


def check_moment_dtype(x: Any, dtype: Any) -> None:
    """Reject a `dtype` with which NumPy truncates the intermediate mean."""
    if dtype is not None and not (
        is_inexact(np.dtype(dtype)) and np.can_cast(as_operand(x).dtype, dtype, "same_kind")
    ):
        raise UnsupportedArgumentError(f"dtype={np.dtype(dtype)}")


def wrap_sum(op: AnyCallable, nan: int | None = None) -> AnyCallable:
    """Give `op` the signature of `numpy.sum`. `nan` is the value that replaces NaN, if any."""

    def reduce(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Variable:
        return reduce_in_dtype(op, a if nan is None else replace_nan(a, nan), dtype, axis, keepdims)

    return reduce


def wrap_mean(op: AnyCallable) -> AnyCallable:
    def reduce(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Variable:
        check_moment_dtype(a, dtype)
        return reduce_in_dtype(op, a, dtype, axis, keepdims)

    return reduce


def wrap_variance(op: AnyCallable) -> AnyCallable:
    def reduce(
        a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
    ) -> Variable:
        check_moment_dtype(a, dtype)
        return reduce_in_dtype(op, a, dtype, axis, keepdims, ddof=ddof)

    return reduce


def wrap_extremum(op: AnyCallable) -> AnyCallable:
    return lambda a, axis=None, *, keepdims=False: op(a, axis, keepdims)


def wrap_scan(op: AnyCallable) -> AnyCallable:
    return lambda a, axis=None, dtype=None: reduce_in_dtype(op, a, dtype, axis)


def replace_nan(x: Variable, fill_value: float) -> Variable:
    return F.where(F.isnan(x), fill_value, x) if is_inexact(x.dtype) else x


def nanmean(x: Variable, axis: Any, keepdims: bool) -> Variable:
    dtype = get_inexact_dtype(x)
    total = F.sum(replace_nan(cast(x, get_compute_dtype(dtype)), 0), axis, keepdims)
    return cast(total / cast(F.sum(~F.isnan(x), axis, keepdims), total.dtype), dtype)


def nanvar(x: Variable, axis: Any, keepdims: bool, ddof: float, is_std: bool = False) -> Variable:
    if not is_inexact(x.dtype):
        return (F.std if is_std else F.var)(x, axis, keepdims, ddof=ddof)
    dtype, is_nan = x.real.dtype, F.isnan(x)
    x = cast(x, get_compute_dtype(x.dtype))
    deviations = F.where(is_nan, 0, x - nanmean(x, axis, True))
    degrees_of_freedom = cast(F.sum(~is_nan, axis, keepdims) - ddof, get_compute_dtype(dtype))
    if is_std:  # `norm` has the subgradient 0 where all deviations are 0, and `sqrt` has none
        y = F.norm(deviations, None, axis, keepdims) / F.sqrt(degrees_of_freedom)
    else:
        y = F.sum(compute_squared_magnitude(deviations), axis, keepdims) / degrees_of_freedom
    return cast(F.where(degrees_of_freedom > 0, y, math.nan), dtype)


def reduce_ignoring_nan(
    op: AnyCallable, identity: float, x: Variable, axis: Any, keepdims: bool
) -> Variable:
    y = op(replace_nan(x, identity), axis, keepdims)
    return F.where(F.all(F.isnan(x), axis, keepdims), math.nan, y) if is_inexact(x.dtype) else y


def check_weight_sums(weight_sums: Array) -> tuple[()]:
    if not weight_sums.all():
        raise ZeroDivisionError("average: the weights sum to 0, so they cannot be normalized.")
    return ()


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_operand(a)
    axes = resolve_axes("average", a, axis)
    lengths = tuple([a.shape[i] for i in axes])
    if weights is None:
        mean = F.mean(a, axes, keepdims)
        if not returned:
            return mean
        return mean, cast(np.full_like(mean, math.prod(lengths), np.float64), mean.dtype)
    weights = as_operand(weights)
    dtype = get_result_dtype(np.empty(0, get_inexact_dtype(a)), weights)
    a, weights = (cast(x, get_compute_dtype(dtype)) for x in (a, weights))
    if weights.ndim == a.ndim:
        weights = align_by_name((a, weights))[1]
    if weights.shape != a.shape:
        if weights.shape != lengths:
            raise ValueError(
                f"average: weights of shape {weights.shape} do not match axis {axis} of {a.shape}."
            )
        weights = F.expand_dims(weights, tuple(range(weights.ndim, a.ndim)))
        weights = F.broadcast_to(F.moveaxis(weights, range(len(axes)), axes), a.shape)
    weight_sums = F.sum(weights, axes, keepdims)
    Evaluate(check_weight_sums, ())(weight_sums)
    mean = cast(F.sum(a * weights, axes, keepdims) / weight_sums, dtype)
    return (mean, cast(weight_sums, dtype)) if returned else mean


def sort_over_axes(a: Variable, axes: tuple[int, ...]) -> Variable:
    """Merge `axes` into a leading axis, and sort along it. NaN sorts last."""
    rows = F.moveaxis(a, axes, range(len(axes)))
    shape = math.prod(rows.shape[: len(axes)]), *rows.shape[len(axes) :]
    return F.sort(rows.reshape(shape, names=(None, *get_axis_names(rows)[len(axes) :])), 0)


@implements(np.median)
def median(a: Variable, axis: Any = None, *, keepdims: bool = False) -> Variable:
    axes = resolve_axes("median", a, axis)
    rows = sort_over_axes(a, axes)
    y = F.mean(rows[(len(rows) - 1) // 2 : len(rows) // 2 + 1], 0)
    if len(rows):
        y = F.where(F.isnan(rows[-1]), rows[-1], y)
    return F.expand_dims(y, axes) if keepdims else y


def locate_quantiles(q: Any, count: int) -> tuple[Array, Array, Array]:
    """Return the sorted indices below and above each quantile, and the fraction between them."""
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError(f"quantile: q must be between 0 and 1 (100 percent), but got {q}.")
    index, fraction = np.divmod(np.multiply(q, count - 1, dtype=np.float64), 1)
    return index.astype(np.intp), np.minimum(index + 1, count - 1).astype(np.intp), fraction


@implements(np.quantile)
def quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Variable:
    a, q = as_operand(a), q if type(q) in PYTHON_SCALARS else F.rename(q)
    if method != "linear":
        raise UnsupportedArgumentError(f"method={method!r}")
    if as_operand(q).requires_grad:
        raise UnsupportedArgumentError("a tracked q")
    if a.dtype.kind == "c":
        raise TypeError(f"quantile: a must be real, but has dtype {a.dtype}.")
    axes = resolve_axes("quantile", a, axis)
    rows = sort_over_axes(a, axes)
    if not len(rows):
        raise ValueError(f"quantile: axes {axes} of shape {a.shape} hold no elements.")
    lower, upper, fraction = Evaluate(locate_quantiles, (len(rows),))(q)
    y = rows[lower]
    if is_inexact(as_operand(q).dtype):
        dtype = a.dtype if a.dtype in SINGLE_PRECISION else get_inexact_dtype(a, q)
        t = F.reshape(fraction, fraction.shape + (1,) * (rows.ndim - 1))
        y0, y1, t = (cast(x, get_compute_dtype(dtype)) for x in (y, rows[upper], t))
        # Interpolating from the nearer end is exact at both ends, and monotonic in `q`.
        y = cast(F.where(t < 0.5, y0 + (y1 - y0) * t, y1 - (y1 - y0) * (1 - t)), dtype)
    y = F.where(F.isnan(rows[-1]), cast(rows[-1], y.dtype), y)
    return F.expand_dims(y, [fraction.ndim + i for i in axes]) if keepdims else y


@implements(np.percentile)
def percentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Variable:
    q = q / 100 if type(q) in PYTHON_SCALARS else F.div(q, 100)
    return quantile(a, q, axis, method=method, keepdims=keepdims)


@implements(np.cov)
def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None
) -> Variable:
    parts = [F.rename(x) for x in ([m] if y is None else [m, y])]
    if any(x.ndim > 2 for x in parts):
        raise ValueError(f"cov: expected at most two axes, but got {[x.shape for x in parts]}.")
    if not rowvar:  # NumPy reads a `y` with one row as one variable regardless
        parts = [parts[0].T, *[x if x.shape[:1] == (1,) else x.T for x in parts[1:]]]
    dtype = promote_unless_single(get_result_dtype(*parts))
    rows = F.concatenate([expand_to_ndim(2, cast(x, dtype)) for x in parts])
    centered = rows - F.mean(rows, 1, keepdims=True)
    degrees_of_freedom = rows.shape[1] - ((0 if bias else 1) if ddof is None else float(ddof))
    return F.squeeze(centered @ centered.conj().T / max(degrees_of_freedom, 0))


def clip_correlations(c: Array) -> Array:
    if c.dtype.kind == "c":
        return c.real.clip(-1, 1) + 1j * c.imag.clip(-1, 1)
    return c.clip(-1, 1)


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Variable:
    c = expand_to_ndim(2, cov(x, y, rowvar))
    std = F.sqrt(F.diagonal(c).real)
    # Only rounding errors are clipped, so the clip must not mask the derivatives.
    return F.squeeze(StraightThrough(clip_correlations, ())(c / F.expand_dims(std, 1) / std))


def make_empty_bins(x: Array, minlength: int) -> Array:
    return np.zeros_like(np.bincount(x, minlength=minlength), np.float64)


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if weights is None:
        return np.bincount(unwrap_variables(x), minlength=minlength)
    x, weights = F.rename(x), as_operand(weights)
    if weights.shape != x.shape or weights.dtype.kind == "c":
        raise ValueError(
            f"bincount: weights must be real with the shape of x, {x.shape}, "
            f"but have dtype {weights.dtype} and shape {weights.shape}."
        )
    bins = Evaluate(make_empty_bins, (minlength,))(x)
    return F.add_at(bins, cast(x, np.intp), cast(weights, np.float64))


IMPLEMENTATIONS.update(
    {
        np.sum: wrap_sum(F.sum),
        np.prod: wrap_sum(F.prod),
        np.mean: wrap_mean(F.mean),
        np.var: wrap_variance(F.var),
        np.std: wrap_variance(F.std),
        np.max: wrap_extremum(F.max),
        np.amax: wrap_extremum(F.max),
        np.min: wrap_extremum(F.min),
        np.amin: wrap_extremum(F.min),
        np.ptp: wrap_extremum(lambda x, *args: F.max(x, *args) - F.min(x, *args)),
        np.cumsum: wrap_scan(F.cumsum),
        np.cumprod: wrap_scan(F.cumprod),
        np.nansum: wrap_sum(F.sum, nan=0),
        np.nanprod: wrap_sum(F.prod, nan=1),
        np.nanmean: wrap_mean(nanmean),
        np.nanvar: wrap_variance(nanvar),
        np.nanstd: wrap_variance(partial(nanvar, is_std=True)),
        np.nanmax: wrap_extremum(partial(reduce_ignoring_nan, F.max, -math.inf)),
        np.nanmin: wrap_extremum(partial(reduce_ignoring_nan, F.min, math.inf)),
    }
)
