"""The base class of the image data sets."""

import numpy as np
lazy import matplotlib.pyplot as plt

from fastgrad.datasets.base import Dataset


class ImageDataset(Dataset):
    """A data set whose `data` is uint8, shaped (images, channels, height, width)."""

    def show(self, row: int = 10, col: int = 10) -> None:
        """Plot a grid of images sampled at random.

        Parameters
        ----------
        row, col : int, default 10
            The size of the grid.
        """
        images = self.data[np.random.randint(len(self.data), size=(row, col))]
        channels, height, width = images.shape[2:]
        grid = images.transpose(0, 3, 1, 4, 2).reshape(row * height, col * width, channels)
        plt.imshow(grid, cmap="gray", interpolation="nearest")
        plt.axis("off")
        plt.show()
