"""In-place assignment."""

import numpy as np

from fastgrad._kernels.types import Array
from fastgrad.core.arrays import is_inexact
from fastgrad.core.function import Op


class Assign(Op):
    """Writes `source` into `target`, which keeps its dtype and memory layout."""

    differentiable = False
    mutated_inputs = (0,)

    def forward(self, target: Array, source: Array) -> tuple[()]:
        if source.shape != target.shape:
            raise ValueError(
                f"in-place assignment: the result has shape {source.shape}, but the Parameter has "
                f"shape {target.shape}. To change its shape, assign to its `data`."
            )
        if is_inexact(target.dtype):  # NumPy has no casting rules for bfloat16
            can_cast = source.dtype.kind != "c" or target.dtype.kind == "c"
        else:
            can_cast = np.can_cast(source.dtype, target.dtype, "same_kind")
        if not can_cast:
            raise TypeError(
                f"in-place assignment: the result has dtype {source.dtype}, but the Parameter has "
                f"dtype {target.dtype}. To change its dtype, assign to its `data`."
            )
        target[...] = source
        return ()


ASSIGN = Assign()
