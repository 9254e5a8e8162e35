import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests import naive_windows as naive

X, W = np.ones((2, 4, 5, 5)), np.ones((6, 4, 3, 3))
NAMES = ("batch", "channel", "height", "width")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.conv2d(X[0], W), ValueError, "conv2d: x must be"),
        (lambda: F.conv2d(X[:, :3], W), ValueError, "x has 3 channels but W expects 4"),
        (lambda: F.conv2d(X, W, np.ones(5)), ValueError, r"b must have shape \(6,\)"),
        (lambda: F.conv2d(X, W, stride=0), ValueError, "stride must be from 1"),
        (lambda: F.conv2d(X, W, pad=-1), ValueError, "pad must be from 0"),
        (lambda: F.conv2d(X, W, stride=1.5), TypeError, "stride must be one integer or two"),
        (lambda: F.conv2d(X, W, pad=(1, 1, 1)), ValueError, "pad must be one integer or two"),
        (lambda: F.conv2d(X, W, dilation=3), ValueError, "does not fit"),
        (lambda: F.conv2d(X, W, groups=4), ValueError, "positive divisor of 6"),
        (lambda: F.deconv2d(X, W), ValueError, "x has 4 channels but W expects 6"),
        (lambda: F.deconv2d(X, W[:4], outsize=9), ValueError, r"outsize must be \(7, 7\)"),
        (lambda: F.conv1d(X, W), ValueError, r"conv1d: x must be \(batch, channels, length\)"),
        (lambda: F.pooling(X, 6), ValueError, "pooling: a kernel of size"),
        (lambda: F.pooling(X, 2, pad=2), ValueError, "only padding"),
        (lambda: F.col2im(X, X.shape, 2), ValueError, r"have shape \(32, 16\)"),
    ],
)
def test_invalid_arguments_raise(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("channels", [1, 16])
def test_pooling_tie_sends_gradient_to_first_maximum(channels):
    x = fg.Variable(np.tile(np.float32([[1, 5], [5, 5]]), (1, channels, 1, 1)))
    F.sum(F.pooling(x, 2)).backward()
    assert (x.grad.data == [[0, 1], [0, 0]]).all()


@pytest.mark.parametrize("value", [np.float32(-3), -np.inf, np.int8(-128)])
def test_pooling_ignores_padding(value):
    x = fg.Variable(np.full((1, 17, 2, 2), value))
    y = F.pooling(x, 2, stride=2, pad=1)
    F.sum(y).backward()
    assert (y.data == value).all()
    assert (x.grad.data == 1).all()


def test_pooling_accepts_lists_and_numpy_integers():
    x = np.random.randn(*X.shape)
    y = F.pooling(x, [2, 3], np.int64(2), np.array([1, 0]))
    np.testing.assert_array_equal(y.data, naive.pooling(x, (2, 3), 2, (1, 0)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.conv2d(x, W, np.ones(6)),
        lambda x: F.deconv2d(x, W[:4], stride=2),
        lambda x: F.pooling(x, 2),
        lambda x: F.average_pooling(x, 2),
    ],
)
def test_window_ops_keep_names_on_empty_batch(function):
    x = fg.Variable(X[:0], names=NAMES)
    y = function(x)
    F.sum(y).backward()
    assert (y.shape, y.names) == ((0, *function(X).shape[1:]), NAMES)
    assert (x.grad.shape, x.grad.names) == (x.shape, NAMES)


@pytest.mark.parametrize("dtype", [np.int32, np.float16, np.complex64])
def test_conv2d_on_dtypes_without_kernels(dtype):
    x, w = (np.random.randint(-3, 4, a.shape).astype(dtype) for a in (X, W))
    y = F.conv2d(x, w, pad=1)
    assert y.dtype == dtype
    np.testing.assert_array_equal(y.data, naive.conv2d(x, w, pad=1))


def test_conv2d_promotes_mixed_dtypes_and_casts_gradients_back():
    x, w = fg.Variable(X.astype(np.float32)), fg.Variable(W)
    y = F.conv2d(x, w)
    F.sum(y).backward()
    assert (y.dtype, x.grad.dtype, w.grad.dtype) == (np.float64, np.float32, np.float64)
    assert (w.grad.data == 2 * 3 * 3).all()


def test_conv2d_backward_raises_if_images_were_modified():
    x = X.copy()
    y = F.sum(F.conv2d(x, fg.Variable(W)))
    x[:] = 9
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()
