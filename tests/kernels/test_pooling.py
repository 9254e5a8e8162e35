"""Every path through the pooling kernels, against the reference implementation in float64."""

from functools import partial

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests import naive_windows as naive

from .checks import assert_matches_reference, measure_peak_bytes, run_forward_backward

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])

# The kernel size, the stride and the pad.
TILING_WINDOWS = [(2, 2, 0), (3, 3, 1), ((2, 4), (2, 4), (1, 3))]
OTHER_WINDOWS = [(3, 2, 1), ((2, 3), 1, (1, 2)), (2, 3, 0), (17, 5, 6)]


def sample_with_ties_and_nan(shape):
    return np.random.choice([-np.inf, -2, -1, 0, 0, 3] * 5 + [np.nan], shape)


@both_dtypes
@pytest.mark.parametrize("channels", [1, 6, 16, 37, 2100])
@pytest.mark.parametrize("window", TILING_WINDOWS + OTHER_WINDOWS, ids=str)
def test_max_pooling_with_ties_and_nan(window, channels, dtype):
    x = sample_with_ties_and_nan((2, channels, 7, 9))
    assert_matches_reference(lambda x: F.pooling(x, *window), [x.astype(dtype)], 0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize(
    "window", [(3, 2, 1), (16, 3, 2), (17, 1, 16), (17, 17, 0), ((2, 35), (1, 4), 1)], ids=str
)
def test_max_pooling_gradient_goes_to_first_argmax(window, channels, dtype):
    x = np.random.randint(-300, 300, (2, channels, 20, 37)).astype(dtype)
    x[0, 0, 9, [18, 20]] = np.nan
    patches = naive.extract_windows(x, *window, fill=-np.inf)
    pixel_indices = naive.extract_windows(np.arange(x.size).reshape(x.shape), *window)
    flat_shape = (*patches.shape[:4], -1)
    argmax = patches.reshape(flat_shape).argmax(4, keepdims=True)
    selected = np.take_along_axis(pixel_indices.reshape(flat_shape), argmax, 4)[..., 0]
    y, gx = run_forward_backward(lambda x: F.pooling(x, *window), [x], np.ones(()))
    np.testing.assert_array_equal(y, x.ravel()[selected], strict=True)
    np.testing.assert_array_equal(gx.ravel(), np.bincount(selected.ravel(), minlength=x.size))


def test_max_pooling_with_more_taps_than_float32_can_index():
    x = np.float32([[[[1, 2], [4, 3]]]])
    size = 10**9  # the first window ends with pixel (0, 0), and the second starts after it
    y, gx = run_forward_backward(lambda x: F.pooling(x, size, size, size - 1), [x], np.ones(()))
    np.testing.assert_array_equal(y, x)
    np.testing.assert_array_equal(gx, np.ones_like(x))


@both_dtypes
@pytest.mark.parametrize("channels", [3, 9, 16, 37, 64, 101])
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 1, 1), ((2, 3), 3, (1, 2))], ids=str)
def test_average_pooling(window, channels, dtype):
    x = np.random.randn(2, channels, 7, 9).astype(dtype)
    assert_matches_reference(lambda x: F.average_pooling(x, *window), [x], 8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("window", [(2, 1, 3), (6, 2, 7), ((7, 9), 1, 0)], ids=str)
def test_reference_average_pooling_matches_definition(window):
    x = np.random.randn(2, 3, 7, 9) + 1j
    np.testing.assert_allclose(
        F.average_pooling(x, *window).data, naive.average_pooling(x, *window), atol=1e-14
    )


def test_max_pooling_of_long_rows_on_threads(set_num_threads):
    set_num_threads(3)
    assert_matches_reference(lambda x: F.pooling(x, 3, 2, 1), [np.random.randn(3, 24, 20, 400)], 0)


@both_dtypes
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), ((2, 3), 1, (1, 2)), (17, 5, 6)], ids=str)
def test_max_pooling_second_derivative(window, dtype):
    gradient = fg.grad(lambda x: F.sum(F.pooling(x, *window) ** 2))
    assert_matches_reference(gradient, [np.random.randint(-9, 9, (2, 21, 7, 9)).astype(dtype)], 0)


@pytest.mark.parametrize("value", [0.1, 1e38])
def test_wide_average_pooling_neither_drifts_nor_overflows(value):
    x = np.full((1, 1, 1, 16000), value, np.float32)
    assert F.average_pooling(x, (1, 16000)).item() == pytest.approx(value, 1e-5)


@pytest.mark.parametrize("function", [F.pooling, F.average_pooling])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("kernel_size", [17, 64, 128])
def test_pooling_memory_does_not_grow_with_kernel_size(function, dtype, kernel_size):
    x = np.ones((1, 4, 128, 128), dtype)
    small_peak, large_peak = (
        measure_peak_bytes(partial(function, kernel_size=size), [x]) for size in (2, kernel_size)
    )
    assert large_peak < 2 * small_peak
