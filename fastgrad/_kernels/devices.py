"""Helpers for code that runs on NumPy and CuPy arrays, where NumPy's dispatch is not enough."""

import sys
from typing import Any

import numpy as np

from fastgrad._kernels.types import Array


def is_on_gpu(x: Any) -> bool:
    return type(x).__module__ == "cupy"


def is_array(x: Any) -> bool:
    """Return whether x is a NumPy or CuPy array."""
    return isinstance(x, np.ndarray) or is_on_gpu(x)


def get_array_module(*arrays: Any) -> Any:
    return sys.modules["cupy"] if any(map(is_on_gpu, arrays)) else np


def to_host(x: Array) -> Array:
    return x.get() if is_on_gpu(x) else x


def to_same_device(x: Array, template: Array) -> Array:
    """Return x, on the device of `template`."""
    return sys.modules["cupy"].asarray(x) if is_on_gpu(template) else to_host(x)


def zero_like(x: Any) -> Array:
    """Return a 0-d zero of x's dtype and device."""
    return get_array_module(x).zeros((), np.result_type(getattr(x, "dtype", x)))


def where(condition: Any, a: Any, b: Any) -> Array:
    library = get_array_module(condition, a, b)
    return library.where(library.asarray(condition), a, b)


def have_equal_bytes(a: Array, b: Array) -> bool:
    return bool((a.ravel().view(np.uint8) == b.ravel().view(np.uint8)).all())


def move_to_one_device(op: str, arrays: list[Any], is_pinned: list[bool]) -> tuple[Any, ...]:
    """Return the operands of an op, with unpinned ones copied to the GPU if another is there."""
    template = next(filter(is_on_gpu, arrays), None)
    if template is None:
        return tuple(arrays)
    if any(flag and not is_on_gpu(x) for x, flag in zip(arrays, is_pinned, strict=True)):
        raise TypeError(f"{op}: one Variable is on the GPU and one is not; call to_gpu() on it.")
    return tuple(to_same_device(x, template) if type(x) is np.ndarray else x for x in arrays)
