"""Train a convolutional network on MNIST, and show the test digits that it misclassifies."""

import argparse

import numpy as np
from matplotlib.figure import Figure

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L


def build_model():
    return fg.models.Sequential(
        *(L.Conv2d(16, 3, pad=1), L.BatchNorm(), F.relu, L.MaxPool2d(2)),
        *(L.Conv2d(32, 3, pad=1), L.BatchNorm(), F.relu, L.MaxPool2d(2)),
        *(L.Flatten(), L.Dropout(0.25), L.Linear(10)),
    )


def predict(model, dataset):
    with fg.no_grad(), fg.test_mode():
        batches = fg.DataLoader(dataset, batch_size=500, shuffle=False)
        return np.concatenate([model(x).data.argmax(axis=1) for x, _ in batches])


def plot_misclassified(dataset, predictions, path):
    figure = Figure(figsize=(8, 3.5), layout="constrained")
    figure.suptitle("Misclassified: label \N{RIGHTWARDS ARROW} prediction")
    for subplot_index, index in enumerate(np.flatnonzero(predictions != dataset.label)[:24], 1):
        axes = figure.add_subplot(3, 8, subplot_index, xticks=[], yticks=[])
        axes.imshow(dataset.data[index, 0], cmap="gray_r")
        axes.set_title(f"{dataset.label[index]} \N{RIGHTWARDS ARROW} {predictions[index]}")
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="a directory with MNIST; by default it is downloaded")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--picture", default="cnn.png")
    options = parser.parse_args(argv)

    np.random.seed(0)
    scale = fg.transforms.Compose([fg.transforms.ToFloat(), fg.transforms.Normalize(0, 255)])
    train = fg.datasets.MNIST(train=True, transform=scale, root=options.root)
    test = fg.datasets.MNIST(train=False, transform=scale, root=options.root)
    loader = fg.DataLoader(train, batch_size=64)
    model = build_model()
    schedule = fg.optimizers.cosine(0.003, steps=options.epochs * len(loader))
    optimizer = fg.optimizers.Adam(schedule).setup(model)

    for epoch in range(1, options.epochs + 1):
        for x, t in loader:
            model.cleargrads()
            F.softmax_cross_entropy(model(x), t).backward()
            optimizer.update()
        predictions = predict(model, test)
        accuracy = np.mean(predictions == test.label)
        print(f"epoch {epoch}: test accuracy {accuracy:.2%}")
    plot_misclassified(test, predictions, options.picture)
    return accuracy


if __name__ == "__main__":
    main()
