import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from fastgrad.datasets.mnist import MNIST_SAMPLE


def run_example(name, *argv):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"](argv)


def test_functional_mnist_reaches_accuracy():
    options = "--data", str(MNIST_SAMPLE), "--epochs", "3", "--batch-size", "100"
    assert run_example("functional_mnist", *options) > 0.85


@pytest.mark.parametrize(
    ("method", "error"), [("descent", 1e-3), ("newton", 1e-9), ("scipy", 1e-9)]
)
def test_rosenbrock_finds_minimum(method, error):
    if method == "scipy":
        pytest.importorskip("scipy")
    assert_allclose(run_example("rosenbrock", "--methods", method)[method], [1, 1], atol=error)


def test_physics_informed_matches_exact_solution():
    assert run_example("physics_informed") < 0.01


def test_gaussian_process_recovers_noise():
    fit = run_example("gaussian_process")
    assert fit["noise"] == pytest.approx(0.1, abs=0.02) and fit["error"] < 0.05
