"""Arrays on an NVIDIA GPU, through CuPy. There, ops run as their reference implementations.

Attributes
----------
gpu_enable : bool
    Whether CuPy is installed and finds a GPU.
"""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgrad._kernels import devices
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import as_array
from fastgrad.core.variable import Variable

__all__ = ["as_cupy", "as_numpy", "get_array_module"]


def _has_gpu() -> bool:
    return bool(importlib.util.find_spec("cupy") and importlib.import_module("cupy").is_available())


def __getattr__(name: str) -> bool:
    if name != "gpu_enable":  # found on demand, because CuPy is slow to import
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _has_gpu()


def _get_data(x: Any) -> Array:
    return x.data if isinstance(x, Variable) else x


def get_array_module(x: Any) -> Any:
    """Return the array library that holds a Variable or array: ``numpy`` or ``cupy``."""
    values = x._get_array() if isinstance(x, Variable) and x._value is not None else x
    return devices.get_array_module(values)


def as_numpy(x: Any) -> Array:
    """Return the values of a Variable or array-like as a NumPy array."""
    return np.asarray(devices.to_host(_get_data(x)))


def as_cupy(x: Any) -> Array:
    """Return the values of a Variable or array-like on the GPU."""
    if not _has_gpu():
        raise RuntimeError(
            "the GPU needs CuPy (such as `pip install cupy-cuda13x`) and an NVIDIA card. "
            "Check cuda.gpu_enable before to_gpu()."
        )
    return importlib.import_module("cupy").asarray(as_array(_get_data(x)))


def move_variable(x: Variable, convert: Callable[[Any], Array]) -> None:
    """Move a Variable's values and gradient. An empty one's values go there when they come."""
    if x._value is None:
        convert(0)
        vars(x)["_pending_transfer"] = convert
        return
    x.data = convert(x)
    if x.grad is not None:
        move_variable(x.grad, convert)
