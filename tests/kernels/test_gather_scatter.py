"""Index patterns and strides at which the gather and scatter kernels change code path."""

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from fastgrad._kernels.drivers.gather_scatter import GatherSpec

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def sample_integers(shape, dtype):
    return np.random.randint(-99, 99, shape).astype(dtype)


def assert_indexing_matches_numpy(x, *indices):
    """Compare ``x[index]`` with NumPy, and the summed gradients with `np.add.at`."""
    values = [x[index] for index in indices]
    seeds, expected = [sample_integers(y.shape, x.dtype) for y in values], np.zeros_like(x)
    for index, seed in zip(indices, seeds, strict=True):
        np.add.at(expected, index, seed)
    ys, pullback = fg.vjp(lambda x: [x[index] for index in indices], x)
    for y, value in zip(ys, values, strict=True):
        np.testing.assert_array_equal(y, value, strict=True)
    np.testing.assert_array_equal(pullback(seeds)[0], expected, strict=True)


@both_dtypes
@pytest.mark.parametrize("rows", [1, 701])
@pytest.mark.parametrize("padding", [(0, 0), (0, 3), (5, 0), (7, 9), (40, 1)], ids=str)
@pytest.mark.parametrize("run", [15, 16, 100])
def test_gather_and_scatter_with_a_run_of_consecutive_indices(
    run, padding, rows, dtype, set_num_threads
):
    set_num_threads(3)
    before, after = (np.random.randint(120, size=n) for n in padding)
    indices = np.concatenate([before, np.arange(4, 4 + run), after])
    x = sample_integers((rows, 120), dtype)
    assert_indexing_matches_numpy(x, np.s_[:, indices])
    np.testing.assert_array_equal(F.take(x, indices, 1).data, x[:, indices])


@both_dtypes
@pytest.mark.parametrize("shape", [(5, 9), (301, 403), (7, 61, 97)], ids=str)
def test_strided_slice_gradients_match_numpy(shape, dtype):
    x = sample_integers(shape, dtype)
    slices = np.s_[1:, ::2], np.s_[..., ::-1], np.s_[::-2, ..., 1::3], np.s_[..., 2]
    assert_indexing_matches_numpy(x, *slices)
    for index in slices:
        assert_indexing_matches_numpy(x, index)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
def test_scatter_checks_the_range_of_flat_indices(index, overwrite):
    with pytest.raises(IndexError, match=f"index {index} is out of range"):
        GatherSpec("scatter", 0, 1).scatter(np.zeros(3), np.array([index]), np.ones(1), overwrite)
