"""Small data sets that are computed rather than read."""

import numpy as np
lazy from numpy.typing import NDArray

from fastgrad.datasets.base import Dataset


def get_spiral(train: bool = True) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return 300 shuffled points on three spiral arms, and the arm of each.

    Parameters
    ----------
    train : bool, default True
        Selects one of two fixed sets of points, the same as DeZero's. ``np.random`` is not used.

    Returns
    -------
    x : ndarray of float32, shape (300, 2)
    t : ndarray of int64, shape (300,)
    """
    generator = np.random.RandomState(1984 if train else 2020)
    arm, step = np.divmod(np.arange(300, dtype=np.int64), 100)
    radius = step / 100
    angle = 4.0 * arm + 4.0 * radius + 0.2 * generator.randn(300)
    points = np.column_stack([radius * np.sin(angle), radius * np.cos(angle)])
    order = generator.permutation(300)
    return points[order].astype(np.float32), arm[order]


class Spiral(Dataset):
    """The points and classes of `get_spiral`. Takes the parameters of `Dataset`."""

    def prepare(self) -> None:
        """Compute the points."""
        self.data, self.label = get_spiral(self.train)


class SinCurve(Dataset):
    """999 steps of one period of a wave, each labelled with the next value.

    The training set is a noisy sine and the test set a clean cosine. Takes the parameters of
    `Dataset`.
    """

    def prepare(self) -> None:
        """Compute the wave."""
        phase = np.linspace(0, 2 * np.pi, 1000)[:, np.newaxis]
        # The test set also samples noise, so that np.random advances as it does in DeZero.
        noise = np.random.uniform(-0.05, 0.05, phase.shape)
        wave = np.sin(phase) + noise if self.train else np.cos(phase)
        self.data, self.label = wave[:-1], wave[1:].copy()
