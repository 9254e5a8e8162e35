import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests.subprocesses import run_script


class Multiples(fg.Function):
    def __init__(self, calls):
        self.calls = calls

    def forward(self, x):
        return x * 1, x * 2, x * 3

    def backward(self, a, b, c):
        self.calls.append(self)
        return a + b * 2 + c * 3


@pytest.mark.parametrize("seed", range(30))
def test_backward_runs_each_node_once_with_dropped_outputs(seed):
    rng, calls = np.random.default_rng(seed), []
    x = fg.Variable(1.0)
    values = [x]
    for _ in range(20):
        a, b = (values[i] for i in rng.integers(len(values), size=2))
        outputs = Multiples(calls)(a + b)
        values += [outputs[i] for i in rng.permutation(3)[: rng.integers(1, 4)]]
    y = sum(values[1:], x)
    y.backward()
    assert len(calls) == len(set(map(id, calls))) == 20
    assert x.grad.data == y.data  # y is linear in x, and x is 1


def test_gradients_match_input_shape_and_dtype_and_own_their_memory():
    a, b = (fg.Variable(np.ones((2, 3))) for _ in range(2))
    c = fg.Variable(np.ones(3, np.float32))
    F.sum(a + b + c).backward()
    np.testing.assert_array_equal(c.grad.data, np.full(3, 2, np.float32), strict=True)
    a.grad.data[...] = 7
    np.testing.assert_array_equal(b.grad.data, np.ones((2, 3)), strict=True)


def test_graph_is_freed_without_gc():
    gc.disable()
    try:
        hidden = F.tanh(fg.Variable(np.ones(3)))
        y, reference = F.sum(hidden * hidden), weakref.ref(hidden)
        del hidden
        assert reference() is not None
        del y
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("kernels", "size"), [(False, 3), (True, 0)])
def test_gradient_of_broadcast_scalar_is_a_writable_array(kernels, size):
    x = fg.Variable(1.0)
    with fg.using_config("kernels", kernels):
        F.sum(x * np.ones(size)).backward()
    x.grad.data[...] += 1
    assert x.grad.item() == size + 1


@pytest.mark.parametrize("retain_grad", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_in_place_accumulation_does_not_modify_shared_gradients(seed, retain_grad):
    """A random linear graph, in which sums and views hand one gradient to several inputs."""
    rng, leaves = np.random.default_rng(seed), [fg.Variable(np.ones((70, 70))) for _ in "ab"]
    nodes, derivatives = list(leaves), list(np.eye(2))
    views = [lambda x: x, lambda x: x[:], lambda x: x.T.T, lambda x: x.reshape(70, 70)]
    for _ in range(10):
        i, j, scale = *rng.integers(len(nodes), size=2), int(rng.integers(1, 3))
        left, right = (views[rng.integers(4)](nodes[k]) for k in (i, j))
        nodes.append(left + (right if scale == 1 else right * scale))
        derivatives.append(derivatives[i] + derivatives[j] * scale)
    weights = rng.integers(1, 9, (70, 70)).astype(float)
    F.sum(sum(nodes) * weights).backward(retain_grad)
    for leaf, derivative in zip(leaves, sum(derivatives), strict=True):
        np.testing.assert_array_equal(leaf.grad.data, derivative * weights)


class DoublesInPlace(fg.Function):
    def forward(self, x):
        return 2 * x

    def backward(self, gy):
        gy.data *= 2
        return gy


@pytest.mark.parametrize("before", [lambda x: x, F.transpose, DoublesInPlace()])
def test_gradient_does_not_alias_an_equal_operand(before):
    x, factor = fg.Variable(np.ones((80, 80))), np.full((80, 80), 3.0)
    y = before(x)
    F.sum(y * factor).backward()
    np.testing.assert_array_equal(x.grad.data, 3 * y.data)
    x.grad.data[...] = 0
    np.testing.assert_array_equal(factor, 3)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(
    ("f", "derivative"),
    [(F.sign, 0), (lambda x: F.sign(x) + 3 * x, 3), (lambda x: 3 * x + F.sign(x), 3)],
)
def test_symbolic_zero_is_materialized_only_without_other_terms(f, derivative, dtype):
    x = fg.Variable(np.arange(1, 7, dtype=dtype).reshape(2, 3))
    F.sum(f(x) * 1.0).backward()
    expected = np.full((2, 3), derivative, np.float32 if dtype is np.float32 else np.float64)
    np.testing.assert_array_equal(x.grad.data, expected, strict=True)
    assert x.grad.data.flags.writeable


class OverwritesArray(fg.Function):
    """The identity, which uses the memory of `target` as scratch."""

    def forward(self, x):
        return x.copy()

    def backward(self, gy):
        self.target[...] = 0
        return gy * 1


@pytest.mark.parametrize("tracked", [False, True])
def test_write_to_an_operand_after_its_node_ran_does_not_change_the_gradient(tracked):
    x, factor, op = fg.Variable(np.ones((80, 80))), np.full((80, 80), 3.0), OverwritesArray()
    op.target = factor
    loss = F.sum(op(x) * fg.Variable(factor, requires_grad=tracked))
    loss.backward()
    np.testing.assert_array_equal(x.grad.data, 3)


def test_custom_rule_that_modifies_its_gradient_does_not_affect_a_sibling():
    a, b = fg.Variable(np.ones(3)), fg.Variable(np.ones(3))
    F.sum((DoublesInPlace()(a) + b) * np.arange(3.0)).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([0, 2, 4], [0, 1, 2])


@pytest.mark.parametrize("op", [F.mul, F.matmul, F.add, lambda a, b: F.stack([a, b])])
def test_input_frozen_during_forward_gets_no_gradient(op):
    a, b = fg.Variable(np.ones((2, 2))), fg.Variable(np.ones((2, 2)), requires_grad=False)
    y = op(a, b)
    b.requires_grad = True
    y.backward()
    assert a.grad is not None and b.grad is None


def test_input_frozen_after_forward_gets_no_gradient():
    a, b = fg.Variable(2.0), fg.Variable(3.0)
    y = a * b
    b.requires_grad = False
    y.backward()
    assert (a.grad.item(), b.grad) == (3, None)


def test_retained_gradient_does_not_seed_a_later_backward():
    weight = fg.Variable(3.0)
    penalty = weight * weight
    (0.1 * penalty + 5 * weight).backward(retain_grad=True)
    weight.cleargrad()
    penalty.backward()
    assert weight.grad.item() == 6


def test_backward_on_a_leaf_adds_to_its_accumulated_gradient():
    x = fg.Variable(3.0)
    (x * 5).backward()
    x.backward()
    assert x.grad.item() == 6


@pytest.mark.parametrize("dtype", [np.float16, fg.bf16])
@pytest.mark.parametrize("consume", [lambda x: x * 1, lambda x: x[:], lambda x: x[[0]]])
def test_half_precision_gradients_accumulate_in_float32(consume, dtype):
    x = fg.Variable([1], dtype=dtype)
    F.stack([consume(x) for _ in range(3072)]).backward()
    np.testing.assert_array_equal(x.grad.data, np.array([3072], dtype), strict=True)


def test_slice_gradients_are_summed_in_batches():
    x = fg.Variable(np.ones(100_000, np.float32))
    loss = sum(F.sum(x[start : start + 90_000] * 2) for start in range(300))
    fg.release_memory()
    tracemalloc.start()
    try:
        loss.backward()
        assert tracemalloc.get_traced_memory()[1] < 20 * x.nbytes
    finally:
        tracemalloc.stop()
    assert x.grad.data[[0, 50_000, -1]].tolist() == [2, 600, 0]


def test_keyboard_interrupt_stops_backward_and_stores_no_gradient():
    script = """
        class Probe(fg.Function):
            reached = False

            def forward(self, x):
                return x

            def backward(self, gy):
                Probe.reached = True
                return gy

        y = Probe()(x := fg.Variable(0.0))
        for _ in range(200_000):
            y = y + x
        print(is_interrupted(y.backward, 0.002), not Probe.reached, x.grad is None)
        print(check_gradient())
        y.backward()
        print(x.grad.item())
    """
    assert run_script(script) == ["True"] * 4 + ["200001.0"]


def test_assigned_seed_is_reused_while_retain_grad_keeps_it():
    x = fg.Variable([1.0, 1.0])
    y = x * 2
    y.grad = np.array([1.0, 5.0])
    for _ in range(2):
        y.backward(retain_grad=True)
    assert x.grad.tolist() == [4, 20]


@pytest.mark.parametrize("dtype", [np.float16, fg.bf16])
def test_half_precision_grad_accumulates_in_float32_across_passes(dtype):
    x = fg.Variable([1, 1], dtype=dtype)
    for _ in range(2560):
        (x * 1).backward()
    np.testing.assert_array_equal(x.grad.data, np.array([2560, 2560], dtype), strict=True)
    x.grad.data[0] = 0
    (x * 64).backward()
    assert x.grad.tolist() == [64, 2624]
