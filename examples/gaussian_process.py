"""Fit a Gaussian process to noisy samples of a sine. Its likelihood is written in plain NumPy."""

import argparse

import numpy as np

import fastgrad as fg


def compute_covariance(log_params, a, b):
    distance = (a[:, None] - b) / np.exp(log_params["length"])
    return np.exp(2 * log_params["signal"] - distance**2 / 2)


def compute_noisy_covariance(log_params, x):
    return compute_covariance(log_params, x, x) + np.exp(2 * log_params["noise"]) * np.eye(len(x))


def compute_negative_log_likelihood(log_params, x, y):
    factor = np.linalg.cholesky(compute_noisy_covariance(log_params, x))
    whitened = np.linalg.solve(factor, y)
    log_determinant = 2 * np.sum(np.log(np.diagonal(factor)))
    return (np.sum(whitened**2) + log_determinant + len(x) * np.log(2 * np.pi)) / 2


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args(argv)

    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 80)
    y = np.sin(2 * x) + rng.normal(0, 0.1, len(x))
    log_params = {"length": 0.0, "signal": 0.0, "noise": 0.0}  # log scale keeps them positive
    gradient, optimizer = fg.grad(compute_negative_log_likelihood), fg.optimizers.Adam(0.1)
    for _ in range(args.steps):
        log_params = optimizer.apply(log_params, gradient(log_params, x, y))

    grid = np.linspace(-3, 3, 200)
    mean = compute_covariance(log_params, grid, x) @ np.linalg.solve(
        compute_noisy_covariance(log_params, x), y
    )
    fit = {name: np.exp(value) for name, value in log_params.items()}
    fit["error"] = np.sqrt(np.mean((mean - np.sin(2 * grid)) ** 2))
    print(", ".join(f"{name} {value:.3f}" for name, value in fit.items()))
    return fit


if __name__ == "__main__":
    main()
