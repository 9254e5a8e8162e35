"""``python -m fastgrad train``: a 784-200-50-10 network on images in MNIST's format."""

import math
import os
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
lazy from tqdm import tqdm

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from fastgrad._kernels.types import Array
from fastgrad.commands import plot
from fastgrad.datasets import MNIST, MNIST_SAMPLE, FashionMNIST
from fastgrad.datasets.files import identify_dataset
from fastgrad.optimizers import SGD
from fastgrad.serialization.atomic import resolve_output_path

DEFAULTS = {"data": "sample", "epochs": 10, "batch_size": 100, "lr": 0.1, "seed": 0}
DOWNLOADS = {"mnist": MNIST, "fashion-mnist": FashionMNIST}
HIDDEN_SIZES = 200, 50
TEST_BATCH_SIZE = 500


def train(options: Namespace) -> None:
    check_outputs(options)
    settings, history = load_settings_and_history(options)
    np.random.seed(settings["seed"])
    train_set, test_set = load_data(settings["data"])
    class_count = max(10, int(train_set.label.max()) + 1, int(test_set.label.max()) + 1)
    model = build_model([train_set.data[0].size, *HIDDEN_SIZES, class_count])
    optimizer = SGD().setup(model)
    loader = fg.DataLoader(train_set, settings["batch_size"])
    if options.resume:
        fg.load_checkpoint(options.resume, model, optimizer, loader)
    optimizer.lr = settings["lr"]

    epochs, completed_epochs = settings["epochs"], len(history["loss"])
    extra = {"settings": settings, "history": history}
    start_time = time.perf_counter()
    with tqdm(
        total=epochs * len(loader), initial=completed_epochs * len(loader), unit="batch"
    ) as bar:
        for epoch in range(completed_epochs + 1, epochs + 1):
            bar.set_description(f"epoch {epoch}/{epochs}", refresh=False)
            history["loss"].append(run_epoch(model, optimizer, loader, bar.update))
            bar.set_postfix_str(f"loss {history['loss'][-1]:.4f}", refresh=False)
            if options.plot or options.save:  # a resumed run may plot the whole history
                history["accuracy"].append(compute_accuracy(predict(model, test_set), test_set))
            if options.save:
                fg.save_checkpoint(options.save, model, optimizer, loader, extra)
    seconds = time.perf_counter() - start_time

    predictions = predict(model, test_set)
    print(f"test accuracy: {compute_accuracy(predictions, test_set):.2%}")
    print(f"training time: {seconds:.2f} s")
    if options.plot:
        plot.plot_run(options.plot, history, test_set, predictions)


def run_epoch(
    model: fg.Model, optimizer: SGD, loader: fg.DataLoader, on_batch: Callable[[], Any]
) -> float:
    """Train on each batch once, and return the mean loss."""
    total = 0.0
    for x, t in loader:
        loss = F.softmax_cross_entropy(model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        total += loss.item() * len(t)
        on_batch()
    if not math.isfinite(total):
        raise ValueError(f"the loss became {total}. Try an --lr below {optimizer.lr:g}.")
    return total / loader.data_size


def predict(model: fg.Model, images: MNIST) -> Array:
    with fg.no_grad():
        batches = fg.DataLoader(images, TEST_BATCH_SIZE, shuffle=False)
        return np.concatenate([model(x).data.argmax(-1) for x, _ in batches])


def compute_accuracy(predictions: Array, images: MNIST) -> float:
    return float(np.mean(predictions == images.label))


def build_model(sizes: list[int]) -> fg.Model:
    model = fg.models.MLP(sizes[1:], activation=F.relu)
    for layer, in_size, out_size in zip(model.layers, sizes, sizes[1:], strict=False):
        W, b = L.Linear.init_kaiming(in_size, out_size)
        layer.load_state_dict({"W": W, "b": b})  # type: ignore[attr-defined]
    return model


def load_data(name: str) -> tuple[MNIST, MNIST]:
    root = None if name in DOWNLOADS else MNIST_SAMPLE if name == "sample" else name
    if root is not None and not os.path.isdir(root):
        raise ValueError(f"--data must be mnist, fashion-mnist or a directory, not {name}.")
    is_fashion = identify_dataset(Path(name).parts[-2:]) == "fashionmnist"
    dataset_class = DOWNLOADS.get(name, FashionMNIST if is_fashion else MNIST)
    train_set, test_set = dataset_class(True, root=root), dataset_class(False, root=root)
    for images in train_set, test_set:
        if not images.data.size:
            raise ValueError(f"--data {name}: the training or the test set has no images.")
        if (
            images.label.dtype.kind not in "iu"
            or not 0 <= images.label.min() <= images.label.max() < 2**16
        ):
            raise ValueError(f"--data {name}: labels must be integers from 0 to 65535.")
    if (shape := train_set.data.shape[2:]) != test_set.data.shape[2:]:
        raise ValueError(
            f"--data {name}: training images are {shape} but test images are "
            f"{test_set.data.shape[2:]}. Take both from one data set."
        )
    return train_set, test_set


def load_settings_and_history(options: Namespace) -> tuple[dict[str, Any], dict[str, list[float]]]:
    """Return the settings and the history. Explicit options override saved and default ones."""
    overrides = {name: value for name in DEFAULTS if (value := getattr(options, name)) is not None}
    if overrides.get("data", "sample") not in ("sample", *DOWNLOADS):
        overrides["data"] = os.path.abspath(os.path.expanduser(overrides["data"]))  # for --resume
    if not options.resume:
        return DEFAULTS | overrides, {"loss": [], "accuracy": []}
    saved = fg.load_checkpoint(options.resume, None, None)
    if not isinstance(saved, dict) or saved.keys() != {"settings", "history"}:
        raise ValueError(f"--resume {options.resume}: this command's --save did not write it.")
    settings, completed_epochs = saved["settings"] | overrides, len(saved["history"]["loss"])
    if settings["seed"] != saved["settings"]["seed"]:
        raise ValueError("--resume restores the saved random state; omit --seed.")
    if settings["epochs"] < completed_epochs:
        raise ValueError(
            f"--epochs must be at least the {completed_epochs} that {options.resume} has completed."
        )
    return settings, saved["history"]


def check_outputs(options: Namespace) -> None:
    """Validate the output paths before training starts."""
    if options.save is not None:
        resolve_output_path(options.save)
    if options.plot is not None:
        plot.check_format(options.plot)
        checkpoints = [
            Path(path).expanduser().resolve() for path in (options.save, options.resume) if path
        ]
        if resolve_output_path(options.plot) in checkpoints:
            raise ValueError(f"--plot {options.plot} would overwrite the checkpoint.")
