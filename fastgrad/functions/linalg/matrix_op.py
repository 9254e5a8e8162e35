"""The base class and helpers of the ops that call LAPACK on batches of matrices."""

import math
from typing import Any, ClassVar

import numpy as np

from fastgrad._kernels.devices import get_array_module
from fastgrad._kernels.reference.precision import is_half, promote_half
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import get_gradient_dtype
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.joins import concatenate
from fastgrad.functions.math.selections import where
from fastgrad.functions.math.signs import conj

ROW, COLUMN = -2, -1
LAPACK_TOLERANCE = 1e-13  # NumPy factorizes every dtype in float64, with about this relative error


def adjoint(x: Variable) -> Variable:
    return conj(x).mT


def symmetrize(x: Any) -> Any:
    """Return the Hermitian part of an array or Variable. Halving first avoids overflow."""
    half = x / 2
    return half + half.conj().swapaxes(ROW, COLUMN)


def as_matrix(op: str, a: Any, is_square: bool = True) -> Variable:
    x = as_operand(a)
    if x.ndim < 2 or (is_square and x.shape[ROW] != x.shape[COLUMN]):
        raise ValueError(
            f"{op}: expected a {'square ' * is_square}matrix or a batch of them, "
            f"but got {named_axes.describe_type(x)}."
        )
    return x


def is_significant(x: Variable, scale: Variable) -> Variable:
    """Return where |x| exceeds the rounding error of numbers of magnitude `scale`."""
    epsilon = float(np.finfo(np.float32 if is_half(x) else x.dtype).eps)
    return abs(x.detach()) > max(2 * epsilon, LAPACK_TOLERANCE) * scale


def keep_or_nan(condition: Variable, x: Variable) -> Variable:
    """Return x, with NaN where `condition` is false: a rule must not divide by rounding error."""
    return where(condition, x, math.nan)


class MatrixOp(Op):
    """An op that runs `compute` on the last two axes, in at least single precision."""

    takes_complex = True
    op_name: ClassVar[str] = ""
    # For each output, the input axes whose names its non-batch axes take.
    output_axes: ClassVar[tuple[tuple[int | None, ...], ...]] = ()

    def compute(self, *arrays: Any, **_: Any) -> Any:
        raise NotImplementedError

    def output_names(self, a: Variable, *_: Variable) -> Any:
        names = [select_matrix_names(a, axes) for axes in self.output_axes]
        return names if len(names) > 1 else names[0]

    def forward(self, *arrays: Array) -> Any:
        try:
            ys = self.compute(*map(promote_half, arrays))
        except np.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(
                f"{self.op_name}: {str(error).lower()} (shape {arrays[0].shape})."
            ) from None
        ys = tuple(ys) if isinstance(ys, tuple) else (ys,)
        if all(map(is_half, arrays)):
            return tuple([y.astype(arrays[0].dtype) for y in ys])
        return ys


def select_matrix_names(a: Variable, axes: tuple[int | None, ...]) -> named_axes.Names:
    return named_axes.select_names(a, [*range(a.ndim - 2), *axes])


class ArbitraryColumns(Op):
    """Attach to the matrix a the columns that complete a basis. They must receive no gradient."""

    message: str
    saved_for_backward = ()
    takes_complex = True

    def output_names(self, a: Variable, columns: Variable) -> None:
        return None

    def forward(self, a: Array, columns: Array) -> Array:
        return columns.view()

    def backward(self, gy: Variable) -> tuple[Variable, None]:
        return RequireZeroGradient(self.message, self.inputs[0].shape)(gy), None


class RequireZeroGradient(Op):
    """Raise for a nonzero gradient, and otherwise return zeros of `shape`."""

    message: str
    shape: tuple[int, ...]
    saved_for_backward = ()
    takes_complex = True

    def forward(self, gradient: Array) -> Array:
        if gradient.any():
            raise ValueError(self.message)
        return get_array_module(gradient).zeros(self.shape, gradient.dtype)

    def backward(self, gy: Variable) -> Variable:
        x = self.inputs[0]
        return as_operand(np.full(x.shape, math.nan, get_gradient_dtype(x.dtype))) + gy.sum()


def complete_basis(op: str, remedy: str, a: Variable, q: Variable, columns: Variable) -> Variable:
    """Append to q, a factor of a, the remaining `columns` of an orthonormal basis."""
    if not columns.shape[COLUMN]:
        return q
    message = (
        f"{op}: the vectors after the first {q.shape[COLUMN]} are arbitrary and have no gradient; "
        f"use {remedy}."
    )
    return concatenate([q, ArbitraryColumns(message)(a, columns)], COLUMN)
