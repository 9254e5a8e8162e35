import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from fastgrad.models import Sequential
from tests.functions.table import OPS
from tests.functions.test_ops import assert_close, run_forward_backward


def identity(f):
    return f


def test_checkpoint_cuts_peak_memory_of_100_layers_to_a_third():
    blocks = [
        Sequential(*[part for _ in range(10) for part in (L.Linear(32, in_size=32), F.tanh)])
        for _ in range(10)
    ]
    x = np.random.randn(1024, 32).astype(np.float32)

    def measure(wrap):
        fg.release_memory()
        tracemalloc.start()
        try:
            grads = fg.grad(blocks, lambda blocks: F.sum(Sequential(*map(wrap, blocks))(x)))
            return grads, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    (expected, eager_peak), (actual, checkpoint_peak) = measure(identity), measure(fg.checkpoint)
    assert_equal(actual, expected)
    assert eager_peak >= 3 * checkpoint_peak


@pytest.mark.parametrize("in_size", [8, None], ids=["built", "lazy"])
def test_checkpoint_repeats_dropout_and_updates_batch_norm_once(in_size):
    def train(wrap):
        np.random.seed(1)
        model = Sequential(L.Linear(8, in_size=in_size), L.BatchNorm(), F.dropout)
        x = fg.Variable(np.random.randn(16, 8))
        for _ in range(2):
            y = F.sum(wrap(model)(x) ** 2)
            np.random.rand()
            with fg.test_mode():
                y.backward()
        return x.grad.data, model.l0.W.grad.data, model.l1.avg_mean.data, np.random.rand()

    assert_equal(train(fg.checkpoint), train(identity))


def test_checkpoint_with_closures_pytrees_names_and_unused_outputs():
    def run(wrap):
        a = fg.Variable([[1.0, 2.0], [3.0, 4.0]], names=("i", "j"))
        b = a * a  # one source descends from the other

        def f(parts, *, scale):
            y = parts["a"].transpose("j", "i") * b * scale
            return {"y": y.sum("i"), "dropped": F.exp(y), "a": parts["a"], "note": "text"}

        outputs = wrap(f)({"a": a}, scale=2)
        assert outputs["a"] is a and outputs["note"] == "text" and outputs["y"].names == ("j",)
        (outputs["y"] * np.array([1.0, 10.0])).backward()
        return a.grad.data

    assert_array_equal(run(fg.checkpoint), run(identity))


def test_nested_checkpoint_and_higher_derivatives():
    f = fg.checkpoint(lambda x: fg.checkpoint(F.sin)(x) * x)
    assert_allclose(fg.grad(fg.grad(f))(1.0), 2 * np.cos(1) - np.sin(1))
    assert_allclose(fg.jvp(f, (1.0,), (1.0,))[1], np.cos(1) + np.sin(1))
    assert_allclose(fg.grad(lambda z: F.real(fg.checkpoint(F.square)(z)))(1 + 2j), 2 - 4j)


def test_checkpoint_records_nothing_for_untracked_calls():
    assert fg.checkpoint(F.sin)(np.zeros(2)).creator is None
    with fg.no_grad():
        assert fg.checkpoint(F.sin)(fg.Variable(0.0)).creator is None


def test_checkpoint_rejects_nondeterministic_function():
    x, rng, state = fg.Variable([1.0, 2.0]), np.random.default_rng(0), [1.0]

    def recurrent(x):
        state[0] = state[0] * 0 + x
        return state[0] * 2

    late_binding = [fg.checkpoint(lambda x: x * i)(x) for i in (1, 2)][0]  # noqa: B023, RUF015
    noisy = fg.checkpoint(lambda x: x * rng.random(2))(x)
    for y in (late_binding, noisy, fg.checkpoint(recurrent)(x)):
        with pytest.raises(RuntimeError, match="computed something else"):
            y.backward()


def test_checkpoint_detects_modified_argument():
    batch = np.ones(3)
    y = fg.checkpoint(F.mul)(fg.Variable(0.0), batch)
    batch[:] = 2
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()


def test_checkpoint_of_gradient_penalty_on_layer():
    def penalty(layer):
        return F.sum(fg.grad(lambda m: F.sum(m(np.array([[3.0]])) ** 2))(layer)["W"])

    assert_equal(fg.grad(fg.checkpoint(penalty))(L.Linear(1, in_size=1)), {"W": [[18]], "b": [6]})


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_checkpoint_detects_one_different_element(value):
    masks = [np.ones(100_000), np.ones(100_000)]
    masks[0][54_321] = 1 + 1e-15
    y = fg.checkpoint(lambda x: x * masks.pop())(fg.Variable(np.full(100_000, value)))
    with pytest.raises(RuntimeError, match="computed something else"):
        y.backward()


@pytest.mark.parametrize(
    "second_run",
    [
        lambda x, a, b, c: x * a + x * c,
        lambda x, a, b, c: x * a,
        lambda x, a, b, c: x * a + x * b + c,
        lambda x, a, b, c: x * b + x * a,
        lambda x, a, b, c: x * a - x * b,
    ],
    ids=["replaced", "omitted", "added", "swapped", "other op"],
)
def test_checkpoint_detects_other_parameters_with_equal_output(second_run):
    params = [fg.Parameter(0.0) for _ in range(3)]
    runs = [second_run, lambda x, a, b, c: x * a + x * b]
    y = fg.checkpoint(lambda x: runs.pop()(x, *params))(fg.Variable(1.0))
    with pytest.raises(RuntimeError, match="other Parameters"):
        y.backward()


def test_checkpoint_allows_freezing_between_forward_and_backward():
    x, a, b = fg.Variable(1.0), fg.Parameter(2.0), fg.Parameter(3.0, requires_grad=False)
    y = fg.checkpoint(lambda x: x * (a * a) * b * fg.Variable(1.0))(x)
    a.requires_grad, b.requires_grad = False, True
    y.backward()
    assert (x.grad.item(), a.grad, b.grad) == (12, None, None)


def test_checkpoint_of_function_that_calls_transforms():
    def f(x):
        return fg.vjp(F.sin, 1.0)[1](x)[0] * x + fg.jvp(F.sin, (x,), (x,))[1]

    assert_allclose(fg.grad(fg.checkpoint(f))(1.0), 3 * np.cos(1) - np.sin(1))


def test_checkpoint_inside_nested_grad():
    a = fg.Variable(3.0)
    f = fg.checkpoint(lambda x: F.sin(x) * x * a)
    fg.grad(lambda x: f(x) ** 2)(1.0).backward()
    assert_allclose(a.grad.item(), 12 * np.sin(1) * (np.cos(1) + np.sin(1)))


@pytest.mark.parametrize("in_size", [2, None], ids=["built", "lazy"])
def test_checkpoint_repeats_np_random(in_size):
    def run(wrap):
        np.random.seed(1)
        layer = L.Linear(2, in_size=in_size)
        wrap(lambda x: F.dropout(layer(x)) * np.random.rand(2))(np.ones((4, 2))).backward()
        return layer.W.grad.data

    assert_array_equal(run(fg.checkpoint), run(identity))


@pytest.mark.parametrize("op", [op for op in OPS if op.differentiable], ids=str)
def test_checkpoint_of_every_op_gives_the_same_gradients(op):
    checkpointed = replace(op, function=fg.checkpoint(op.function))
    actual, expected = (run_forward_backward(x, op.sample_inputs())[2] for x in (checkpointed, op))
    assert_close(actual, expected, 1e-12)


def test_unused_output_with_an_infinite_derivative_makes_no_nan():
    assert fg.grad(lambda x: fg.checkpoint(lambda x: (x * 3, F.sqrt(x)))(x)[0])(0.0) == 3


def test_checkpoint_differentiates_a_custom_function():
    class Cube(fg.Function):
        def forward(self, x):
            return x**3

        def backward(self, gy):
            return 3 * self.inputs[0] ** 2 * gy

    assert fg.grad(fg.checkpoint(lambda x: Cube()(x) * 2))(2.0) == 24
