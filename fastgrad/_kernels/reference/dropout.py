"""Reference implementation of dropout."""

import numpy as np

from fastgrad._kernels.reference.precision import as_reference
from fastgrad._kernels.types import Array


@as_reference
def dropout(x: Array, first_key: int, second_key: int, threshold: int, scale: float) -> Array:
    bits = np.arange(x.size, like=x).astype(np.uint32) * 0x9E3779B9 + first_key
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
    bits = (bits ^ (bits >> 15) ^ second_key) * 0x735A2D97
    return np.where((bits >> 1 > threshold).reshape(x.shape), x * scale, 0)
