"""Reference implementations of the elementwise losses."""

from typing import Any

import numpy as np

from fastgrad._kernels.reference.precision import as_reference, promote_to_real
from fastgrad._kernels.reference.reduce import reduce
from fastgrad._kernels.types import Array


def sum_scaled(terms: Array, scale: float) -> Any:
    return reduce("sum", terms * scale, tuple(range(terms.ndim)), False)


@as_reference
def mean_squared_error(x: Array, t: Array, scale: float) -> Any:
    x, t = promote_to_real("mean_squared_error", x, t)
    return sum_scaled((x - t) ** 2, scale)


@as_reference
def sigmoid_cross_entropy(x: Array, t: Array, scale: float) -> Any:
    x, t = promote_to_real("sigmoid_cross_entropy", x, t)
    error = np.where(x > 0, 1 - t, -t)
    linear = np.where(error == 0, 0, error * x)  # an infinite logit that matches its target adds 0
    return sum_scaled(linear + np.log1p(np.exp(-np.abs(x))), scale)


@as_reference
def binary_cross_entropy(p: Array, t: Array, scale: float) -> Any:
    p, t = promote_to_real("binary_cross_entropy", p, t)
    return sum_scaled(
        (t - 1) * np.maximum(np.log1p(-p), -100) - t * np.maximum(np.log(p), -100), scale
    )
