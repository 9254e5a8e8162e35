"""Diagonals and triangles of matrices."""

import operator
from typing import Any

import numpy as np

from fastgrad._kernels.drivers import joins as kernels
from fastgrad._kernels.drivers.gather_scatter import GatherSpec
from fastgrad._kernels.types import Array
from fastgrad.core.config import NAMING
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.indexing import Gather
from fastgrad.functions.array.shapes import moveaxis
from fastgrad.functions.masks import LinearOp
from fastgrad.functions.math.reductions import sum as sum_axes
from fastgrad.functions.named_axes import Axis


class Triangle(LinearOp):
    k: int
    is_lower: bool

    def forward(self, x: Array) -> Array:
        return kernels.extract_triangle(x, self.k, self.is_lower)

    def backward(self, gy: Variable) -> Variable:
        return Triangle(self.k, self.is_lower)(gy)


def tril(x: Any, k: int = 0) -> Variable:
    """Zero the elements above the k-th diagonal of the last two axes."""
    return Triangle(operator.index(k), True)(x)


def triu(x: Any, k: int = 0) -> Variable:
    """Zero the elements below the k-th diagonal of the last two axes."""
    return Triangle(operator.index(k), False)(x)


def diagonal(x: Any, offset: int = 0, axis1: Axis = 0, axis2: Axis = 1) -> Variable:
    """Replace two axes by a new last one, which holds the elements ``[i, i + offset]``."""
    x, offset = as_operand(x), operator.index(offset)
    axes = named_axes.resolve_axes("diagonal", x, (axis1, axis2))
    if axes != (x.ndim - 2, x.ndim - 1):
        x = moveaxis(x, axes, (-2, -1))
    rows, columns = x.shape[-2:]
    first_row, stride = max(-offset, 0), columns + 1
    stop_row = max(min(rows, columns - offset), first_row)
    flat_indices = np.arange(first_row * stride + offset, stop_row * stride + offset, stride)
    y, _ = Gather(GatherSpec("diagonal", x.ndim - 2, x.ndim))(x, flat_indices)
    if x.names and NAMING.get():
        y._names = named_axes.normalize_names([*x.names[:-2], None])
    return y


def trace(x: Any, offset: int = 0, axis1: Axis = 0, axis2: Axis = 1) -> Variable:
    """Return the sum of a `diagonal`."""
    return sum_axes(diagonal(x, offset, axis1, axis2), -1)
