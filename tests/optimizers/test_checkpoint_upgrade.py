"""Resuming from a version 1 checkpoint, in which all Parameters share one step count."""

from pathlib import Path

import numpy as np

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L

# Written by fastgrad 0.1.0 after `Run().train()`, with the result of a second `train()` in `extra`.
VERSION_1_PATH = Path(__file__).with_name("adam_v1.npz")


class Run:
    """Trains one model with `update`, and one with `apply`, which skips running statistics."""

    def __init__(self):
        np.random.seed(0)
        self.models = [
            fg.models.Sequential(L.BatchNorm(3, dtype=float), L.Linear(2, dtype=float, in_size=3))
            for _ in range(2)
        ]
        adamw = fg.optimizers.AdamW(0.1, weight_decay=0.1, decay_if=lambda p: p.ndim > 1)
        self.optimizers = [adamw.setup(self.models[0]), fg.optimizers.Adam(0.1)]

    def train(self):
        def compute_loss(model):
            return F.sum(F.sin(model(np.random.randn(8, 3))))

        for _ in range(5):
            self.models[0].cleargrads()
            compute_loss(self.models[0]).backward()
            self.optimizers[0].update()
            grads = fg.grad(compute_loss)(self.models[1])
            self.models[1] = self.optimizers[1].apply(self.models[1], grads)
        return [model.state_dict() for model in self.models]


def test_load_checkpoint_version_1_resumes_adam_to_same_weights(tmp_path):
    upgraded, resumed = Run(), Run()
    expected = fg.load_checkpoint(VERSION_1_PATH, upgraded.models, upgraded.optimizers)
    fg.save_checkpoint(tmp_path / "current.npz", upgraded.models, upgraded.optimizers)
    fg.load_checkpoint(tmp_path / "current.npz", resumed.models, resumed.optimizers)
    for actual_state, expected_state in zip(resumed.train(), expected, strict=True):
        for path, actual in actual_state.items():
            np.testing.assert_allclose(actual, expected_state[path], rtol=1e-10)
