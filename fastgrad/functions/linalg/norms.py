"""Norms of vectors and matrices."""

import math
from typing import Any

import numpy as np

from fastgrad._kernels.drivers.moments import euclidean_norm
from fastgrad._kernels.reference.precision import is_half
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import is_inexact
from fastgrad.core.function import OUTPUT
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.shapes import moveaxis, reshape_with_names
from fastgrad.functions.linalg.spectral import svd
from fastgrad.functions.math.arithmetic import div_by_norm
from fastgrad.functions.math.powers import Pow
from fastgrad.functions.math.reductions import Reduction
from fastgrad.functions.math.selections import threshold_backward
from fastgrad.functions.math.signs import conj
from fastgrad.functions.named_axes import Axes


class EuclideanNorm(Reduction):
    saved_for_backward = (0, OUTPUT)
    takes_complex = True

    def forward(self, x: Array) -> Array:
        return euclidean_norm(x, self.axes, self.keepdims)

    def backward(self, gy: Variable) -> Variable:
        # gy stays outside `div_by_norm`, so that the NaN of a second derivative at 0 propagates.
        scale = gy * div_by_norm(1, self.get_output())
        return conj(self.inputs[0]) * self.broadcast_to_input(scale)


class SubgradientPow(Pow):
    """``a ** b`` for a constant b. At ``a == 0`` its derivative is 0, and higher ones are NaN."""

    def rule(self, gy: Variable, a: Variable, b: Variable, y: Variable) -> Any:
        return gy * (b * div_by_norm(threshold_backward(y, a), a)), 0  # y is inf if b < 0


def compute_vector_norm(x: Variable, p: float, axes: tuple[int, ...], keepdims: bool) -> Variable:
    if p == 2:
        return EuclideanNorm(axes, keepdims)(x)
    magnitudes = abs(x)
    if p == 0:
        return (magnitudes != 0).astype(magnitudes.dtype).sum(axes, keepdims=keepdims)
    if p == 1 or (p == math.inf and not x.size):
        return magnitudes.sum(axes, keepdims=keepdims)
    if math.isinf(p):
        return (magnitudes.max if p > 0 else magnitudes.min)(axes, keepdims=keepdims)
    return SubgradientPow()(SubgradientPow()(magnitudes, p).sum(axes, keepdims=keepdims), 1 / p)


def compute_matrix_norm(x: Variable, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Variable:
    value_axes: tuple[int, ...]
    if ord in ("nuc", 2, -2):
        values = svd(moveaxis(x, axes, (-2, -1)), compute_uv=False)
        value_axes = (values.ndim - 1,)
    else:
        values, value_axes = abs(x).sum(axes[math.isinf(ord)], keepdims=True), axes
    p = 1 if ord == "nuc" else math.copysign(math.inf, ord)
    y = compute_vector_norm(values, p, value_axes, False)
    if not keepdims:
        return y
    shape = tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)])
    return reshape_with_names(y, shape, x.names)


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Return a vector or matrix norm, as `numpy.linalg.norm` does.

    At 0, the gradient is the subgradient 0, and second derivatives are NaN.

    Parameters
    ----------
    x : array_like
    ord : number, "fro" or "nuc", optional
        Any number for vectors; 1, 2, inf, their negatives or a string for matrices. By default,
        the root of the sum of squares, over any number of axes.
    axis : axis or pair of axes, optional
        The axes of the vectors or matrices.
    keepdims : bool

    Examples
    --------
    >>> F.norm([[3.0, 4.0], [0.0, 1.0]], axis=1)
    variable([5. 1.])
    """
    x = as_operand(x)
    axes = named_axes.resolve_axes("norm", x, axis)
    if is_half(x):
        return norm(x.astype(np.float32), ord, axes, keepdims).astype(x.dtype)
    if not is_inexact(x.dtype):
        x = x.astype(np.float64)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return EuclideanNorm(axes, keepdims)(x)
    if len(axes) == 1 and not isinstance(ord, str):
        return compute_vector_norm(x, float(ord), axes, keepdims)
    if len(axes) == 2 and ord in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        return compute_matrix_norm(x, ord, axes, keepdims)
    raise ValueError(
        f"norm: there is no norm of order {ord!r} over {len(axes)} axes of "
        f"{named_axes.describe_type(x)}. One axis takes a number; two take 'fro', 'nuc', "
        "or 1, 2 or inf with either sign."
    )
