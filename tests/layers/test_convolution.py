import numpy as np
import pytest

import fastgrad.functions as F
import fastgrad.layers as L
from tests import naive_windows as naive
from tests.dezero_peer import import_dezero


@pytest.mark.parametrize("name", ["Conv2d", "Deconv2d"])
def test_convolution_layer_matches_dezero_for_same_seed(name):
    dezero = import_dezero()
    x = np.random.randn(2, 3, 6, 7)
    results = []
    for layers, functions in [(L, F), (dezero.layers, dezero.functions)]:
        np.random.seed(1)
        layer = getattr(layers, name)(5, (3, 2), 2, 1, False, np.float64)
        y = layer(x)
        functions.sum(y * y).backward()
        results.append([v.data for v in (layer.W, y, layer.W.grad, layer.b.grad)])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("layer", "reference", "x", "W"),
    [
        (L.Conv2d, naive.conv2d, (2, 4, 7, 7), (6, 2, 3, 3)),
        (L.Deconv2d, naive.deconv2d, (2, 4, 7, 7), (4, 3, 3, 3)),
        (L.Conv1d, naive.conv1d, (2, 4, 7), (6, 2, 3)),
    ],
)
def test_convolution_layer_forwards_every_argument(layer, reference, x, W):
    layer = layer(6, 3, 2, 1, nobias=True, in_channels=4, dilation=2, groups=2)
    assert (layer.W.shape, layer.W.dtype, layer.b) == (W, np.float32, None)
    x = np.random.randn(*x)
    expected = reference(x, layer.W.data, None, 2, 1, dilation=2, groups=2)
    np.testing.assert_allclose(layer(x).data, expected, atol=1e-12)


def test_max_pool_windows_do_not_overlap_by_default():
    x = np.random.randn(2, 3, 6, 7)
    np.testing.assert_array_equal(L.MaxPool2d(3)(x).data, naive.pooling(x, 3, 3))


def test_conv2d_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="out_channels must be a multiple of groups"):
        L.Conv2d(5, 3, groups=2)
    with pytest.raises(ValueError, match="kernel_size must be a positive integer"):
        L.Conv2d(4, 0)
    with pytest.raises(ValueError, match="x must have 4 axes"):
        L.Conv2d(4, 3)(np.ones((3, 8, 8)))


@pytest.mark.parametrize(
    ("layer_class", "spatial_shape"),
    [(L.Conv2d, (32, 32)), (L.Deconv2d, (4, 4)), (L.Conv1d, (32,))],
)
@pytest.mark.parametrize("arguments", [(3, 16, 3), (1, 20, 5), (3, 64, 7), (3, 8, 3, 1)])
def test_convolution_layer_rejects_pytorch_argument_order(layer_class, spatial_shape, arguments):
    in_channels, out_channels, kernel_size, *_ = arguments
    layer = layer_class(*arguments)
    with pytest.raises(ValueError, match=rf"PyTorch's order.*\({out_channels}, {kernel_size}\)"):
        layer(np.ones((1, in_channels, *spatial_shape), np.float32))


@pytest.mark.parametrize("arguments", [(1, 6, 5), (1, 10, 5), (8, 32, 1)])
def test_conv2d_rejects_pytorch_argument_order_with_few_channels_or_unit_kernel(arguments):
    with pytest.raises(ValueError, match="PyTorch's order"):
        L.Conv2d(*arguments)(np.ones((1, arguments[0], 32, 32), np.float32))


@pytest.mark.parametrize(("size", "stride"), [(8, 1), (64, 1), (10, 5), (80, 4)])
def test_conv1d_accepts_long_kernels_with_equal_channel_counts(size, stride):
    assert L.Conv1d(2, size, stride)(np.ones((1, 2, size))).shape == (1, 2, 1)


@pytest.mark.parametrize(("size", "stride"), [(6, 3), (16, 4), (64, 32)])
def test_deconv2d_accepts_upsampling_kernels_with_equal_channel_counts(size, stride):
    assert L.Deconv2d(2, size, stride)(np.ones((1, 2, 1, 1))).shape == (1, 2, size, size)


def test_conv2d_rejects_pytorch_padding_as_nobias():
    with pytest.raises(TypeError, match=r"nobias.*PyTorch"):
        L.Conv2d(3, 64, 7, 2, 3)


@pytest.mark.parametrize(
    ("size", "stride"), [(3, 1), (4, 1), (4, 2), (8, 1), (9, 1), (8, 4), (16, 16)]
)
def test_conv2d_accepts_common_kernels_with_equal_channel_counts(size, stride):
    length = (16 - size) // stride + 1
    assert L.Conv2d(3, size, stride)(np.ones((1, 3, 16, 16))).shape == (1, 3, length, length)


def test_conv2d_accepts_any_kernel_with_keyword_stride():
    assert L.Conv2d(3, 16, stride=3)(np.ones((1, 3, 19, 19))).shape == (1, 3, 2, 2)
