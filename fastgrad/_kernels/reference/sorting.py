"""Stable argsort, and the reference implementations of argmax and top-k."""

import numpy as np

from fastgrad._kernels.reference.precision import promote_half
from fastgrad._kernels.types import Array

MAX_SHORT_ROW = 64  # elements; up to this length, a stable sort is the fastest method


def find_extreme_indices(op_name: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    return getattr(promote_half(x), op_name)(axis, keepdims=keepdims)


def argsort_rows(rows: Array, descending: bool) -> Array:
    """Return the stable argsort of the last axis."""
    if descending:  # reversed twice, so that ties keep their order
        return rows.shape[-1] - 1 - argsort_rows(rows[..., ::-1], False)[..., ::-1]
    if rows.shape[-1] > MAX_SHORT_ROW and rows.dtype.kind == "f":
        # NumPy's unstable sort is several times faster, and equivalent if there are no ties.
        order = rows.argsort(-1)
        values = np.take_along_axis(rows, order, -1)
        has_ties = ~(values[..., :-1] < values[..., 1:]).all(-1)
        if not has_ties.all():
            if has_ties.any():
                order[has_ties] = rows[has_ties].argsort(-1, kind="stable")
            return order
    return rows.argsort(-1, kind="stable")


def find_top_k_indices(rows: Array, k: int) -> Array:
    """Return the first k indices of the descending `argsort_rows`, by a partition if possible."""
    if rows.shape[-1] > MAX_SHORT_ROW and k and rows.dtype.kind != "c":
        indices = rows.argpartition(-k, -1)[..., -k:]
        kth_value = np.take_along_axis(rows, indices[..., :1], -1)
        if np.count_nonzero(rows < kth_value) == rows.size - indices.size:  # no tie is split
            indices = np.sort(indices, -1)
            order = argsort_rows(np.take_along_axis(rows, indices, -1), True)
            return np.take_along_axis(indices, order, -1)
    return argsort_rows(rows, True)[..., :k]
