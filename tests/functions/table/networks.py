import numpy as np

import fastgrad as fg
import fastgrad.functions as F

from .row import OpInfo, sample_nonzero


def sample_probability(rng, shape):
    return rng.uniform(0.05, 0.95, shape)


def compute_squared_error(x, t):
    return ((x - t) ** 2).sum() / len(x)


def compute_binary_loss(p, t):
    t = t.reshape(p.shape)
    return -(t * np.log(p) + (1 - t) * np.log(1 - p)).sum() / len(p)


def compute_sigmoid_loss(x, t):
    return compute_binary_loss(1 / (1 + np.exp(-x)), t)


def layer_norm(x, gamma=1, beta=0):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gamma + beta


def rms_norm(x, gamma=1):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * gamma


def make_running_statistics(channels):
    return np.linspace(-1, 1, channels), np.linspace(0.5, 2, channels)


def batch_norm(x, gamma, beta, train):
    with fg.using_config("train", train):
        return F.batch_norm(x, gamma, beta, *make_running_statistics(x.shape[1]))


def compute_batch_norm(x, gamma, beta, train):
    x = np.moveaxis(x, 1, -1)
    rows = x.reshape(-1, len(gamma))
    mean, var = (rows.mean(0), rows.var(0)) if train else make_running_statistics(len(gamma))
    return np.moveaxis((x - mean) / np.sqrt(var + 2e-5) * gamma + beta, -1, 1)


def dropout(x):
    np.random.seed(3)
    return F.dropout(x, 0.25)


def compute_dropout(x):
    return x * (dropout(np.ones(x.shape)).data != 0) / 0.75


PAIRS = [((5, 3), (5, 3)), ((3, 700), (3, 700)), ((7,), (7,))]
BINARY = [*PAIRS, ((7, 1), (7,))]
FEATURES = [(4, 3), (2, 19, 37), (3, 600), (40,)]
CHANNELS = [(6, 3), (70, 300), (3, 5, 4, 7), (4, 17, 70)]

OPS = [
    *(
        OpInfo(F.mean_squared_error, compute_squared_error, pair)
        for pair in [*PAIRS, ((5, 3), (3,))]
    ),
    *(
        OpInfo(
            F.sigmoid_cross_entropy,
            compute_sigmoid_loss,
            p,
            domain=(sample_nonzero, sample_probability),
        )
        for p in BINARY
    ),
    *(
        OpInfo(F.binary_cross_entropy, compute_binary_loss, pair, domain=sample_probability)
        for pair in BINARY
    ),
    *(OpInfo(F.layer_norm, layer_norm, (shape, shape[-1:], shape[-1:])) for shape in FEATURES),
    *(OpInfo(F.rms_norm, rms_norm, (shape, shape[-1:])) for shape in FEATURES),
    OpInfo(F.layer_norm, layer_norm),
    OpInfo(F.rms_norm, rms_norm),
    *(
        OpInfo(batch_norm, compute_batch_norm, (shape, shape[1:2], shape[1:2]), (train,))
        for shape in CHANNELS
        for train in (True, False)
    ),
    *(OpInfo(dropout, compute_dropout, (shape,)) for shape in [(3, 700), (2, 5, 3, 4), ()]),
]
