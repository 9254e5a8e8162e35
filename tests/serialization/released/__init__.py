"""Files that fastgrad 0.1.0 wrote. Never regenerate them.

The ``shared_*`` files hold `build_model()` after `fill_params`.
"""

from pathlib import Path

import ml_dtypes
import numpy as np

import fastgrad as fg
import fastgrad.layers as L

DIRECTORY = Path(__file__).parent


def build_model():
    """Return a model with tied weights, a shared layer, mutual references and containers."""
    model = fg.Model()
    model.encoder, model.decoder = L.Linear(2, in_size=2), L.Linear(2, in_size=2)
    model.decoder.W = model.encoder.W
    model.encoder.peer, model.decoder.peer = model.decoder, model.encoder
    model.head = model.tied_head = L.Linear(1, in_size=2, dtype=ml_dtypes.bfloat16)
    model.head.parent, model.head.previous = model, model.decoder
    model.blocks = [model.head, {"norm": L.BatchNorm(2)}]
    return model


def list_params(model):
    norm = model.blocks[1]["norm"]
    params = [model.encoder.W, model.encoder.b, model.decoder.b, model.head.W, model.head.b]
    return [*params, norm.gamma, norm.beta, norm.avg_mean, norm.avg_var]


def fill_params(model):
    """Set Parameter `index` to ``10 * index + arange(size)``."""
    for index, param in enumerate(list_params(model)):
        param.data = (10 * index + np.arange(param.size)).reshape(param.shape).astype(param.dtype)
    return model
