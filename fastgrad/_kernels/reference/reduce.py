"""Reference sums, means and extrema."""

from typing import Any

import numpy as np

from fastgrad._kernels.reference.precision import as_reference
from fastgrad._kernels.types import Array


@as_reference
def reduce(op_name: str, x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    if op_name in ("max", "min"):
        return getattr(x, op_name)(axis=axes, keepdims=keepdims)
    if x.dtype.kind not in "fc":
        return getattr(x, op_name)(axis=axes, keepdims=keepdims)
    # NumPy adds rows sequentially, which loses precision in float32 on a long axis.
    total = x.sum(axis=axes, keepdims=keepdims, dtype=np.result_type(x.dtype, np.float64))
    if op_name == "mean":
        total = total / np.prod([x.shape[axis] for axis in axes])
    return total.astype(x.dtype.newbyteorder("="))
