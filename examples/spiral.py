"""Separate three spiral arms with a small network, and plot its decision regions."""

import argparse

import numpy as np
from matplotlib.figure import Figure

import fastgrad as fg
import fastgrad.functions as F


def plot_decision_regions(model, points, labels, path):
    grid = np.meshgrid(*[np.linspace(-1.1, 1.1, 300, dtype=np.float32)] * 2)
    with fg.no_grad():
        regions = model(np.stack(grid, axis=-1)).data.argmax(axis=-1)
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(*grid, regions, alpha=0.3)
    axes.scatter(*points.T, c=labels, edgecolors="black")
    axes.set_title("Decision regions and test points")
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=300)
    parser.add_argument("--picture", default="spiral.png")
    options = parser.parse_args(argv)

    np.random.seed(0)
    loader = fg.DataLoader(fg.datasets.Spiral(), batch_size=30)
    model = fg.models.MLP([10, 3])
    optimizer = fg.optimizers.SGD(1.0).setup(model)
    for _ in range(options.epochs):
        for x, t in loader:
            model.cleargrads()
            F.softmax_cross_entropy(model(x), t).backward()
            optimizer.update()

    points, labels = fg.datasets.get_spiral(train=False)
    accuracy = F.accuracy(model(points), labels).item()
    print(f"test accuracy {accuracy:.1%}")
    plot_decision_regions(model, points, labels, options.picture)
    return accuracy


if __name__ == "__main__":
    main()
