"""Every NumPy call on a Variable returns NumPy's value and dtype, or raises a clear error."""

import inspect
import itertools
import math

import numpy as np
import pytest
from numpy import fft, linalg

import fastgrad as fg
from fastgrad.interop.dispatch import IMPLEMENTATIONS, NO_VALUE, is_neutral
from fastgrad.interop.nondifferentiable import NONDIFFERENTIABLE
from fastgrad.interop.ufuncs import REDUCTIONS, SCANS, SCIPY_SPECIAL, UFUNCS
from tests.interop import calls
from tests.interop.calls import Call, X, get_method
from tests.interop.comparison import (
    BOOL,
    HALF_DTYPES,
    INEXACT_DTYPES,
    find_mismatch,
    run_numpy,
    sample_large,
    sample_nonfinite,
    sample_operands,
    sample_ties,
    sample_typical,
)

MAX_SHOWN = 8
# Patterns for the errors that count as clear.
DROPS_GRADIENT = r"would drop .* gradient"
NAMES_THE_OP = rf"{DROPS_GRADIENT}|^\w+: "
REJECTS_ARGUMENT = rf"{NAMES_THE_OP}|unexpected keyword|positional argument|out of bounds for"

pytestmark = pytest.mark.filterwarnings("ignore")

CALLS = {}
for _call in [
    *calls.DIFFERENTIABLE_CALLS,
    *calls.SCALAR_CALLS,
    *calls.NONDIFFERENTIABLE_CALLS,
    *calls.METHOD_CALLS,
]:
    CALLS.setdefault(_call.function, []).append(_call)


def parametrize_functions(functions):
    return pytest.mark.parametrize("function", functions, ids=lambda f: str(Call(f)))


# The dtypes of the operands, their sampler, and its seed.
SAMPLES = [
    *(([dtype], sample_typical, 0) for dtype in (BOOL, fg.u8, fg.s64, *INEXACT_DTYPES)),
    *(([dtype], sample_large, 0) for dtype in (fg.u8, fg.u16, fg.u32, fg.u64, *HALF_DTYPES)),
    *(([dtype], sample_large, 0) for dtype in (fg.s8, fg.s16, fg.s32, fg.s64)),
    *(([dtype], sample_ties, 0) for dtype in (fg.s8, fg.f64)),
    *(([dtype], sample_nonfinite, seed) for seed, dtype in enumerate(INEXACT_DTYPES)),
    *(([fg.f64], sample_nonfinite, seed) for seed in range(6, 10)),
]
MIXED_DTYPES = [
    *[(fg.u8, fg.s8), (fg.s8, fg.f16), (fg.s16, fg.f32), (fg.u8, fg.f64), (BOOL, fg.s8)],
    *[(BOOL, fg.f32), (fg.f16, fg.f32), (fg.f32, fg.f64), (fg.f64, fg.c64)],
]

OUTPUT_BUFFER, BOOLEAN_MASK = object(), object()  # these take their shapes from the call
# The values to try for each optional parameter of NumPy's, by name.
ARGUMENTS = {
    "axis": [0, 1, -1, (0, 1), (), None],
    "axes": [(1, 0), (0,), (2, 0, 1), 1, 0],
    **{name: [0, 1, -2] for name in ["axis1", "axis2", "axisa", "axisb", "axisc", "offset", "k"]},
    **{name: [0, 1, 3, 6] for name in ["n", "N", "num", "minlength"]},
    **{name: [0, 1, 20] for name in ["ddof", "correction"]},
    **{
        name: [True, False]
        for name in """keepdims copy subok upper hermitian full_matrices compute_uv sparse deg bias
        rowvar endpoint retstep increasing returned overwrite_input optimize stable descending
        equal_nan assume_unique invert suppress_small""".split()  # noqa: SIM905
    },
    **{
        name: [1, -0.5, 300]
        for name in """initial default prepend append left right dx nan posinf neginf mean min max
        a_min a_max constant_values end_values discont period""".split()  # noqa: SIM905
    },
    **{name: [1e-3, 0.5, 2, -1] for name in ["rcond", "rtol", "atol", "tol"]},
    **{name: [[1, 2, 3, 1], [250, 200, 100]] for name in ["weights", "fweights", "aweights"]},
    "dtype": [BOOL, fg.u8, fg.s8, fg.s64, fg.f16, fg.f32, fg.f64, fg.c64, float],
    "casting": ["no", "safe", "same_kind", "unsafe"],
    "signature": [(None, "f"), (None, None, "f")],
    "order": ["C", "F", "K"],
    "device": ["cpu"],
    "out": [OUTPUT_BUFFER],
    "where": [BOOLEAN_MASK, True],
    "decimals": [1, -1, 30],
    "edge_order": [1, 2],
    "indexing": ["xy", "ij"],
    "kind": ["stable", "heapsort"],
    "method": ["linear", "lower", "midpoint"],
    "mode": ["wrap", "edge", "mean", "clip", "same", "full", "complete", "r", "raw"],
    "norm": ["backward", "ortho", "forward"],
    "ord": [0, 1, -1, 2, -2, 3, 0.5, math.inf, -math.inf, "fro", "nuc"],
    "reflect_type": ["odd"],
    "s": [(3, 5), (2, -1)],
    "shape": [(2, 3)],
    "UPLO": ["L", "U", "u"],
    "x": [[0, 1, 3, 7]],
    "y": [[0, 1, 3, 7]],
}
# The keywords that NumPy accepts as **kwargs.
REDUCTION_KEYWORDS = ["keepdims", "initial", "where"]
UFUNC_KEYWORDS = ["out", "where", "casting", "order", "dtype"]
VARIADIC_KEYWORDS = {
    "einsum": ["dtype", "casting", "order"],
    "pad": ["constant_values", "end_values", "reflect_type"],
    **dict.fromkeys(["clip", "outer"], UFUNC_KEYWORDS),
    **dict.fromkeys(["reduce", "sum", "prod", "max", "min"], REDUCTION_KEYWORDS),
    **dict.fromkeys(["mean", "var", "std"], ("keepdims", "where")),
}


def get_parameters(function):
    """Return the names of the optional parameters of a NumPy function."""
    names = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            names += VARIADIC_KEYWORDS[function.__name__.removeprefix("ndarray.")]
        elif parameter.default is not parameter.empty:
            names.append(parameter.name)
    return names


def set_argument(call, name, value):
    """Yield `call` with the parameter `name` set to `value`: by keyword, and by position."""
    signature = inspect.signature(call.function)
    bound = signature.bind(*call.args, **call.kwargs)
    parameter = signature.parameters.get(name)
    if name not in bound.arguments or name in call.kwargs:
        yield Call(call.function, *call.args, **call.kwargs | {name: value})
    if parameter and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
        bound.arguments[name] = value
        count = max(list(signature.parameters).index(name) + 1, len(call.args))
        bound.apply_defaults()
        later = list(signature.parameters)[count:]
        if any(x is NO_VALUE for x in bound.args[:count]):
            return
        yield Call(
            call.function,
            *bound.args[:count],
            **{k: call.kwargs[k] for k in later if k in call.kwargs},
        )


def with_output_buffer(call, buffer):
    """Return a call that gives the contents of the `out` argument in place of its result."""

    def run(*args, **kwargs):
        output = np.zeros_like(buffer)
        args = [output if x is OUTPUT_BUFFER else x for x in args]
        call.function(*args, **{k: output if x is OUTPUT_BUFFER else x for k, x in kwargs.items()})
        return output

    return Call(run, *call.args, **call.kwargs)


def describe_call(call, arrays):
    def describe(x):
        return f"X{x.shape}" if isinstance(x, X) else repr(x)[:40]

    arguments = [*map(describe, call.args), *(f"{k}={describe(x)}" for k, x in call.kwargs.items())]
    return f"{call}({', '.join(arguments)}) on {[x.dtype.name for x in arrays]}"


def assert_matches_numpy(cases):
    """Check `cases`, each a call, its arrays, and further arguments for `find_mismatch`."""
    mismatches = [
        f"{describe_call(*case[:2])} {mismatch}"
        for case in cases
        if (mismatch := find_mismatch(*case))
    ]
    assert not mismatches, "\n".join([f"{len(mismatches)} mismatches:", *mismatches[:MAX_SHOWN]])


def test_every_dispatched_function_has_a_call():
    methods = {
        get_method(name)
        for name in dir(fg.Variable)
        if not name.startswith("_") and callable(getattr(np.ndarray, name, None))
    }
    dispatched = {*IMPLEMENTATIONS, *NONDIFFERENTIABLE, *UFUNCS, *methods}
    dispatched |= {ufunc.reduce for ufunc in REDUCTIONS} | {ufunc.accumulate for ufunc in SCANS}
    assert sorted(str(Call(function)) for function in dispatched - CALLS.keys()) == []


@parametrize_functions(CALLS)
def test_dtypes_and_special_values(function):
    allowed_error = DROPS_GRADIENT if function is np.reciprocal else None  # on integers
    assert_matches_numpy(
        (call, sample_operands(call, *sample), allowed_error)
        for call in CALLS[function]
        for sample in SAMPLES
        # NumPy does not know the largest bfloat16.
        if not (function is np.nan_to_num and sample[:2] == ([fg.bf16], sample_nonfinite))
    )


@parametrize_functions([f for f in CALLS if any(len(c.get_placeholders()) > 1 for c in CALLS[f])])
def test_mixed_dtypes_with_one_variable(function):
    # NumPy dispatches these on the first operand only.
    allowed_error = DROPS_GRADIENT if function in (np.full_like, get_method("dot")) else None
    assert_matches_numpy(
        (call, sample_operands(call, dtypes[::step], sample_large), allowed_error, variable_index)
        for call in CALLS[function]
        if len(call.get_placeholders()) > 1
        for dtypes, step, variable_index in itertools.product(MIXED_DTYPES, (1, -1), (0, 1))
    )


@parametrize_functions([f for f in CALLS if f not in NONDIFFERENTIABLE and get_parameters(f)])
def test_optional_arguments_match_numpy(function):
    def generate_cases(call, sample):
        arrays = sample_operands(call, *sample)
        result = (run_numpy(call, arrays) or arrays)[0]
        mask = np.arange(arrays[0].size).reshape(arrays[0].shape) % 3 > 0
        for name in get_parameters(function):
            for value in ARGUMENTS[name]:
                for variant in set_argument(call, name, mask if value is BOOLEAN_MASK else value):
                    variant = with_output_buffer(variant, result) if name == "out" else variant
                    operands = sample_operands(variant, *sample)
                    # An implementation may accept more forms of these than NumPy does.
                    is_lenient = name in ("axis", "axes") or is_neutral(function, name, value)
                    if operands and not (is_lenient and run_numpy(variant, operands) is None):
                        yield variant, operands, REJECTS_ARGUMENT

    samples = [([fg.s8], sample_large), ([fg.f64], sample_typical), ([fg.c128], sample_typical)]
    samples.append(([fg.f32], sample_nonfinite, 1))
    assert_matches_numpy(
        case for sample in samples for case in generate_cases(CALLS[function][0], sample)
    )


@parametrize_functions(CALLS)
@pytest.mark.parametrize("length", [0, 1])
def test_empty_and_singleton_axes(function, length):
    def resize(placeholder):
        return np.random.default_rng(0).uniform(0.5, 1, [min(n, length) for n in placeholder.shape])

    call = CALLS[function][0]
    arrays = list(map(resize, call.get_placeholders()))
    assert_matches_numpy([(call, arrays, NAMES_THE_OP)])


@pytest.mark.parametrize("name", SCIPY_SPECIAL)
def test_scipy_special_dtypes_and_special_values(name):
    call = Call(getattr(pytest.importorskip("scipy.special"), name), X(20))
    assert_matches_numpy(
        (call, sample_operands(call, *s), "not defined for complex") for s in SAMPLES
    )


LONG = X(70_000, domain=lambda rng, shape: rng.uniform(1, 2, shape))  # float16 ends at 65,504


@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=str)
@pytest.mark.parametrize(
    "call",
    [
        *calls.make_calls([np.mean, np.var, np.std, np.nanmean, np.nanvar, np.nanstd], LONG),
        *calls.make_calls([np.average, np.median, np.cov, linalg.norm], LONG),
        Call(np.average, LONG, weights=LONG),
        Call(np.corrcoef, LONG, LONG),
        Call(np.quantile, LONG, 0.3),
        Call(np.trapezoid, LONG, dx=0.125),
        Call(np.linspace, X(), X(), 70_000),
        Call(fft.fft, LONG, norm="forward"),
    ],
    ids=str,
)
def test_half_precision_accumulates_in_float32(call, dtype):
    arrays = sample_operands(call, [dtype], sample_typical)
    (actual,) = call.run(list(map(fg.Variable, arrays)))
    (expected,) = call.run([x.astype(np.float64) for x in arrays])
    scale = abs(expected).max()
    np.testing.assert_allclose(actual.data.astype(expected.dtype), expected, atol=2**-7 * scale)
