"""Generic tests, run on every row of the op table."""

import warnings
from itertools import zip_longest

import ml_dtypes
import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests.functions.table import OPS
from tests.layouts import LAYOUTS

for_each_op = pytest.mark.parametrize("op", OPS, ids=str)
for_each_differentiable_op = pytest.mark.parametrize(
    "op", [op for op in OPS if op.differentiable], ids=str
)
TOLERANCES = {np.float32: 2e-5, np.float64: 1e-12}


def for_each_op_supporting(feature):
    return pytest.mark.parametrize("op", [op for op in OPS if feature not in op.skips], ids=str)


def as_list(result):
    return list(result) if isinstance(result, (tuple, list)) else [result]


def to_numpy(x):
    x = np.asarray(x.data if isinstance(x, fg.Variable) else x)
    return x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x


def assert_close(actual, expected, tolerance):
    for actual_array, expected_array in zip(as_list(actual), as_list(expected), strict=True):
        actual_array, expected_array = to_numpy(actual_array), to_numpy(expected_array)
        assert actual_array.shape == expected_array.shape
        scale = (
            np.abs(expected_array[np.isfinite(expected_array)]).max(initial=0)
            if expected_array.dtype.kind in "fc"
            else 0
        )
        np.testing.assert_allclose(
            actual_array, expected_array, rtol=tolerance, atol=tolerance * scale
        )


def make_random_weights(outputs):
    rng = np.random.default_rng(1)
    return [rng.standard_normal(np.shape(y)).astype(np.float32) for y in outputs]


def run_forward_backward(op, arrays, create_graph=False, names=()):
    """Return the outputs, the input Variables, and the gradients of a weighted output sum."""
    xs = [fg.Variable(x, names=axis_names) for x, axis_names in zip_longest(arrays, names)]
    ys = as_list(op(*xs))
    if not op.differentiable:
        return ys, xs, []
    weights = make_random_weights([y.data for y in ys])
    sum(F.sum(y * w) for y, w in zip(ys, weights, strict=True)).backward(create_graph=create_graph)
    return ys, xs, [x.grad for x in xs]


def estimate_derivative(function, arrays, directions):
    """Return the directional derivative, by fourth-order central differences."""

    def evaluate(step):
        return function(
            *[np.asarray(x + step * v) for x, v in zip(arrays, directions, strict=True)]
        )

    h = 1e-5
    return (8 * (evaluate(h) - evaluate(-h)) - (evaluate(2 * h) - evaluate(-2 * h))) / (12 * h)


def generate_directions(arrays):
    """Yield a random direction for one input at a time, so that errors cannot cancel."""
    rng = np.random.default_rng(2)
    for index in range(len(arrays)):
        yield [rng.standard_normal(x.shape) * (i == index) for i, x in enumerate(arrays)]


def compute_inner_product(gradients, directions):
    return sum(
        (g.data * v).sum() for g, v in zip(gradients, directions, strict=True) if g is not None
    )


@for_each_op
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_value_and_dtype(op, dtype):
    arrays = op.sample_inputs()
    inputs = [x.astype(dtype) for x in arrays]
    ys, _, gradients = run_forward_backward(op, inputs)
    assert_close(ys, op.compute_expected(*arrays), TOLERANCES[dtype])
    assert all(y.dtype == dtype for y in ys if y.dtype.kind == "f")
    assert all(y.requires_grad == op.differentiable for y in ys if y.dtype.kind not in "iu")
    for x, original, gradient in zip(inputs, arrays, gradients, strict=False):
        assert (gradient.shape, gradient.dtype) == (x.shape, dtype)
        assert gradient.data.flags.writeable
        np.testing.assert_array_equal(x, original)


@for_each_differentiable_op
def test_float32_gradients_match_float64(op):
    arrays = op.sample_inputs()
    float32_gradients = run_forward_backward(op, [x.astype(np.float32) for x in arrays])[2]
    assert_close(float32_gradients, run_forward_backward(op, arrays)[2], 1e-4)


@for_each_op
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_result_is_independent_of_memory_layout(op, dtype):
    arrays = [x.astype(dtype) for x in op.sample_inputs()]
    ys, _, gradients = run_forward_backward(op, arrays)
    for layout in LAYOUTS:
        for selection in (slice(None), slice(1)):
            inputs = list(arrays)
            inputs[selection] = map(layout, arrays[selection])
            actual_ys, _, actual_gradients = run_forward_backward(op, inputs)
            assert_close(actual_ys + actual_gradients, ys + gradients, 5 * TOLERANCES[dtype])


@for_each_op
def test_kernels_match_reference_implementation(op):
    ys, _, gradients = run_forward_backward(op, op.sample_inputs())
    with fg.using_config("kernels", False):
        reference_ys, _, reference_gradients = run_forward_backward(op, op.sample_inputs())
    assert_close(ys + gradients, reference_ys + reference_gradients, 1e-11)


@for_each_differentiable_op
@pytest.mark.parametrize("create_graph", [False, True])
def test_first_derivative(op, create_graph):
    def compute_loss(*arrays):
        ys = as_list(op.compute_expected(*arrays))
        return sum((y * w).sum() for y, w in zip(ys, make_random_weights(ys), strict=True))

    arrays = op.sample_inputs()
    gradients = run_forward_backward(op, arrays, create_graph)[2]
    for directions in generate_directions(arrays):
        expected = estimate_derivative(compute_loss, arrays, directions)
        assert compute_inner_product(gradients, directions) == pytest.approx(
            expected, rel=1e-6, abs=1e-7
        )


@for_each_differentiable_op
def test_second_derivative(op):
    def compute_gradient_sum(*xs):
        # Squaring the outputs makes the upstream gradient depend on the inputs too.
        ys = as_list(op(*xs))
        weights = make_random_weights([y.data for y in ys])
        sum(F.sum(y * y * w) for y, w in zip(ys, weights, strict=True)).backward(create_graph=True)
        total = sum(F.sum(x.grad * w) for x, w in zip(xs, make_random_weights(arrays), strict=True))
        for x in xs:
            x.cleargrad()
        return total

    arrays = op.sample_inputs()
    xs = [fg.Variable(x) for x in arrays]
    compute_gradient_sum(*xs).backward()
    for directions in generate_directions(arrays):
        expected = estimate_derivative(
            lambda *point: compute_gradient_sum(*map(fg.Variable, point)).item(), arrays, directions
        )
        assert compute_inner_product([x.grad for x in xs], directions) == pytest.approx(
            expected, rel=1e-6, abs=1e-6
        )


@for_each_op_supporting("names")
def test_axis_names_propagate(op):
    arrays = op.sample_inputs()
    ys, _, gradients = run_forward_backward(op, arrays)
    assert all(y.names is None for y in ys + gradients)
    for index, array in enumerate(arrays):
        lengths = {f"axis{i}": n for i, n in enumerate(array.shape)}
        names = [None] * index + [tuple(lengths)]
        for create_graph in (False, True):
            named_ys, xs, named_gradients = run_forward_backward(op, arrays, create_graph, names)
            assert_close(named_ys + named_gradients, ys + gradients, 1e-11)
            assert [g.names for g in named_gradients] == [x.names for x in xs[: len(gradients)]]
        for y in named_ys:
            named_axes = [
                (name, n) for name, n in zip(y.names or (), y.shape, strict=False) if name
            ]
            assert y.names is None or (
                len(y.names) == y.ndim and len(dict(named_axes)) == len(named_axes) > 0
            )
            for name, n in named_axes:
                # A reduction may leave an axis of length 1, and broadcasting may stretch one.
                assert op.resizes or n == lengths[name] or 1 in (n, lengths[name])


@for_each_op_supporting("half_precision")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_matches_float64(op, dtype):
    half_arrays = [x.astype(dtype) for x in op.sample_inputs()]
    ys, _, gradients = run_forward_backward(op, half_arrays)
    float64_ys, _, float64_gradients = run_forward_backward(
        op, [x.astype(np.float64) for x in half_arrays]
    )
    for actual, expected in zip(ys + gradients, float64_ys + float64_gradients, strict=True):
        assert actual.dtype == (dtype if expected.dtype == np.float64 else actual.dtype)
    epsilon = float(ml_dtypes.finfo(dtype).eps)
    assert_close(ys, float64_ys, 4 * epsilon)
    assert_close(gradients, float64_gradients, 16 * epsilon)


@for_each_op_supporting("integers")
def test_integer_inputs_match_float64(op):
    floats = [np.asarray(np.ceil(np.abs(x)) * np.sign(x)) for x in op.sample_inputs()]
    ys, _, gradients = run_forward_backward(op, [x.astype(np.int64) for x in floats])
    float_ys, _, float_gradients = run_forward_backward(op, floats)
    assert all(gradient.dtype == np.float64 for gradient in gradients)
    assert_close(ys + gradients, float_ys + float_gradients, 1e-11)


@for_each_op_supporting("complex")
def test_complex_gradient_is_correct_or_raises(op):
    arrays = [
        np.asarray(x + 0.1j * y)
        for x, y in zip(op.sample_inputs(), op.sample_inputs(1), strict=True)
    ]
    xs = [fg.Variable(x) for x in arrays]
    try:
        ys = [y for y in as_list(op(*xs)) if y.requires_grad]
        weights = make_random_weights([y.data for y in ys])
        seeds = [
            w * (1 + 2j if y.dtype.kind == "c" else 1) for y, w in zip(ys, weights, strict=True)
        ]
        for y, seed in zip(ys, seeds, strict=True):
            y.grad = seed
            y.backward()
    except TypeError, ValueError:
        return

    def compute_loss(*point):
        outputs = [y for y in as_list(op(*map(fg.Variable, point))) if y.requires_grad]
        return sum((y.data * np.conj(w)).real.sum() for y, w in zip(outputs, seeds, strict=True))

    for directions in generate_directions(arrays):
        for rotated in ([v * unit for v in directions] for unit in (1, 1j)):
            actual = np.real(
                compute_inner_product([x.grad for x in xs], [v.conj() for v in rotated])
            )
            assert actual == pytest.approx(
                estimate_derivative(compute_loss, arrays, rotated), rel=1e-6, abs=1e-6
            )


def generate_degenerate_cases(feature, ops, shrink):
    """Yield the rows whose reference accepts the inputs after `shrink`, with the expected value."""
    for op in ops:
        arrays = [shrink(x) for x in op.sample_inputs()]
        try:
            with warnings.catch_warnings(action="error"):
                expected = op.compute_expected(*arrays)
        except Exception:
            continue
        if feature not in op.skips:
            yield pytest.param(op, arrays, expected, id=f"{feature}-{op}")


@pytest.mark.parametrize(
    ("op", "arrays", "expected"),
    [
        *generate_degenerate_cases("empty", OPS, lambda x: x[:0] if x.ndim else x),
        # Most `args` are axes, which NumPy accepts inconsistently for 0-d arrays.
        *generate_degenerate_cases(
            "0-d", [op for op in OPS if not op.args], lambda x: np.array(x.flat[0])
        ),
    ],
)
def test_empty_and_0d_inputs(op, arrays, expected):
    ys, xs, gradients = run_forward_backward(op, arrays)
    assert_close(ys, expected, 1e-12)
    assert [g.shape for g in gradients] == [x.shape for x in xs[: len(gradients)]]
    with fg.using_config("kernels", False):
        reference_ys, _, reference_gradients = run_forward_backward(op, arrays)
    assert_close(ys + gradients, reference_ys + reference_gradients, 1e-11)
