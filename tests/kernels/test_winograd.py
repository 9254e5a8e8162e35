"""The accuracy of float32 3x3 convolutions on data of wide dynamic range."""

from functools import partial

import numpy as np
import pytest

import fastgrad.functions as F

from .checks import assert_independent_of_thread_count, run_forward_backward, run_reference

convolve = partial(F.conv2d, pad=1)

# The batch size, the input and output channels, and the image size.
shapes = pytest.mark.parametrize(
    "shape", [(2, 16, 16, 18), (4, 70, 67, 14), (2, 13, 41, 16)], ids=str
)


def sample_operands(batch_size, inputs, outputs, size):
    """Return x, W and the gradient of the result."""
    x, gy = (np.random.randn(batch_size, channels, size, size) for channels in (inputs, outputs))
    return [array.astype(np.float32) for array in (x, np.random.randn(outputs, inputs, 3, 3), gy)]


def fill_region(x, W, gy, value):
    x[..., :7] = value


def fill_region_with_masked_loss(x, W, gy, value):
    x[..., :7], gy[..., :8] = value, 0


def fill_last_row(x, W, gy, value):
    x[:, :, -1] = value


def fill_one_channel_with_masked_loss(x, W, gy, value):
    x[:, 3, :, :7], gy[..., :8] = value, 0


def fill_one_element(x, W, gy, value):
    x[1, 3, 9, 10], gy[1, 5, 9, 9] = value, 0


def fill_next_to_zeros(x, W, gy, value):
    x[..., :7], x[..., 7:] = value, 0


def fill_gradient_next_to_zeros(x, W, gy, value):
    gy[1, 3, 9, 10], x[1, :, 8:11, 9:12] = value, 0


def fill_one_weight(x, W, gy, value):
    W[3, 4, 0, 1] = value


def fill_with_weights_that_cancel(x, W, gy, value):
    x[:, :2, :, :7], W[:, 1] = value, -W[:, 0]


def fill_outside_shift_filters(x, W, gy, value):
    x[..., 3], W[:, :, 1:], W[..., 1:] = value, 0, 0


FILLS = [
    fill_region,
    fill_region_with_masked_loss,
    fill_last_row,
    fill_one_channel_with_masked_loss,
    fill_one_element,
    fill_next_to_zeros,
    fill_gradient_next_to_zeros,
    fill_one_weight,
    fill_with_weights_that_cancel,
    fill_outside_shift_filters,
]


def assert_error_is_bounded_by_own_terms(arrays, gy):
    """The direct algorithm's bound: a multiple of the sum of each result's absolute terms."""
    bounds = run_reference(convolve, [np.abs(x) for x in arrays], np.abs(gy))
    results = run_forward_backward(convolve, arrays, gy), run_reference(convolve, arrays, gy)
    for actual, expected, bound in zip(*results, bounds, strict=True):
        np.testing.assert_array_less(np.abs(actual - expected), 5e-5 * bound + 1e-300)


@shapes
@pytest.mark.parametrize("value", [-1e9, -9999, 1e30])
@pytest.mark.parametrize("fill", FILLS)
def test_conv2d_error_does_not_depend_on_values_outside_window(fill, value, shape):
    x, W, gy = sample_operands(*shape)
    fill(x, W, gy, value)
    assert_error_is_bounded_by_own_terms([x, W], gy)


@shapes
def test_conv2d_with_bias_on_pixels_of_mixed_magnitude(shape):
    x, W, gy = sample_operands(*shape)
    x *= 10 ** np.random.uniform(-9, 9, x[:, :1].shape)
    assert_error_is_bounded_by_own_terms([x, W, W[:, 0, 0, 0].copy()], gy)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("pixel", [(0, 0), (5, 6), (3, 8), (13, 13)])
def test_nonfinite_pixel_reaches_only_its_own_windows(value, pixel):
    x, W, gy = sample_operands(3, 16, 16, 14)
    x[1, 3][pixel] = value
    results = run_forward_backward(convolve, [x, W], gy), run_reference(convolve, [x, W], gy)
    for actual, expected in zip(*results, strict=True):
        scale = np.abs(expected[np.isfinite(expected)]).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-6 * scale)


@pytest.mark.parametrize("fill", FILLS)
def test_winograd_corrections_do_not_depend_on_thread_count(fill, set_num_threads):
    x, W, gy = sample_operands(4, 70, 67, 14)
    fill(x, W, gy, -1e9)
    assert_independent_of_thread_count(set_num_threads, convolve, [x, W], gy)


@shapes
def test_sparse_activations_and_zero_background_keep_winograd(shape):
    x, W, gy = (np.round(8 * array) for array in sample_operands(*shape))
    x, gy = np.maximum(x, 0), gy * (np.random.rand(*gy.shape) < 0.125)
    x[..., :6] = x[:, 5] = 0
    results = run_forward_backward(convolve, [x, W], gy), run_reference(convolve, [x, W], gy)
    for actual, expected in zip(*results, strict=True):
        assert (actual != expected).any()  # the direct algorithm is exact on small integers
    assert not results[0][0][..., :5].any()
