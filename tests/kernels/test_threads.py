"""Every family of kernels gives the same bits on any number of threads.

The sizes are odd, and far above those at which the pool starts to divide a job.
"""

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from fastgrad import transforms

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
MATRIX, IMAGES, HEADS = (509, 263), (5, 6, 47, 45), (2, 3, 131, 24)
IDS = np.random.default_rng(0).integers(MATRIX[1], size=MATRIX[0])


def batch_norm(x, gamma, beta):
    running = np.zeros_like(gamma.data), np.ones_like(gamma.data)
    return F.batch_norm(x, gamma, beta, *running) * running[1].sum() + running[0].sum()


def make_unroll_function(layer_class):
    def run(xs):
        layer = layer_class(48, dtype=xs.dtype)
        return layer.unroll(xs), *layer.params()

    return run


CASES = {
    "maps": (lambda a, b: F.tanh(a * b) + F.gelu(a) / F.exp(b), MATRIX, MATRIX),
    "strided maps": (lambda a, b: F.sin(a.T)[::-1] * b, MATRIX, MATRIX[:1]),
    "broadcasting": (lambda a, b, c: a * b + c, (509, 1), (263,), ()),
    "fused sum": (fg.fuse(lambda a, b: F.sum(F.tanh(a * b) + a)), MATRIX, MATRIX[1:]),
    "fused mean": (fg.fuse(lambda a, b: F.mean(F.sin(a) * b, 0)), MATRIX, MATRIX),
    **{
        f"{f.__name__} over {axis}": (lambda x, f=f, axis=axis: f(x, axis), MATRIX)
        for f in (F.sum, F.max, F.var, F.logsumexp, F.cumsum)
        for axis in (None, 0, 1)
    },
    "sum over outer axes": (lambda x: F.sum(x, (0, 2)), IMAGES),
    "sum of a narrow matrix": (lambda x: F.sum(x, 0), (70_001, 3)),
    "cumsum of a wide matrix": (lambda x: F.cumsum(x, 0), (33, 9001)),
    "prod": (lambda x: F.prod(1 + x / 100, 0), MATRIX),
    "prod of rows": (lambda x: F.prod(1 + x / 100, 1), MATRIX),
    "cumprod": (lambda x: F.cumprod(1 + x / 100, 1), MATRIX),
    "top_k": (lambda x: F.top_k(x, 7)[0], MATRIX),
    "sort": (F.sort, MATRIX),
    "copies": (lambda x: F.pad(x.transpose(0, 2, 3, 1).reshape(235, -1), 2), IMAGES),
    "joins": (lambda a, b: F.concatenate([a, b, a], 1), MATRIX, (509, 7)),
    "embedding": (lambda W: F.embed_id(IDS, W), MATRIX),
    "scatter": (lambda x, v: F.add_at(x, IDS, v), MATRIX, MATRIX),
    "take": (lambda x: F.take(x, IDS, 1), MATRIX),
    "linear": (F.linear, MATRIX, (263, 131), (131,)),
    "deep product": (F.matmul, (19, 9001), (9001, 21)),
    "matrix times vector": (F.matmul, MATRIX, MATRIX[1:]),
    "stacked products": (F.matmul, HEADS, (3, 24, 67)),
    "softmax": (F.softmax, MATRIX),
    "log_softmax of columns": (lambda x: F.log_softmax(x, 0), MATRIX),
    "cross-entropy": (lambda x: F.softmax_cross_entropy(x, IDS), MATRIX),
    "squared error": (F.mean_squared_error, MATRIX, MATRIX),
    "sigmoid loss": (lambda x, t: F.sigmoid_cross_entropy(x, F.sigmoid(t)), MATRIX, MATRIX),
    "dropout": (F.dropout, MATRIX),
    "layer_norm": (F.layer_norm, MATRIX, MATRIX[1:], MATRIX[1:]),
    "rms_norm": (F.rms_norm, MATRIX, MATRIX[1:]),
    "batch_norm of rows": (batch_norm, MATRIX, MATRIX[1:], MATRIX[1:]),
    "batch_norm of images": (batch_norm, IMAGES, (6,), (6,)),
    "conv1d": (F.conv1d, (5, 6, 1001), (9, 6, 5)),
    "conv2d": (lambda *xs: F.conv2d(*xs, stride=2, pad=2), IMAGES, (11, 6, 5, 5), (11,)),
    "conv2d of one channel": (F.conv2d, (33, 1, 29, 29), (8, 1, 3, 3)),
    "depthwise": (lambda x, W: F.conv2d(x, W, groups=6), IMAGES, (6, 1, 3, 3)),
    "winograd": (lambda *xs: F.conv2d(*xs, pad=1), (5, 32, 23, 21), (48, 32, 3, 3), (48,)),
    "deconv2d": (lambda x, W: F.deconv2d(x, W, stride=2), IMAGES, (6, 3, 4, 4)),
    "im2col": (lambda x: F.im2col(x, 3), IMAGES),
    "max pooling": (lambda x: F.pooling(x, 3, 2, 1), IMAGES),
    "average pooling": (lambda x: F.average_pooling(x, 3, 2, 1), IMAGES),
    "attention": (F.attention, HEADS, HEADS, HEADS),
    "one causal head": (lambda *xs: F.attention(*xs, causal=True), *[(1, 1, 517, 24)] * 3),
    **{
        layer_class.__name__: (make_unroll_function(layer_class), (9, 67, 31))
        for layer_class in (L.RNN, L.LSTM, L.GRU)
    },
}


def assert_same_bits(compute, set_num_threads):
    results = []
    for count in (1, 2, 7):
        set_num_threads(count)
        np.random.seed(0)
        results.append(compute())
    for first, *others in zip(*results, strict=True):
        assert np.isfinite(first).all() and first.any()
        assert [x.tobytes() == first.tobytes() for x in others] == [True, True]


@both_dtypes
@pytest.mark.parametrize("case", CASES)
def test_op_results_are_independent_of_thread_count(case, dtype, set_num_threads):
    function, *shapes = CASES[case]
    arrays = [np.random.standard_normal(shape).astype(dtype) for shape in shapes]

    def compute():
        xs = [fg.Variable(x) for x in arrays]
        result = function(*xs)
        y, *params = result if isinstance(result, tuple) else [result]
        y.grad = np.random.uniform(-1, 1, y.shape)
        y.backward()
        return [y.data, *(x.grad.data for x in xs + params)]

    assert_same_bits(compute, set_num_threads)


@both_dtypes
@pytest.mark.parametrize(
    "optimizer_name", ["SGD", "MomentumSGD", "AdaGrad", "AdaDelta", "RMSprop", "Adam", "AdamW"]
)
def test_optimizer_update_is_independent_of_thread_count(optimizer_name, dtype, set_num_threads):
    start, *gradients = np.random.randn(3, *MATRIX).astype(dtype)

    def compute():
        model = fg.Layer()
        model.W = fg.Parameter(start.copy())
        optimizer = getattr(fg.optimizers, optimizer_name)().setup(model)
        optimizer.add_hook(fg.optimizers.ClipGrad(100))
        for gradient in gradients:
            model.W.grad = gradient.copy()
            optimizer.update()
        return [model.W.data]

    assert_same_bits(compute, set_num_threads)


def test_update_of_zero_stride_parameter_is_independent_of_thread_count(set_num_threads):
    def compute():
        param = fg.Parameter(np.lib.stride_tricks.as_strided(np.zeros(1), (2_000_000,), (0,)))
        param.grad = np.arange(2e6)
        fg.optimizers.SGD(1.0).setup(param).update()
        return [param.data[:1]]

    assert_same_bits(compute, set_num_threads)


def test_gather_scaled_pixels_is_independent_of_thread_count(set_num_threads):
    images = np.random.randint(256, size=(509, 1, 28, 28), dtype=np.uint8)
    steps = [transforms.ToFloat(), transforms.Normalize(33, 79)]
    assert_same_bits(
        lambda: [transforms.arrays.gather_scaled_pixels(images, IDS, steps)], set_num_threads
    )


@pytest.mark.parametrize("count", [0, -1, 257])
def test_set_num_threads_rejects_invalid_count(count, set_num_threads):
    set_num_threads(np.int64(3))
    with pytest.raises(ValueError, match=f"set_num_threads.* not {count}"):
        set_num_threads(count)
    assert fg.get_num_threads() == 3
