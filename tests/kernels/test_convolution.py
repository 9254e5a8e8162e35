"""Every path through the convolution kernels, against the reference implementation in float64."""

from functools import partial

import numpy as np
import pytest

import fastgrad.functions as F

from .checks import (
    assert_independent_of_thread_count,
    assert_matches_reference,
    measure_peak_bytes,
)

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])

# The shapes of x and W, the stride, the pad, the dilation and the groups.
DIRECT = {
    "one channel": ((5, 1, 28, 28), (16, 1, 3, 3), 1, 1, 1, 1),
    "stem": ((2, 3, 33, 31), (64, 3, 7, 7), 2, 3, 1, 1),
    "few channels": ((3, 6, 14, 13), (16, 6, 5, 5), 1, 2, 1, 1),
    "few dilated channels": ((3, 7, 14, 13), (9, 7, 3, 2), 1, 2, 2, 1),
    "strided": ((2, 128, 9, 8), (72, 128, 3, 3), 2, 1, 1, 1),
    "pointwise": ((2, 70, 9, 8), (150, 70, 1, 1), 1, 0, 1, 1),
    "shortcut": ((2, 32, 8, 8), (48, 32, 1, 1), 2, 0, 1, 1),
    "dilated": ((2, 16, 12, 11), (16, 16, 3, 3), 2, 2, 2, 1),
    "grouped": ((3, 40, 30, 30), (36, 10, 3, 3), 1, 1, 1, 4),
    "depthwise": ((3, 40, 30, 30), (40, 1, 3, 3), 1, 1, 1, 40),
    "wide depthwise": ((2, 128, 13, 12), (128, 1, 9, 9), 2, 4, 1, 128),
    "odd wide depthwise": ((2, 37, 13, 12), (37, 1, 9, 9), 2, 4, 1, 37),
    "one window": ((3, 20, 5, 6), (7, 20, 5, 5), (1, 2), 0, 1, 1),
}
WINOGRAD = {
    "one vector": ((3, 16, 14, 14), (16, 16, 3, 3), 1, 1, 1, 1),
    "shared filters": ((7, 80, 13, 15), (96, 80, 3, 3), 1, 1, 1, 1),
    "few tiles": ((5, 112, 4, 4), (144, 112, 3, 3), 1, 1, 1, 1),
    "many filters": ((6, 352, 11, 12), (336, 352, 3, 3), 1, 1, 1, 1),
    "no pad": ((2, 32, 18, 21), (16, 32, 3, 3), 1, 0, 1, 1),
    "odd channels": ((4, 45, 14, 13), (59, 45, 3, 3), 1, 1, 1, 1),
    "odd outputs": ((4, 32, 16, 16), (27, 32, 3, 3), 1, 1, 1, 1),
    "short last blocks": ((4, 65, 14, 13), (67, 65, 3, 3), 1, 1, 1, 1),
    "short last block of few tiles": ((5, 97, 4, 4), (131, 97, 3, 3), 1, 1, 1, 1),
    "less than the widest vector": ((4, 13, 16, 16), (41, 13, 3, 3), 1, 1, 1, 1),
    "less than a narrow vector": ((4, 7, 16, 16), (190, 7, 3, 3), 1, 1, 1, 1),
    "large pad": ((2, 16, 9, 10), (48, 16, 3, 3), 1, (2, 5), 1, 1),
}
CASES = DIRECT | WINOGRAD


def make_convolution(case, dtype):
    x_shape, W_shape, stride, pad, dilation, groups = case
    arrays = [np.random.randn(*shape).astype(dtype) for shape in (x_shape, W_shape, W_shape[:1])]
    return partial(F.conv2d, stride=stride, pad=pad, dilation=dilation, groups=groups), arrays


@both_dtypes
@pytest.mark.parametrize("name", CASES)
def test_conv2d_matches_reference(name, dtype):
    assert_matches_reference(
        *make_convolution(CASES[name], dtype), 5e-6 if dtype is np.float32 else 1e-13
    )


@pytest.mark.parametrize("name", CASES)
def test_deconv2d_matches_reference(name):
    function, (x, W, _) = make_convolution(CASES[name], np.float32)
    transposed = partial(F.deconv2d, outsize=x.shape[2:], **function.keywords)
    assert_matches_reference(transposed, [function(x, W).data, W, x[0, :, 0, 0]], 5e-6)


@pytest.mark.parametrize("name", CASES)
def test_conv2d_does_not_depend_on_thread_count(name, set_num_threads):
    function, arrays = make_convolution(CASES[name], np.float32)
    assert_independent_of_thread_count(set_num_threads, function, arrays)


def test_conv2d_and_deconv2d_on_random_geometries():
    rng = np.random.default_rng(0)
    for _ in range(150):
        kernel, stride, dilation = rng.integers(1, [[5], [5], [4]], (3, 2))
        pad, groups = rng.integers(0, 5, 2), rng.choice([1, 1, 2, 19])
        inputs, outputs = rng.choice([1, 1, 3, 6], 2)
        size = np.maximum(dilation * (kernel - 1) + 1 - 2 * pad, 1) + rng.integers(0, 7, 2)
        shapes = (2, groups * inputs, *size), (groups * outputs, inputs, *kernel)
        function, (x, W, b) = make_convolution((*shapes, stride, pad, dilation, groups), np.float64)
        assert_matches_reference(function, [x, W, b], 1e-13)
        transposed = partial(F.deconv2d, outsize=size, **function.keywords)
        assert_matches_reference(transposed, [function(x, W).data, W, x[0, :, 0, 0]], 1e-13)


def test_conv2d_does_not_allocate_huge_pad():
    y = F.conv2d(np.full((1, 1, 1, 1), 2.0), np.full((1, 1, 1, 1), 3.0), None, 10**9, 10**9)
    np.testing.assert_array_equal(y.data[0, 0], [[0, 0, 0], [0, 6, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    "case",
    [
        ((2, 4, 40, 40), (6, 2, 21, 21), 1, 10, 1, 2),  # blocks of kernel rows
        ((1, 2, 3, 3000), (2, 2, 2, 300), (1, 2), (1, 50), 2, 1),  # blocks within a row
    ],
)
def test_reference_convolution_in_blocks_of_taps(case):
    assert_matches_reference(*make_convolution(case, np.float64), 1e-13)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
@pytest.mark.parametrize(
    "shapes",
    [((1, 4, 96, 96), (4, 4, 31, 31)), ((256, 64, 3, 3), (64, 64, 3, 3))],
    ids=["large_kernel", "large_batch"],
)
def test_conv2d_memory_is_proportional_to_operands(shapes, dtype):
    arrays = [np.full(shape, 0.01, dtype) for shape in shapes]
    peak_bytes = measure_peak_bytes(lambda x, W: F.real(F.conv2d(x, W)), arrays)
    assert peak_bytes < 32 << 20  # unfolding all taps, or one gradient per image, takes more
