"""Argument validation and weight initialization for layers."""

import math
import operator
from typing import Any

import numpy as np

from fastgrad.core.arrays import is_inexact
from fastgrad.parameters.parameter import Parameter


def validate_size(layer: object, name: str, value: Any) -> int:
    message = f"{type(layer).__name__}: {name} must be a positive integer, not {value!r}."
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(message) from None
    if size < 1:
        raise ValueError(message)
    return size


def validate_dtype(layer: object, dtype: Any) -> np.dtype[Any]:
    if not is_inexact(np.dtype(dtype)):
        raise TypeError(f"{type(layer).__name__}: dtype must be a float, not {np.dtype(dtype)}.")
    return np.dtype(dtype)


def initialize_weights(param: Parameter, shape: tuple[int, ...], fan_in: int, dtype: Any) -> None:
    """Fill an empty Parameter with normal values of variance 1 / fan_in."""
    scale = math.sqrt(1 / max(fan_in, 1))
    param.initialize(shape, lambda: (np.random.randn(*shape) * scale).astype(dtype))
