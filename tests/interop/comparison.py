"""Compare a call on Variables with the same call on arrays, over dtypes and kinds of values."""

import itertools
import operator
import re

import numpy as np
from numpy import linalg

import fastgrad as fg
from tests.interop.calls import Call, get_method, sample_increasing

BOOL = np.dtype(bool)
HALF_DTYPES = (fg.f16, fg.bf16)
INEXACT_DTYPES = (*HALF_DTYPES, fg.f32, fg.f64, fg.c64, fg.c128)

# The only permitted differences from NumPy. docs/numpy.md lists them.
# These may return float32 and complex64 for such operands, where NumPy returns double precision.
KEEP_SINGLE_PRECISION = {
    *(np.cov, np.corrcoef, np.quantile, np.percentile, np.interp, np.vander, np.polyval),
    *(np.dot, np.inner, get_method("dot")),
}
# NumPy's intermediate differences wrap around on signed integers.
AVOID_INTEGER_OVERFLOW = {np.quantile, np.percentile}
# Whether a non-finite result is NaN or infinite depends on the algorithm.
ANY_NONFINITE = {linalg.lstsq}
# ``z ** -1`` gives NaN at a complex infinity, as `numpy.power` does; ndarray's operator gives 0.
NAN_AT_COMPLEX_INFINITY = {operator.pow}


def sample_typical(rng, placeholder, dtype):
    values = np.asarray(placeholder.domain(rng, placeholder.shape))
    if dtype.kind == "c":
        return values + 0.25j * rng.standard_normal(values.shape)
    if dtype in INEXACT_DTYPES:
        return values.real
    integers = np.rint(3 * np.nan_to_num(values.real))
    return {"i": integers, "u": abs(integers), "b": integers > 0}[dtype.kind]


def sample_large(rng, placeholder, dtype):
    """Return integers up to their limits, or floats whose squares and sums overflow float16."""
    if dtype.kind not in "iu":
        return sample_typical(rng, placeholder, dtype) * rng.choice([200, 3000])
    values, limits = np.nan_to_num(sample_typical(rng, placeholder, fg.f64)), np.iinfo(dtype)
    fractions = (abs(values) if dtype.kind == "u" else values) / abs(values).max(initial=1e-3)
    integers = np.array(0.999 * limits.max * fractions).astype(dtype)
    integers[fractions == 1], integers[fractions == -1] = limits.max, limits.min
    return integers


def sample_nonfinite(rng, placeholder, dtype):
    values = np.array(sample_typical(rng, placeholder, dtype))
    if placeholder.domain is not sample_increasing:
        special = rng.choice([np.nan, np.inf, -np.inf, np.inf, 0.0, -0.0], values.shape)
        np.copyto(values, special, where=rng.random(values.shape) < rng.choice([0.15, 0.5]))
    return values


def sample_ties(rng, placeholder, dtype):
    if placeholder.domain is sample_increasing:
        return sample_typical(rng, placeholder, dtype)
    return rng.integers(0, 3, placeholder.shape)


def sample_operands(call, dtypes, sampler, seed=0):
    """Return an array for each placeholder of `call`, cycling through `dtypes`."""
    rng = np.random.default_rng(seed)
    pairs = [
        (x, fg.u8 if dtype == BOOL and x.domain is sample_increasing else dtype)
        for x, dtype in zip(call.get_placeholders(), itertools.cycle(dtypes))
    ]
    return [np.asarray(sampler(rng, x, dtype)).astype(dtype) for x, dtype in pairs]


def to_double(x):
    return x.astype(fg.c128 if x.dtype.kind == "c" else fg.f64)


def run_numpy(call, arrays):
    """Return NumPy's results as arrays, or None if it rejects the call."""
    if call.function is get_method("argsort"):  # NumPy's default order of ties is unspecified
        call = Call(call.function, *call.args, **call.kwargs | {"stable": True})
    try:
        return list(map(np.asarray, call.run([x.copy() for x in arrays])))
    except Exception:
        return None


def is_close(actual, expected, function):
    if actual.shape != expected.shape:
        return False
    if np.array_equal(actual, expected):
        return True
    if actual.dtype not in INEXACT_DTYPES:
        return False
    is_half = actual.dtype in HALF_DTYPES
    epsilon = 2.0**-7 if actual.dtype == fg.bf16 else float(np.finfo(actual.dtype).eps)
    rtol = epsilon * (4 if is_half else 64)
    actual, expected = to_double(actual), to_double(expected.astype(actual.dtype))
    is_finite = np.isfinite(expected)
    # In a complex product, which part is infinite and which NaN depends on the operation order.
    if actual.dtype.kind == "c" or function in ANY_NONFINITE:
        actual, expected = (np.where(np.isfinite(x), x, np.nan) for x in (actual, expected))
    atol = rtol * abs(expected[is_finite]).max(initial=0) + 1e-6 * is_half
    return np.allclose(actual, expected, rtol, atol, equal_nan=True)


def is_expected_dtype(actual, expected, function, dtypes):
    if fg.bf16 in dtypes and expected == fg.f16:
        return actual == fg.bf16
    if function in KEEP_SINGLE_PRECISION and (actual, expected) in [
        (fg.f32, fg.f64),
        (fg.c64, fg.c128),
    ]:
        return fg.f32 in dtypes or fg.c64 in dtypes
    return actual == expected


def find_mismatch(call, arrays, allowed_error=None, variable_index=None):
    """Describe how `call` on tracked Variables differs from `call` on `arrays`, or return None.

    `allowed_error` is a pattern for the errors that the call may raise although NumPy does not.
    With `variable_index`, only that operand is a Variable.
    """
    function, dtypes = call.function, [x.dtype for x in arrays]
    if function in NAN_AT_COMPLEX_INFINITY:
        arrays = [np.where(np.isinf(x), 0, x) if x.dtype.kind == "c" else x for x in arrays]
    operands = [
        fg.Variable(x.copy()) if variable_index in (None, index) else x.copy()
        for index, x in enumerate(arrays)
    ]
    expected = run_numpy(call, arrays)
    try:
        results = call.run(operands)
    except (TypeError, ValueError, IndexError, ArithmeticError) as error:
        if expected is None or (allowed_error and re.search(allowed_error, str(error))):
            return None
        return f"raised {error!r}"
    results = [np.asarray(y.data if isinstance(y, fg.Variable) else y) for y in results]
    if expected is not None and len(results) == len(expected):
        pairs = zip(results, expected, strict=True)
        if all(a.dtype == b.dtype and is_close(a, b, function) for a, b in pairs):
            return None

    # bfloat16 promotes as float16 does; NumPy's own rules do not cover it.
    if fg.bf16 in dtypes:
        expected = run_numpy(call, [x.astype(fg.f16) if x.dtype == fg.bf16 else x for x in arrays])
    # A result may be more accurate than NumPy's, or exist for a dtype that NumPy rejects.
    widens_integers = expected is None or function in AVOID_INTEGER_OVERFLOW
    args = [fg.f64 if x is fg.f16 else x for x in call.args]
    kwargs = {key: fg.f64 if x is fg.f16 else x for key, x in call.kwargs.items()}
    accurate = run_numpy(
        Call(function, *args, **kwargs),
        [to_double(x) if widens_integers or x.dtype in INEXACT_DTYPES else x for x in arrays],
    )
    references = [reference for reference in (expected, accurate) if reference is not None]
    if not references:
        if function is linalg.eigvalsh and np.isnan(results[0]).any():
            return None  # `eigh` returns NaN for some non-finite matrices that `eigvalsh` rejects
        return "returned a result, but NumPy raises"
    if len(results) != len(references[0]):
        return f"returned {len(results)} results, expected {len(references[0])}"
    for index, actual in enumerate(results):
        first = references[0][index]
        if expected and not is_expected_dtype(actual.dtype, first.dtype, function, dtypes):
            return f"returned dtype {actual.dtype}, expected {first.dtype}"
        if not any(is_close(actual, reference[index], function) for reference in references):
            return f"returned {actual.tolist()!s:.300}, expected {first.tolist()!s:.300}"
    return None
