"""Whole steps: each workload's loss, sizes and random arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from benchmarks import models

LEARNING_RATES = {"SGD": 0.01, "Adam": 0.001}
EPSILON = 1e-12  # frameworks apply Adam's eps differently, so it must be negligible


def sample_normal(*shape, fan_in=1):
    return np.asarray(np.random.randn(*shape) / np.sqrt(fan_in), np.float32)


def init_dense(*sizes):
    return [
        p
        for m, n in pairwise(sizes)
        for p in (sample_normal(m, n, fan_in=m), sample_normal(n, fan_in=100))
    ]


def init_filters(out_channels, channels, size):
    return sample_normal(out_channels, channels, size, size, fan_in=channels * size * size)


def init_norm(n):
    return [np.ones(n, np.float32), np.zeros(n, np.float32)]


def sample_labels(class_count, *shape):
    return np.random.randint(class_count, size=shape)


def make_start_point():
    return [np.array(0.5), np.array(2.0)], []


def sample_classification(batch, *sizes):
    return init_dense(*sizes), [sample_normal(batch, sizes[0]), sample_labels(sizes[-1], batch)]


def sample_regression(batch, *sizes):
    return init_dense(*sizes), [sample_normal(batch, sizes[0]), sample_normal(batch, sizes[-1])]


def sample_matrix_and_row(rows, columns):
    return [sample_normal(rows, columns), sample_normal(columns)], []


def sample_logits(batch, count):
    return [sample_normal(batch, count)], [sample_labels(count, batch)]


def sample_sequences(steps, batch, size, hidden):
    params = [*init_dense(size, 4 * hidden), sample_normal(hidden, 4 * hidden, fan_in=hidden)]
    return params, [sample_normal(steps, batch, size), sample_normal(steps, batch, hidden)]


def sample_attention(*shape):
    return [sample_normal(*shape) for _ in "qkv"], [sample_normal(*shape)]


def sample_cnn(batch, image_size, channels1, channels2):
    params = [
        init_filters(channels1, 1, 3),
        sample_normal(channels1),
        init_filters(channels2, channels1, 3),
        sample_normal(channels2),
    ]
    params += init_dense(channels2 * (image_size // 4) ** 2, 10)
    return params, [sample_normal(batch, 1, image_size, image_size), sample_labels(10, batch)]


def sample_resnet(batch, image_size):
    params = [init_filters(64, 3, 7), *init_norm(64)]
    for m, n in pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        params += [init_filters(n, m, 3), *init_norm(n), init_filters(n, n, 3), *init_norm(n)]
        params += [init_filters(n, m, 1), *init_norm(n)] if m != n else []
    return params + init_dense(512, 1000), [
        sample_normal(batch, 3, image_size, image_size),
        sample_labels(1000, batch),
    ]


def sample_transformer(batch, length, head_size, vocabulary_size):
    n = 4 * head_size
    params = [sample_normal(vocabulary_size, n, fan_in=n), sample_normal(length, n, fan_in=n)]
    for _ in range(2):
        params += init_norm(n) + init_dense(n, n, n, n, n) + init_norm(n) + init_dense(n, 4 * n, n)
    return params + init_norm(n), [
        sample_labels(vocabulary_size, batch, length),
        sample_labels(vocabulary_size, batch * length),
    ]


def sample_physics(count, width):
    points = np.linspace(-1, 1, count, dtype=np.float32)[:, None]
    source_term = -(np.pi**2) * np.sin(np.pi * points)
    return init_dense(1, width, width, 1), [points, source_term, np.float32([[-1], [1]])]


def perturb_sizes(sizes, seed):
    """Return `sizes`, each changed by up to 30%, or unchanged if `seed` is 0."""
    factors = np.random.default_rng(seed).uniform(0.7, 1.3, len(sizes))
    return tuple(map(round, (sizes * factors).tolist())) if seed else sizes


@dataclass
class Workload:
    loss: Callable
    sample: Callable
    sizes: tuple
    optimizer: str | None = None
    functional: bool = False  # fastgrad uses value_and_grad and apply, not backward and update
    is_in_mean: bool = True
    slow: bool = False

    def sample_arrays(self, size_seed):
        """Return the parameters and the data."""
        np.random.seed(0)
        return self.sample(*perturb_sizes(self.sizes, size_seed))


MNIST = 784, 200, 50, 10
WORKLOADS = {
    "scalar": Workload(models.compute_rosenbrock_loss, make_start_point, ()),
    "tiny-mlp": Workload(
        models.compute_classification_loss, sample_classification, (30, 2, 10, 3), "SGD"
    ),
    "dqn": Workload(
        models.compute_regression_loss, sample_regression, (32, 4, 128, 128, 2), "Adam"
    ),
    "mnist-mlp": Workload(
        models.compute_classification_loss, sample_classification, (100, *MNIST), "SGD"
    ),
    "big-batch": Workload(
        models.compute_classification_loss, sample_classification, (10_000, *MNIST), "SGD"
    ),
    "wide-mlp": Workload(
        models.compute_classification_loss,
        sample_classification,
        (100, 784, 1000, 1000, 10),
        "Adam",
    ),
    "chain": Workload(models.compute_chain_loss, sample_matrix_and_row, (1000, 1000)),
    "xent": Workload(models.compute_cross_entropy_loss, sample_logits, (512, 10_000)),
    "lstm": Workload(models.compute_lstm_loss, sample_sequences, (30, 32, 8, 64)),
    "cnn": Workload(models.compute_cnn_loss, sample_cnn, (64, 28, 16, 32)),
    "attention": Workload(models.compute_attention_loss, sample_attention, (16, 4, 64, 32)),
    "lstm-steps": Workload(
        models.compute_lstm_steps_loss, sample_sequences, (30, 32, 8, 64), is_in_mean=False
    ),
    "transformer": Workload(
        models.compute_transformer_loss,
        sample_transformer,
        (16, 64, 32, 65),
        "Adam",
        is_in_mean=False,
    ),
    "resnet18": Workload(
        models.compute_resnet18_loss, sample_resnet, (8, 112), is_in_mean=False, slow=True
    ),
    "scalar-functional": Workload(
        models.compute_rosenbrock_loss, make_start_point, (), None, True, False
    ),
    "tiny-functional": Workload(
        models.compute_classification_loss,
        sample_classification,
        (30, 2, 10, 3),
        "SGD",
        True,
        False,
    ),
    "mnist-functional": Workload(
        models.compute_classification_loss, sample_classification, (100, *MNIST), "SGD", True, False
    ),
    "physics": Workload(models.compute_physics_loss, sample_physics, (64, 32), "Adam", True, False),
}
