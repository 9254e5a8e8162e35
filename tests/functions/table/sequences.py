import functools

import numpy as np

import fastgrad.functions as F
from fastgrad.core.variable import as_operand
from fastgrad.functions.nn.recurrent import run_recurrence

from .row import OpInfo, sample_nonzero


def attention(q, k, v, mask=None, causal=False):
    weights = np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]))
    weights = weights * (True if mask is None else mask)
    weights = np.tril(weights) if causal else weights
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step_rnn(x, h, w, b, u):
    return [np.tanh(x @ w + b + h @ u)]


def step_lstm(x, h, c, *weights):
    f, i, o, u = (x @ weights[n] + weights[n + 1] + h @ weights[n + 2] for n in (0, 3, 6, 9))
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(u)
    return [sigmoid(o) * np.tanh(c), c]


def step_gru(x, h, wn, bn, wr, br, ur, wz, bz, uz, cn, un):
    r, z = sigmoid(x @ wr + br + h @ ur), sigmoid(x @ wz + bz + h @ uz)
    return [(1 - z) * np.tanh(x @ wn + bn + r * (h @ un + cn)) + z * h]


def unroll_cell(step, xs, *rest):
    hs, rest = [], list(rest)
    for x in xs:
        states = step(x, *rest)
        rest[: len(states)] = states
        hs.append(states[0])
    return [np.stack(hs), *states]


def sample_small(rng, shape):
    return sample_nonzero(rng, shape) / 4


def make_recurrent_row(cell, step, steps, batch, features, size):
    h, w, b, u = (batch, size), (features, size), (size,), (size, size)
    shapes = {
        "RNN": (h, w, b, u),
        "LSTM": (h, h, *(w, b, u) * 4),
        "GRU": (h, w, b, *(w, b, u) * 2, b, u),
    }
    return OpInfo(
        lambda *xs: run_recurrence(cell, bool(steps), *map(as_operand, xs)),
        functools.partial(unroll_cell, step) if steps else step,
        ((*steps, batch, features), *shapes[cell]),
        domain=sample_small,
        label=cell,
    )


MASK = np.random.default_rng(0).random((2, 5, 7)) < 0.6
MASK[0, 2] = False
# Some blocks are fully masked, and so are all keys of the first queries.
BAND = np.abs(np.arange(70)[:, None] * 4 - 40 - np.arange(270)) < 20
HEADS = ((2, 5, 3), (2, 7, 3), (2, 7, 4))

OPS = [
    OpInfo(F.attention, attention, HEADS),
    OpInfo(F.attention, attention, HEADS, (MASK,), label="masked_attention"),
    OpInfo(F.attention, attention, HEADS, (MASK[:, :1], True)),
    OpInfo(F.attention, attention, ((2, 3, 7, 1), (2, 1, 5, 1), (5, 1)), (None, True)),
    OpInfo(F.attention, attention, ((260, 5), (260, 5), (260, 19)), (None, True)),
    OpInfo(F.attention, attention, ((70, 17), (270, 17), (270, 2)), (BAND,)),
    *(
        make_recurrent_row(cell, step, *sizes)
        for cell, step in (("RNN", step_rnn), ("LSTM", step_lstm), ("GRU", step_gru))
        for sizes in (((), 7, 3, 19), ((3,), 2, 1, 5))
    ),
]
