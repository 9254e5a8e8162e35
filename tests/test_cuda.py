"""On a GPU, every op and a few whole models must agree with the CPU."""

import copy
import dataclasses
import operator
import threading

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from fastgrad.cuda import as_cupy, as_numpy, get_array_module, gpu_enable
from tests.functions.table import OPS
from tests.functions.test_ops import as_list, assert_close, make_random_weights

needs_gpu = pytest.mark.skipif(not gpu_enable, reason="needs CuPy and a GPU")


@pytest.mark.skipif(gpu_enable, reason="there is a GPU")
def test_to_gpu_without_a_gpu_raises():
    x, layer = fg.Variable([1.0]), L.Linear(2, nobias=True)
    for movable in x, layer:
        with pytest.raises(RuntimeError, match="CuPy"):
            movable.to_gpu()
        movable.to_cpu()
    assert get_array_module(x) is np
    assert type(layer(x).data) is np.ndarray


def compute_derivatives(op, arrays, create_graph):
    """Return the results, their gradients and, with `create_graph`, second derivatives."""
    xs = [fg.Variable(x) for x in arrays]
    ys = as_list(op(*xs))
    actual = [abs(y) for y in ys] if op.function in (F.svd, F.eigh) else ys  # vectors have any sign
    for _ in range((1 + create_graph) * op.differentiable):
        weights = make_random_weights([as_numpy(y) for y in ys])
        for x in xs:
            x.cleargrad()
        sum(F.sum(y * y * w) for y, w in zip(ys, weights, strict=True)).backward(
            False, create_graph
        )
        ys = [x.grad for x in xs if x.grad is not None]
        actual = actual + ys
    return actual


@needs_gpu
@pytest.mark.parametrize("op", OPS, ids=str)
@pytest.mark.parametrize(("dtype", "create_graph", "tolerance"), [("d", 1, 1e-9), ("f", 0, 2e-4)])
def test_op_table(op, dtype, create_graph, tolerance):
    arrays = [x.astype(dtype) for x in op.sample_inputs()]
    expected = compute_derivatives(op, arrays, create_graph)
    if dtype == "f":  # labels, masks and indices may be on either side
        args = [as_cupy(x) if isinstance(x, np.ndarray) else x for x in op.args]
        op = dataclasses.replace(op, args=tuple(args))
    actual = compute_derivatives(op, map(as_cupy, arrays), create_graph)
    assert [x.dtype for x in actual] == [x.dtype for x in expected]
    assert all(get_array_module(x) is not np for x in actual)
    assert_close([as_numpy(x) for x in actual], expected, tolerance)


class SequenceClassifier(fg.Model):
    def __init__(self):
        self.embed, self.norm, self.out = L.EmbedID(5, 8), L.LayerNorm(), L.Linear(3)
        self.lstm, self.gru, self.attend = L.LSTM(8), L.GRU(8), L.MultiHeadAttention(8, 2)

    def forward(self, ids):
        self.lstm.reset_state()
        self.gru.reset_state()
        hs = self.gru.unroll(self.lstm.unroll(self.embed(ids.T)))
        return self.out(self.attend(self.norm(hs.swapaxes(0, 1)), causal=True)[:, -1])


def build_cnn():
    stem = L.Conv2d(4, 3, pad=1, nobias=True), L.BatchNorm(), F.relu, L.MaxPool2d(2)
    return fg.models.Sequential(*stem, L.Dropout(0.2), L.Flatten(), L.Linear(3))


MODELS = [
    (build_cnn, lambda: np.random.randn(24, 2, 6, 6).astype("f")),
    (SequenceClassifier, lambda: np.random.randint(5, size=(24, 7))),
]


def train(model, optimizer, loader):
    losses = []
    for x, t in loader:
        loss = F.softmax_cross_entropy(y := model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        losses += loss.item(), F.accuracy(y, t).item()
    return losses


@needs_gpu
@pytest.mark.parametrize(("build", "sample"), MODELS)
def test_training_follows_the_cpu_through_a_checkpoint_and_back(build, sample, tmp_path):
    data, runs = fg.datasets.ArrayDataset(sample(), np.random.randint(3, size=24)), []
    for gpu in False, True:
        np.random.seed(1)
        model, loader = build(), fg.DataLoader(data, 8, gpu=gpu)
        optimizer = fg.optimizers.MomentumSGD(0.05).setup(model)
        optimizer.add_hook(fg.optimizers.ClipGrad(1))
        if gpu:
            model.to_gpu()
        losses = train(model, optimizer, loader)
        assert all((get_array_module(p) is not np) == gpu for p in model.params())
        fg.save_checkpoint(tmp_path / "run.npz", model, optimizer, loader)
        fg.load_checkpoint(tmp_path / "run.npz", model, optimizer, loader)
        losses += train(model, optimizer, loader)
        model.to_cpu()
        loader.to_cpu()
        runs.append(losses + train(model, optimizer, loader))
    np.testing.assert_allclose(*runs, rtol=1e-3)


@needs_gpu
@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "AdaGrad", "AdaDelta", "RMSprop"])
def test_functional_steps(name):
    def step(params):
        grads = fg.grad(fg.fuse(lambda p: F.sum(F.tanh(p[0] @ p[1]))))(params)
        return [as_numpy(p) for p in getattr(fg.optimizers, name)().apply(params, grads)]

    params = [np.random.randn(3, 4), np.random.randn(4)]
    assert_close(step([as_cupy(p) for p in params]), step(params), 1e-10)


@needs_gpu
def test_gradients_own_their_memory():
    a, b = fg.Variable(as_cupy(np.ones(4))), fg.Variable(as_cupy(np.ones(4)))
    F.exp(a.reshape(2, 2) + b.reshape(2, 2)).backward()
    a.grad.data[...] = 0
    assert as_numpy(b.grad) == pytest.approx([np.exp(2)] * 4)


@needs_gpu
def test_write_to_the_base_of_a_saved_view_raises():
    w = fg.Parameter(as_cupy(np.ones((2, 2))))
    y = F.sin(w.T)
    w.data -= 1
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()


@needs_gpu
def test_tracked_cpu_operand_of_a_gpu_op_raises():
    x = fg.Variable([1.0])
    moved = copy.deepcopy(x)
    moved.to_gpu()
    with pytest.raises(TypeError, match="to_gpu"):
        x * moved


@needs_gpu
def test_write_through_a_cupy_alias_raises_only_inside_the_saved_view():
    array = as_cupy(np.ones((2, 5000)))
    y = F.sin(fg.Variable(array)[0])
    array[1, 7] = 2
    y.backward()
    array[0, 7] = 2
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()


@needs_gpu
@pytest.mark.parametrize("dtype", [fg.c64, fg.c128, fg.f16, fg.s8, fg.u16])
def test_scatter_add_of_dtypes_that_cupy_lacks(dtype):
    values = np.array([1, 2, 4], dtype)
    if values.dtype.kind == "c":
        values *= 1 + 2j
    x = fg.Variable(as_cupy(values))
    actual = x.at[[2, 0, 2]].add(x)
    assert actual.dtype == dtype
    np.testing.assert_array_equal(as_numpy(actual), values[0] * np.array([3, 2, 9]))


@needs_gpu
def test_gpu_variables_as_slice_bounds_and_list_indices():
    x = fg.Variable(as_cupy([1.0, 0.0, 2.0, 3.0]))
    assert operator.index(x.argmax()) == 3
    assert as_numpy(x[x.argmin() : x.argmax()]).tolist() == [0, 2]
    assert as_numpy(x[[x.argmax(), x.argmin()]]).tolist() == [3, 0]


@needs_gpu
def test_cpu_seed_gives_a_gpu_gradient():
    x = fg.Variable(as_cupy([1.0, 2.0]))
    y = x + 1
    y.grad = np.array([3.0, 4.0])
    y.backward()
    assert get_array_module(x.grad) is not np
    assert as_numpy(x.grad).tolist() == [3, 4]


@needs_gpu
def test_clip_grad_spans_both_devices():
    a, b = fg.Parameter(np.zeros(1)), fg.Parameter(as_cupy(np.zeros(1)))
    a.grad, b.grad = np.array([3.0]), as_cupy([4.0])
    optimizer = fg.optimizers.SGD(1.0).setup([a, b])
    optimizer.add_hook(fg.optimizers.ClipGrad(1))
    optimizer.update()
    assert [a.item(), b.item()] == pytest.approx([-0.6, -0.8])


class Scale(fg.Function):
    def __init__(self, factors):
        self.factors = factors

    def forward(self, x):
        return x * self.factors

    def backward(self, gy):
        return gy.data * self.factors


@needs_gpu
@pytest.mark.parametrize("wrap", [lambda f: f, fg.checkpoint], ids=["eager", "checkpoint"])
def test_write_to_a_cupy_attribute_of_a_custom_function_raises(wrap):
    factors = as_cupy([1.0, 2.0])
    y = wrap(lambda x, factors: Scale(factors)(x))(fg.Variable(as_cupy([1.0, 1.0])), factors)
    factors[0] = 0
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()


@needs_gpu
def test_second_derivative_check_preserves_cupy_attributes():
    class CountedSquare(fg.Function):
        def __init__(self, call_count):
            self.call_count = call_count

        def forward(self, x):
            self.call_count += 1
            return x * x

        def backward(self, gy):
            return 2 * self.inputs[0] * gy

    call_count = as_cupy([0.0])
    hessian = fg.hessian(lambda x: F.sum(CountedSquare(call_count)(x)))(as_cupy([3.0]))
    assert (as_numpy(hessian).item(), call_count.item()) == (2, 1)


@needs_gpu
def test_detect_nan_checks_a_cupy_array_from_a_custom_backward():
    y = Scale(as_cupy([np.inf]))(fg.Variable(as_cupy([1.0])))
    y.grad = as_cupy([0.0])
    with fg.detect_nan(), pytest.raises(FloatingPointError, match="gradient of Scale"):
        y.backward()


@needs_gpu
def test_grad_raises_if_it_uses_a_gpu_gradient_from_an_independent_thread():
    param, results = fg.Parameter(as_cupy([2.0])), []
    is_requested, is_done = threading.Event(), threading.Event()

    def compute_gradient():
        is_requested.wait(timeout=30)
        results.append(fg.grad(lambda p: F.sum(p**3))(param))
        is_done.set()

    def compute_loss(p):
        is_requested.set()
        is_done.wait(timeout=30)
        return F.sum(p * results[0])

    threading.Thread(target=compute_gradient).start()
    with pytest.raises(RuntimeError, match="another thread"):
        fg.grad(compute_loss)(param)


@needs_gpu
@pytest.mark.parametrize("convert", [float, as_cupy])
def test_checkpoint_raises_if_a_custom_function_changes_between_runs(convert):
    x, factor = fg.Variable(as_cupy([1.0])), convert(2.0)
    y = fg.checkpoint(lambda x: Scale(factor)(x))(x)
    y.backward()
    assert x.grad.item() == 2
    factor = convert(3.0)
    with pytest.raises(RuntimeError, match="computed something else"):
        y.backward()
