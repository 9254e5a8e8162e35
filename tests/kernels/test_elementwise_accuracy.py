"""The accuracy of every elementwise kernel, over its full range and at the special values."""

import itertools

import numpy as np
import pytest

import fastgrad as fg
from fastgrad._kernels.drivers.elementwise import Loop
from fastgrad._kernels.runtime.isa import ELEMENTWISE_SPECS
from fastgrad.functions.elementwise import Elementwise
from fastgrad.functions.math.rounding import ROUND_FRACTION
from tests.functions.table.elementwise import OPS
from tests.functions.table.special_functions import compute_gelu_logit


def find_loops(op_class):
    for subclass in op_class.__subclasses__():
        if hasattr(subclass, "loop"):
            yield subclass.loop
        yield from find_loops(subclass)


def get_arity(name):
    return ELEMENTWISE_SPECS[name][0]


# These two belong to no elementwise op.
OTHER_LOOPS = ROUND_FRACTION, Loop("squared_distance", lambda a, b: (a - b) ** 2)
LOOPS = {loop.name: loop for loop in (*find_loops(Elementwise), *OTHER_LOOPS)}
# The oracle is the op table's, or for an internal kernel its NumPy reference implementation.
ORACLES = {name: loop.reference for name, loop in LOOPS.items()} | {
    op.function.__name__: op.reference
    for op in OPS
    if not op.args and ELEMENTWISE_SPECS.get(op.function.__name__, [0])[0] == len(op.shapes)
}

WIDER_DTYPES = {np.float32: np.float64, np.float64: np.longdouble}
for_every_loop = pytest.mark.parametrize("name", ELEMENTWISE_SPECS)

# Errors are in ulps of the result, unless it is a sum that can cancel, or is as sensitive to the
# rounding of an inner term. Then they are in ulps of these magnitudes.
ERROR_SCALES = {
    "logaddexp": lambda y, a, b: np.maximum(abs(y), abs(np.maximum(a, b))),
    "gelu_tanh": lambda y, x: abs(y) * (1 + np.clip(-compute_gelu_logit(x), 0, 1000)),
    "silu_derivative": lambda y, x: np.maximum(abs(y), 0.5),
    "gelu_derivative": lambda y, x: np.maximum(abs(y), 0.5),
    "gelu_tanh_derivative": lambda y, x: np.maximum(abs(y), 0.5),
}
# The second operand of these is a value of tanh or of the sigmoid.
BOUNDED = {"tanh_backward", "sigmoid_backward"}
# The sign of a zero result is unspecified: NumPy leaves the order of 0.0 and -0.0 to the CPU.
UNSIGNED_ZEROS = {"maximum", "minimum", "clip", "monomial", "pow_log"}


@pytest.fixture(params=WIDER_DTYPES)
def dtype(request):
    if np.finfo(WIDER_DTYPES[request.param]).eps >= np.finfo(request.param).eps:
        pytest.skip("long double is no wider than double here")
    with np.errstate(all="ignore"):
        yield request.param


def sample_full_range(rng, dtype, n=2000):
    """Random bit patterns, and many more numbers wherever a kernel switches formulas."""
    info = np.finfo(dtype)
    small = rng.choice([-1, 1], n) * 2.0 ** rng.uniform(-info.nmant, 0, n)
    parts = [
        np.frombuffer(rng.bytes(4 * n * info.dtype.itemsize), dtype),
        *(rng.uniform(-end, end, n) for end in (0.5, 1, 2, 4, 16, 40, 110, 1100, 2e5)),
        small,
        rng.choice([-1, 1], n) + small,
        rng.integers(-40, 40, n) / 2,
        rng.integers(-60000, 60000, n) * (np.pi / 2),
        rng.uniform(-4, 4, n) * info.tiny,
        rng.uniform(-1, 1, n) * info.max,
        rng.choice([-1, 1], n) * np.log(info.max) + rng.uniform(-1, 1, n),
    ]
    return rng.permutation(np.concatenate([part.astype(dtype) for part in parts]))


def list_special_values(dtype):
    info = np.finfo(dtype)
    magnitudes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 1e9, info.max, np.inf]
    return np.array([np.nan, *magnitudes, *np.negative(magnitudes)], dtype)


def measure_ulp_errors(name, operands, actual):
    """The error of each result. Infinity counts as the number after the largest."""
    info = np.finfo(actual.dtype)
    wide_operands = [x.astype(WIDER_DTYPES[actual.dtype.type]) for x in operands]
    expected = ORACLES[name](*wide_operands)
    scale = ERROR_SCALES[name](expected, *wide_operands) if name in ERROR_SCALES else abs(expected)
    unit = np.ldexp(
        wide_operands[0].dtype.type(info.eps), np.frexp(np.clip(scale, info.tiny, info.max))[1] - 1
    )
    overflow_value = np.ldexp(wide_operands[0].dtype.type(1), info.maxexp)
    error = abs(
        np.clip(actual.astype(expected.dtype), -overflow_value, overflow_value)
        - np.clip(expected, -overflow_value, overflow_value)
    )
    error = np.where(np.isnan(actual) & np.isnan(expected), 0, error / unit)
    return np.where(np.isnan(error), np.inf, error)


def assert_within_4_ulp(name, operands, actual=None):
    actual = LOOPS[name](*operands) if actual is None else actual
    assert actual.dtype == operands[0].dtype
    errors = measure_ulp_errors(name, operands, actual)
    worst = errors.argmax()
    assert errors[worst] <= 4, f"{name}{[x[worst] for x in operands]} gave {actual[worst]!r}"


def clip_magnitude(x):
    """Clip to magnitudes whose products are normal. Zeros, infinities and NaN remain."""
    clipped = np.copysign(np.clip(abs(x), 1e-15, 1e15), x)
    return np.where((x == 0) | np.isinf(x), x, clipped)


def restrict_domain(name, operands):
    if name in ("divisor_backward", "arctan_backward"):  # the derivative alone must be in range
        return [operands[0], *map(clip_magnitude, operands[1:])]
    if name in ("monomial", "pow_log"):  # the power alone must be in range
        base, exponent, third = operands
        base = np.copysign(np.clip(abs(base), 1e-8, 1e8), base, where=base != 0, out=base.copy())
        return [base, np.clip(exponent, -3, 3), np.ones_like(third) if name == "pow_log" else third]
    if name == "round_fraction":  # an inexact product could fall on either side of a tie
        return [clip_magnitude(operands[0]), np.full_like(operands[1], 4)]
    return [operands[0], np.clip(operands[1], -1, 1)] if name in BOUNDED else operands


@for_every_loop
def test_kernel_is_within_4_ulp_over_full_range(name, dtype):
    rng = np.random.default_rng(0)
    assert_within_4_ulp(
        name, restrict_domain(name, [sample_full_range(rng, dtype) for _ in range(get_arity(name))])
    )


@for_every_loop
def test_kernel_special_values_in_every_lane_and_in_tail(name, dtype):
    values = list_special_values(dtype)[:: 1 if get_arity(name) < 3 else 2]
    operands = restrict_domain(
        name, np.array([*itertools.product(values, repeat=get_arity(name))]).T
    )
    count = len(operands[0])  # odd, so that 16 copies put each value in each of 16 lanes
    operands = [np.tile(x, 16) for x in operands]
    vectorized = LOOPS[name](*operands)
    scalar_results = [LOOPS[name](*[x[i : i + 1] for x in operands]) for i in range(count)]
    expected = ORACLES[name](*[x.astype(WIDER_DTYPES[dtype]) for x in operands])
    for actual in vectorized, np.tile(np.concatenate(scalar_results), 16):
        assert_within_4_ulp(name, operands, actual)
        np.testing.assert_array_equal(actual[np.isinf(expected)], expected[np.isinf(expected)])
        if name not in UNSIGNED_ZEROS | ERROR_SCALES.keys():
            np.testing.assert_array_equal(actual[expected == 0], 0)
            np.testing.assert_array_equal(
                np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0])
            )


def test_pow_is_accurate_up_to_overflow(dtype):
    rng = np.random.default_rng(0)
    base = abs(
        np.concatenate([sample_full_range(rng, dtype), rng.uniform(0.7, 1.42, 40000).astype(dtype)])
    )
    exponent = rng.uniform(-1.1, 1.1, base.size) * np.log(np.finfo(dtype).max) / np.log(base)
    assert_within_4_ulp("pow", [base, exponent.astype(dtype)])


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, -1, -2, 0.5, -0.5, 1.5])
def test_pow_is_accurate_with_scalar_exponent(exponent, dtype):
    base = sample_full_range(np.random.default_rng(0), dtype, 300)
    assert_within_4_ulp("pow", [base, np.full_like(base, exponent)], LOOPS["pow"](base, exponent))


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_divmod_matches_numpy_near_integer_quotients(name, dtype):
    rng = np.random.default_rng(0)
    divisor = rng.uniform(-3, 3, 5000).astype(dtype)
    dividend = divisor * rng.integers(-1000, 1000, 5000).astype(dtype)
    np.testing.assert_array_equal(LOOPS[name](dividend, divisor), ORACLES[name](dividend, divisor))


def test_integer_results_are_exact(dtype):
    integers = np.arange(11, dtype=dtype)
    for name, operands, expected in [
        ("cos", [integers * 1e-10], 1),
        ("sin", [(2 * integers + 0.5) * np.pi], 1),
        ("cosh", [integers * 1e-10], 1),
        ("exp", [integers * 0], 1),
        ("tanh", [integers + 20], 1),
        ("erf", [integers + 6], 1),
        ("gelu", [integers + 9], integers + 9),
        ("log10", [10 ** np.arange(11)], integers),
        ("log2", [2 ** np.arange(11)], integers),
        ("exp2", [integers], 2 ** np.arange(11)),
        ("cbrt", [np.arange(-99, 100) ** 3], np.arange(-99, 100)),
        ("hypot", [3 * integers, 4 * integers], 5 * integers),
        ("pow", [np.full(11, 10), integers], 10 ** np.arange(11)),
        ("pow", [np.full(11, -2), integers], (-2) ** np.arange(11)),
        ("pow", [np.full(11, 3), integers], 3 ** np.arange(11)),
    ]:
        actual = LOOPS[name](*[x.astype(dtype) for x in operands])
        np.testing.assert_array_equal(actual, expected, err_msg=name)


@for_every_loop
def test_kernel_matches_reference_over_full_range(name):
    rng = np.random.default_rng(0)
    operands = [sample_full_range(rng, np.float64, 50) for _ in range(get_arity(name))]
    grid = np.array([*itertools.product(list_special_values(np.float64), repeat=get_arity(name))]).T
    operands = restrict_domain(name, np.concatenate([operands, grid], axis=1))
    with fg.using_config("kernels", False):
        expected = LOOPS[name](*operands)
    atol = 1e-15 if name in ERROR_SCALES else 1e-305
    np.testing.assert_allclose(LOOPS[name](*operands), expected, rtol=1e-12, atol=atol)
