"""One program, run with DeZero and with fastgrad from one seed."""

import numpy as np
import pytest

import fastgrad as fg
from tests.dezero_peer import import_dezero

# The gradient of a bias before batch norm is rounding noise, which Adam would scale up into steps.
NO_BIAS = {"nobias": True, "dtype": float}


def build_mlp(package):
    L, F = package.layers, package.functions
    return package.models.Sequential(
        *(F.flatten, L.Linear(20, **NO_BIAS), L.BatchNorm(), F.sigmoid),
        L.Linear(3, dtype=float),
    )


def build_cnn(package):
    L, F = package.layers, package.functions
    return package.models.Sequential(
        *(L.Conv2d(5, 3, pad=1, **NO_BIAS), L.BatchNorm(), F.relu, lambda x: F.pooling(x, 2, 2)),
        *(L.Conv2d(6, 3, **NO_BIAS), L.BatchNorm(), F.relu),
        *(F.flatten, L.Linear(3, dtype=float)),
    )


def compute_losses(package, build, rule):
    """Return the losses of 50 training steps, followed by one in test mode."""
    np.random.seed(1)
    batches, labels = np.random.randn(50, 16, 2, 8, 8), np.random.randint(3, size=(50, 16))
    model, history = build(package), []
    optimizer = getattr(package.optimizers, rule)().setup(model)
    optimizer.add_hook(package.optimizers.WeightDecay(0.01))
    optimizer.add_hook(package.optimizers.ClipGrad(1.0))
    for x, t in zip(batches, labels, strict=True):
        loss = package.functions.softmax_cross_entropy(model(package.Variable(x)), t)
        history.append(loss.data)
        model.cleargrads()
        loss.backward()
        optimizer.update()
    with package.test_mode():
        return [*history, package.functions.softmax_cross_entropy(model(x), t).data]


@pytest.mark.parametrize("build", [build_mlp, build_cnn])
@pytest.mark.parametrize("rule", ["SGD", "MomentumSGD", "AdaGrad", "AdaDelta", "Adam"])
def test_training_losses_match_dezero(build, rule):
    expected = compute_losses(import_dezero(), build, rule)
    np.testing.assert_allclose(compute_losses(fg, build, rule), expected, rtol=1e-9)
