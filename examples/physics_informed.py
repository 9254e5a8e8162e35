"""Solve u'' = -pi^2 sin(pi x) with u(-1) = u(1) = 0, by training a network on the equation alone.

The exact solution is sin(pi x).
"""

import argparse
from itertools import pairwise

import numpy as np

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L

SIZES = 1, 32, 32, 1
POINTS = np.linspace(-1, 1, 64, dtype=np.float32)[:, None]
SOURCE_TERM = -(np.pi**2) * np.sin(np.pi * POINTS)
BOUNDARY_POINTS = np.float32([[-1], [1]])


def initialize_params():
    return [p for sizes in pairwise(SIZES) for p in L.Linear.init_kaiming(*sizes)]


def apply_network(params, x):
    cursor = fg.ParamCursor(params)
    first, second, third = (L.Linear.bind(cursor) for _ in range(3))
    return third(F.tanh(second(F.tanh(first(x)))))


def differentiate(u):
    """Each row of u(x) depends on its own row of x, so the sum's gradient is du/dx."""
    return fg.grad(lambda x: F.sum(u(x)))


def compute_loss(params):
    def u(x):
        return apply_network(params, x)

    residual = differentiate(differentiate(u))(POINTS) - SOURCE_TERM
    return F.mean(residual**2) + 10 * F.mean(u(BOUNDARY_POINTS) ** 2)


def train_step(params, optimizer):
    value, grads = fg.value_and_grad(params, compute_loss)
    return optimizer.apply(params, grads), value


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args(argv)

    np.random.seed(0)
    params = initialize_params()
    optimizer = fg.optimizers.Adam(fg.optimizers.cosine(0.01, args.steps))
    for index in range(args.steps):
        params, value = train_step(params, optimizer)
        if index % 500 == 0:
            print(f"step {index}: loss {value:.3g}")
    x = np.linspace(-1, 1, 501, dtype=np.float32)[:, None]
    error = np.abs(apply_network(params, x).data - np.sin(np.pi * x)).max()
    print(f"maximum absolute error: {error:.2g}")
    return error


if __name__ == "__main__":
    main()
