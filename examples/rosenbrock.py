"""Find the minimum of the Rosenbrock function, at (1, 1), in three ways. The last needs SciPy."""

import argparse

import numpy as np

import fastgrad as fg


def rosenbrock(x):
    a, b = x
    return 100 * (b - a**2) ** 2 + (a - 1) ** 2


def minimize_by_descent(x):
    gradient = fg.grad(rosenbrock)
    for _ in range(20_000):
        x = x - 1e-3 * gradient(x)
    return x


def minimize_by_newton(x):
    gradient, hessian = fg.grad(rosenbrock), fg.hessian(rosenbrock)
    for _ in range(10):
        x = x - np.linalg.solve(hessian(x), gradient(x))
    return x


def minimize_with_scipy(x):
    from scipy.optimize import minimize

    return minimize(
        fg.value_and_grad(rosenbrock),
        x,
        method="trust-ncg",
        jac=True,
        hessp=lambda x, v: fg.hvp(rosenbrock, x, v),
        tol=1e-10,
    ).x


METHODS = {
    "descent": minimize_by_descent,
    "newton": minimize_by_newton,
    "scipy": minimize_with_scipy,
}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    minima = {}
    for name in parser.parse_args(argv).methods:
        minima[name] = METHODS[name](np.array([0.0, 2.0]))
        print(f"{name}: {minima[name]}")
    return minima


if __name__ == "__main__":
    main()
