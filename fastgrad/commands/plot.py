"""The plot of a training run."""

import os

import numpy as np
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import MaxNLocator, PercentFormatter

from fastgrad._kernels.types import Array
from fastgrad.datasets import MNIST

FORMATS = ".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp"
COLUMN_COUNT = 10


def check_format(path: str) -> None:
    if not path.lower().endswith(FORMATS):
        raise ValueError(f"--plot {path}: the name must end in one of {', '.join(FORMATS)}.")


def plot_run(path: str, history: dict[str, list[float]], images: MNIST, predictions: Array) -> None:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    curves, samples = figure.subfigures(2, squeeze=False, height_ratios=[1.15, 1]).flat
    epochs = np.arange(len(history["loss"])) + 1
    left, right = curves.subplots(1, 2)
    for axes, key, title in (left, "loss", "Training loss"), (right, "accuracy", "Test accuracy"):
        axes.plot(epochs, history[key], marker="o", markersize=4)
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    left.set_ylim(bottom=0)
    right.yaxis.set_major_formatter(PercentFormatter(1))

    samples.suptitle(
        "Predictions: the first test images, and below them the first misclassified ones"
    )
    names, grid = images.labels(), samples.subplots(2, COLUMN_COUNT)
    for axes in grid.flat:
        axes.axis("off")
    rows = np.arange(len(predictions)), np.flatnonzero(predictions != images.label)
    for cells, indices in zip(grid, rows, strict=True):
        for axes, index in zip(cells, indices, strict=False):
            predicted, actual = (
                str(names.get(n, n)) for n in (predictions[index], images.label[index])
            )
            axes.imshow(images.data[index, 0], cmap="gray_r")
            if predicted == actual:
                axes.set_title(predicted, fontsize=10)
            else:
                axes.set_title(f"{predicted}\n(is {actual})", fontsize=10, color="tab:red")
    figure.savefig(os.path.expanduser(path), dpi=120)
