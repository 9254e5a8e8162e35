import numpy as np
import pytest

import fastgrad.functions as F


@pytest.mark.parametrize("seed", range(40))
def test_reshape_of_large_array_is_a_view_iff_numpy_returns_one(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(8, 12, 1, 10, 12))[:, :, :, :, :: rng.choice([1, 2, -1])]
    x = x.transpose(rng.permutation(5) if seed % 2 else (1, 0, 2, 3, 4))
    cuts = sorted(rng.choice(6, 2))
    shape = int(np.prod(x.shape[: cuts[0]])), -1, int(np.prod(x.shape[cuts[1] :]))
    y, expected = F.reshape(x, shape).data, x.reshape(shape)
    np.testing.assert_array_equal(y, expected, strict=True)
    assert np.shares_memory(y, x) == np.shares_memory(expected, x)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("length", [1, 2, 5])
@pytest.mark.parametrize("width", [(0, 1), (3, 4), (13, 17)])
def test_pad_width_may_exceed_the_axis_length(mode, length, width):
    x = np.arange(float(length))
    np.testing.assert_array_equal(F.pad(x, width, mode).data, np.pad(x, width, mode))


@pytest.mark.parametrize("types", ["fd", "df"])
@pytest.mark.parametrize("view", [np.asarray, np.transpose, np.flipud])
def test_astype_of_large_array_is_bitwise_equal_to_numpy(types, view):
    x = view(np.random.randn(301, 403).astype(types[0]))
    np.testing.assert_array_equal(F.astype(x, types[1]).data, x.astype(types[1]), strict=True)
