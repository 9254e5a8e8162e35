import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgrad import dataloaders, datasets
from tests.dezero_peer import import_dezero


def test_get_spiral_radii_are_evenly_spaced():
    x, t = datasets.get_spiral()
    for arm in range(3):
        assert_allclose(np.sort(np.hypot(*x[t == arm].T)), np.arange(100) / 100, rtol=1e-6)


def test_sin_curve_label_is_next_value():
    wave = datasets.SinCurve(train=False)
    assert_allclose(wave.data[:, 0], np.cos(np.arange(999) * 2 * np.pi / 999), atol=1e-12)
    assert_array_equal(wave.data[1:], wave.label[:-1])


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("loader", ["DataLoader", "SeqDataLoader"])
@pytest.mark.parametrize("dataset", ["Spiral", "SinCurve"])
def test_seeded_batches_match_dezero(monkeypatch, dataset, loader, train):
    def collect_batches(datasets, dataloaders):
        np.random.seed(3)
        samples = getattr(datasets, dataset)(train)
        if dataset == "Spiral":  # DeZero's reseeds np.random
            np.random.seed(3)
        batches = getattr(dataloaders, loader)(samples, 32)
        return [a for _ in range(3) for batch in batches for a in (*batch, np.random.rand(1))]

    dezero = import_dezero()
    actual_batches = collect_batches(datasets, dataloaders)
    monkeypatch.setattr(np, "int", int, raising=False)
    for actual, expected in zip(
        actual_batches, collect_batches(dezero.datasets, dezero.dataloaders), strict=True
    ):
        assert_array_equal(actual, expected, strict=True)


def test_spiral_does_not_use_global_random_state():
    np.random.seed(5)
    first = datasets.Spiral()
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert_array_equal(datasets.Spiral().data, first.data)
