"""Reference implementations of softmax and the cross-entropy."""

from typing import Any

import numpy as np

from fastgrad._kernels.devices import to_same_device
from fastgrad._kernels.reference.precision import as_reference, is_half, promote_half
from fastgrad._kernels.types import Array


@as_reference
def softmax(x: Array, axis: int, is_log: bool) -> Array:
    x = x * 1.0
    shifted = x - x.max(axis=axis, keepdims=True) if x.size else x
    exponentials = np.exp(shifted)
    total = exponentials.sum(axis=axis, keepdims=True)
    return shifted - np.log(total) if is_log else exponentials / total


def cross_entropy(
    x: Array, t: Array, count: int, smoothing: float, ignore_label: int | None
) -> Any:
    """Sum the losses of x's rows, and divide by `count`. `t` is labels or dense targets."""
    promoted, classes, is_counted = promote_half(x), x.shape[-1], True
    if t.dtype.kind == "i":
        labels = to_same_device(t, x).reshape(*x.shape[:-1], 1)
        is_counted = True if ignore_label is None else labels != ignore_label
        t = (labels == np.arange(classes, like=x)).astype(np.result_type(promoted.dtype, 1.0))
    with np.errstate(all="ignore"):
        t = (promote_half(t) * (1 - smoothing) + smoothing / classes) * is_counted
        terms = t * -softmax(promoted, x.ndim - 1, True)
        loss = np.where(t == 0, 0, terms).sum() / max(count, 1)  # 0 * -inf adds nothing
    return loss.astype(x.dtype) if is_half(x) else loss
