"""Random graphs over random shapes, dtypes and strides, against NumPy and finite differences."""

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests.layouts import LAYOUTS


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


class NumPyNamespace:
    softmax = staticmethod(softmax)

    def __getattr__(self, name):
        return getattr(np, name)

    def sigmoid(self, x):
        return 1 / (1 + np.exp(-x))

    def logsumexp(self, x, axis, keepdims):
        return np.logaddexp.reduce(x, axis, keepdims=keepdims)

    def rms_norm(self, x, eps):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)

    def layer_norm(self, x, eps):
        return self.rms_norm(x - x.mean(-1, keepdims=True), eps)


def mix_by_matmul(m, a, b, axis):
    rows, others = (m.swapaxes(x, axis, -1).reshape(-1, a.shape[axis]) for x in (a, b))
    mixed = rows @ m.tanh(rows.T @ others / len(rows)) / a.shape[axis]
    return m.swapaxes(mixed.reshape(m.swapaxes(a, axis, -1).shape), axis, -1)


def take_alternating(m, a, b, axis):
    return m.moveaxis(m.moveaxis(m.concatenate([a, b], axis), axis, 0)[::-2], 0, axis)


# Each step takes a namespace (F or NumPyNamespace), two values of one shape, and an axis. It is
# smooth, keeps values near 1, and returns a value that broadcasts to that shape.
STEPS = [
    lambda m, a, b, axis: (a + b) * 0.5,
    lambda m, a, b, axis: m.tanh(a * b),
    lambda m, a, b, axis: m.sin(a) - b / 4,
    lambda m, a, b, axis: m.sigmoid(a) * b,
    lambda m, a, b, axis: a / (b**2 + 1),
    lambda m, a, b, axis: m.log(1 + a * a) - m.exp(-b * b),
    lambda m, a, b, axis: m.where(np.arange(a.shape[-1]) % 3 == 0, a, b),
    lambda m, a, b, axis: m.mean(a * m.cos(b), axis, keepdims=True),
    lambda m, a, b, axis: a - m.sum(b) / b.size,
    lambda m, a, b, axis: m.sqrt(m.var(a, axis, keepdims=True) + 1),
    lambda m, a, b, axis: m.cos(m.logsumexp(a, axis, keepdims=True)),
    lambda m, a, b, axis: m.cumsum(a, axis) / a.shape[axis],
    lambda m, a, b, axis: m.softmax(a, axis) + m.sin(b),
    lambda m, a, b, axis: m.layer_norm(a, eps=0.5),
    lambda m, a, b, axis: m.rms_norm(a, eps=0.5),
    lambda m, a, b, axis: m.flip(a, axis),
    lambda m, a, b, axis: m.roll(a, 2, axis),
    lambda m, a, b, axis: a.T.reshape(a.shape),
    lambda m, a, b, axis: m.take(a, np.arange(a.shape[axis]) // 2, axis),
    lambda m, a, b, axis: m.mean(m.stack([a, b, a], axis), axis),
    mix_by_matmul,
    take_alternating,
]


class RandomGraph:
    """Random inputs, and a random program in which a value can have any number of consumers."""

    def __init__(self, seed, dtypes=(np.float64,), large=False):
        rng = self.rng = np.random.default_rng(seed)
        lengths = rng.choice([1, 2, 3, 5, 8, 17, 33], rng.integers(1, 4)).tolist()
        if large:  # enough for threads, the buffer cache and `fuse`
            lengths = [*rng.choice([2, 3, 8, 17], 2).tolist(), 37]
            lengths.insert(rng.integers(4), 1 + 2**16 // int(np.prod(lengths)))
        self.shape = tuple(lengths)
        shapes = [self.shape] + [
            [n if rng.random() < 0.7 else 1 for n in lengths[rng.integers(len(lengths) + 1) :]]
            for _ in range(2)
        ]
        layouts = [*LAYOUTS, np.copy]
        self.arrays = [
            rng.choice(layouts)(np.asarray(rng.uniform(-1, 1, shape), rng.choice(dtypes)))
            for shape in shapes
        ]
        self.steps = [
            (rng.choice(STEPS), *rng.integers(n, size=2), rng.integers(-len(lengths), len(lengths)))
            for n in range(3, rng.integers(6, 16))
        ]
        self.weights = rng.uniform(-1, 1, self.shape).astype(np.float32)

    def __call__(self, *inputs, m=F):
        def broadcast(x):
            return x if x.shape == self.shape else m.broadcast_to(x, self.shape)

        values = list(inputs)
        for step, i, j, axis in self.steps:
            values.append(step(m, broadcast(values[i]), broadcast(values[j]), int(axis)))
        # The last term gives every input a gradient.
        return (values[-1] * values[-2] + values[-3] + m.sin(sum(inputs))) * self.weights

    def run_forward_backward(self, wrap=lambda f: f, create_graph=False):
        xs = [fg.Variable(x) for x in self.arrays]
        y = wrap(self)(*xs)
        y.backward(create_graph=create_graph)
        return [y.data, *(x.grad.data for x in xs)]

    def sample_directions(self):
        return [self.rng.standard_normal(x.shape) for x in self.arrays]

    def estimate_derivative(self, function, directions):
        """Return the directional derivative, by fourth-order central differences."""

        def evaluate(step):
            pairs = zip(self.arrays, directions, strict=True)
            return function(*[np.asarray(x + step * v) for x, v in pairs])

        h = 1e-4
        return (8 * (evaluate(h) - evaluate(-h)) - (evaluate(2 * h) - evaluate(-2 * h))) / (12 * h)


def assert_all_close(actual, expected):
    has_float32 = any(x.dtype == np.float32 for x in expected)
    tolerance, size = 2e-5 if has_float32 else 1e-12, expected[0].size
    for actual_array, expected_array in zip(actual, expected, strict=True):
        # A broadcast input's gradient is a sum of terms of either sign.
        scale = max(np.abs(expected_array).max(), np.sqrt(size / expected_array.size))
        np.testing.assert_allclose(actual_array, expected_array, 0, tolerance * scale, strict=True)


def compute_inner_product(arrays, directions):
    return sum((x * v).sum() for x, v in zip(arrays, directions, strict=True))


for_each_dtype_mix = pytest.mark.parametrize("dtypes", ["f", "d", "fd"])


@for_each_dtype_mix
@pytest.mark.parametrize("seed", range(60))
def test_kernels_match_reference_and_preserve_inputs(seed, dtypes):
    graph = RandomGraph(seed, list(dtypes))
    before = [x.tobytes() for x in graph.arrays]
    actual = graph.run_forward_backward()
    with fg.using_config("kernels", False):
        assert_all_close(actual, graph.run_forward_backward())
    assert_all_close(actual, graph.run_forward_backward(create_graph=True))
    assert [x.tobytes() for x in graph.arrays] == before
    for x, gradient in zip(graph.arrays, actual[1:], strict=True):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype.newbyteorder("="))
        others = [other for other in graph.arrays + actual if other is not gradient]
        assert not any(np.shares_memory(gradient, other) for other in others)


@for_each_dtype_mix
@pytest.mark.parametrize("seed", range(100, 110))
def test_threaded_and_fused_graphs_match_reference(seed, dtypes, set_num_threads):
    set_num_threads(3)
    graph = RandomGraph(seed, list(dtypes), large=True)
    with fg.using_config("kernels", False):
        expected = graph.run_forward_backward()
    assert_all_close(graph.run_forward_backward(), expected)
    assert_all_close(graph.run_forward_backward(fg.fuse), expected)


@pytest.mark.parametrize("seed", range(200, 300))
def test_values_match_numpy_and_gradients_match_finite_differences(seed):
    graph = RandomGraph(seed)
    y, *gradients = graph.run_forward_backward()
    assert_all_close([y], [graph(*graph.arrays, m=NumPyNamespace())])
    for _ in range(2):
        directions = graph.sample_directions()
        expected = graph.estimate_derivative(
            lambda *xs: graph(*xs, m=NumPyNamespace()).sum(), directions
        )
        assert compute_inner_product(gradients, directions) == pytest.approx(
            expected, rel=1e-7, abs=1e-7
        )


@pytest.mark.parametrize("seed", range(300, 360))
def test_hvp_matches_finite_differences(seed):
    def loss(xs):
        return F.sum(graph(*xs))

    graph = RandomGraph(seed)
    u, v = graph.sample_directions(), graph.sample_directions()
    expected = graph.estimate_derivative(
        lambda *xs: compute_inner_product(fg.grad(loss)(list(xs)), u), v
    )
    assert compute_inner_product(fg.hvp(loss, graph.arrays, v), u) == pytest.approx(
        expected, rel=1e-7, abs=1e-7
    )
