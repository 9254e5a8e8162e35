import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import fastgrad as fg

SAMPLE = fg.datasets.MNIST_SAMPLE


@pytest.fixture
def run_example(tmp_path):
    """Return a function that runs an example, checks its plot, and returns its result."""

    def run_example(name, *arguments):
        main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"]
        result = main([*map(str, arguments), "--picture", str(tmp_path / "picture.png")])
        assert imread(tmp_path / "picture.png")[..., 0].std() > 0.01
        return result

    return run_example


def test_spiral_reaches_accuracy(run_example):
    assert run_example("spiral") > 0.9


def test_cnn_reaches_accuracy(run_example):
    assert run_example("cnn", "--root", SAMPLE, "--epochs", 1) > 0.85


def test_vae_reduces_loss(run_example):
    first, second = run_example("vae", "--root", SAMPLE, "--epochs", 2)
    assert second < min(first, 200)  # the mean image alone scores about 206


def test_dcgan_learns_dark_background(run_example):
    # An untrained generator outputs grey, which is 0; digits are mostly black, which is -1.
    assert run_example("dcgan", "--root", SAMPLE, "--steps", 30).mean() < -0.2


def test_dqn_solves_maze(run_example):
    assert run_example("dqn") == 1


@pytest.mark.skipif(
    os.environ.get("FASTGRAD_TEST_PRETRAINED") != "1", reason="set FASTGRAD_TEST_PRETRAINED=1"
)
def test_grad_cam_localizes_bow_tie(run_example, tmp_path):
    (tmp_path / "labels.txt").write_text(str({label: f"class {label}" for label in range(1000)}))
    heatmaps = run_example("grad_cam", "--labels", tmp_path / "labels.txt")
    bow_tie = heatmaps[457]
    row, column = np.unravel_index(bow_tie.argmax(), bow_tie.shape)
    assert row >= 4  # under the chin
    assert 2 <= column <= 4
