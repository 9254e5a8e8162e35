"""Dropout."""

from typing import Any

import numpy as np

from fastgrad._kernels.drivers import dropout as kernel
from fastgrad._kernels.types import Array
from fastgrad.core.config import TRAINING
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable, as_operand, wrap_output
from fastgrad.functions.array.shapes import view_if_parameter
from fastgrad.functions.masks import attach_mask, merge_masks
from fastgrad.functions.random_tape import draw_seed


class Dropout(Op):
    ratio: float
    saved_for_backward = (1,)
    takes_complex = True

    def forward(self, x: Array, seed: Array) -> Array:
        return kernel.dropout(x, self.ratio, int(seed))

    def backward(self, gy: Variable) -> Any:
        return Dropout(self.ratio)(gy, self.inputs[1]), None

    def backward_masked(self, gy: Variable, masks: list[Variable]) -> Any:
        return attach_mask(self.backward(gy)[0], merge_masks(masks, gy)), None


def validate_dropout_ratio(op: str, ratio: float) -> float:
    if not 0 <= ratio <= 1:
        raise ValueError(f"{op}: dropout_ratio must be from 0 to 1, not {ratio}.")
    return ratio


def dropout(x: Any, dropout_ratio: float = 0.5) -> Variable:
    """Zero each value with probability `dropout_ratio`, and scale the rest to keep the mean.

    In `test_mode` it returns x. Otherwise it draws one seed from ``np.random``. The mask depends
    only on that seed and x's shape, not on the machine or the number of threads.

    Examples
    --------
    >>> np.unique(F.dropout(np.ones(100), 0.75).data)
    array([0., 4.])
    """
    if validate_dropout_ratio("dropout", dropout_ratio) == 0 or not TRAINING.get():
        return view_if_parameter(as_operand(x))
    seed = wrap_output(np.array(draw_seed()))
    return Dropout(float(dropout_ratio))(x, seed)
