import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L


def sample_keep_mask(x, ratio=0.5):
    np.random.seed(7)
    return F.dropout(x, ratio).data != 0


@pytest.mark.parametrize("ratio", [0.01, 0.5, 0.9])
def test_dropout_zeroes_expected_fraction(ratio):
    n = 10**6
    fraction = 1 - sample_keep_mask(np.ones(n, np.float32), ratio).mean()
    assert abs(fraction - ratio) < 4 * np.sqrt(ratio * (1 - ratio) / n)


def test_dropout_masks_are_uncorrelated():
    n = 1 << 18
    first, second = (F.dropout(np.ones(n)).data - 1 for _ in range(2))
    # Correlations at every distance: within a mask, and between successive masks.
    spectra = np.fft.rfft(first), np.fft.rfft(second)
    for other in spectra:
        assert np.abs(np.fft.irfft(spectra[0] * other.conj())[1:]).max() < 5.5 * np.sqrt(n)


def test_dropout_mask_depends_only_on_seed_and_shape(set_num_threads):
    x = np.ones((6, 19, 30, 31), np.float32)
    expected = sample_keep_mask(x)
    channels_last = x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
    set_num_threads(3)
    for other in (x, channels_last, x.astype(float), x.astype(np.float16), x.astype(int)):
        np.testing.assert_array_equal(sample_keep_mask(other), expected)
    assert F.dropout(channels_last).data.strides == channels_last.strides


def test_dropout_draws_one_random_number_per_call():
    expected = np.random.RandomState(0).random(2)[1]
    F.dropout(np.ones(100))
    assert np.random.random() == expected


def test_dropout_handles_boundary_ratios_and_test_mode():
    x = fg.Variable([1.0, np.inf, np.nan])
    assert F.dropout(x, 0) is x
    assert F.dropout(x, 1).data.tolist() == [0, 0, 0]
    assert F.dropout(np.ones((0, 3))).shape == (0, 3)
    with fg.test_mode():
        assert L.Dropout(0.9)(x) is x
    for ratio in (-0.1, 1.1, np.nan):
        with pytest.raises(ValueError, match="dropout_ratio must be from 0 to 1"):
            F.dropout(x, ratio)


def test_dropout_backward_uses_forward_mask_in_test_mode():
    x = fg.Variable(np.ones((2, 4, 5)), names=("n", "c", "w"))
    y = fg.models.Sequential(L.Dropout(0.3), L.Flatten())(x)
    with fg.test_mode():
        y.backward()
    np.testing.assert_array_equal(x.grad.data.reshape(2, 20), y.data)
    assert F.dropout(x).names == x.names


def test_dropout_passes_on_mask_of_where():
    x = fg.Variable([-1.0, 0.0, 4.0])
    F.where(x > 0, F.dropout(F.sqrt(x), 1e-9), 0).backward()
    np.testing.assert_allclose(x.grad.data, [0, 0, 0.25])
