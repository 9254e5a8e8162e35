"""Determinants, whose first two derivatives are exact at singular matrices too."""

from typing import Any, NamedTuple

import numpy as np

from fastgrad._kernels.devices import get_array_module
from fastgrad._kernels.reference.scans import multiply_other_elements
from fastgrad._kernels.types import Array
from fastgrad.core.function import OUTPUT
from fastgrad.core.variable import Variable
from fastgrad.functions.array.diagonals import trace
from fastgrad.functions.linalg.linear_systems import inv
from fastgrad.functions.linalg.matrix_op import COLUMN, ROW, MatrixOp, as_matrix, keep_or_nan

# The third derivative cancels two orders of the inverse: its relative error is eps * condition**2.
MAX_CONDITION_NUMBER = 1e5


def expand_to_matrices(x: Variable) -> Variable:
    """Reshape one scalar for each matrix, so that it broadcasts against the batch."""
    return x.reshape((*x.shape, 1, 1))


class Det(MatrixOp):
    op_name = "det"
    output_axes = ((),)

    def compute(self, a: Array) -> Array:
        return np.linalg.det(a)

    def backward(self, gy: Variable) -> Variable:
        return expand_to_matrices(gy) * Cofactors()(self.inputs[0])


def det(a: Any) -> Variable:
    """Return the determinant of each matrix.

    The first and second derivatives are finite at singular matrices too.

    Examples
    --------
    >>> a = fg.Variable([[1.0, 2.0], [2.0, 4.0]])
    >>> F.det(a).backward()
    >>> a.grad
    variable([[ 4. -2.]
              [-2.  1.]])
    """
    return Det()(as_matrix("det", a))


def rotate_cofactors(u: Array, cofactors: Array, vh: Array) -> Array:
    """Return the cofactors of ``u @ s @ vh``, given those of s."""
    sign = np.linalg.det(u) * np.linalg.det(vh)
    return sign[..., None, None] * (u.conj() @ cofactors @ vh.conj())


class Cofactors(MatrixOp):
    """The first derivative of the determinant."""

    op_name = "det"

    def compute(self, a: Array) -> Array:
        determinant = np.linalg.det(a)
        if not (abs(determinant) < np.finfo(determinant.dtype).tiny).any():
            return determinant[..., None, None] * np.linalg.inv(a).swapaxes(ROW, COLUMN)
        u, s, vh = np.linalg.svd(a)
        eye = get_array_module(s).eye(s.shape[-1], dtype=bool)
        return rotate_cofactors(u, eye * multiply_other_elements(s)[..., None], vh)

    def backward(self, gy: Variable) -> Variable:
        return CofactorsDerivative()(self.inputs[0], gy)


class CofactorsDerivative(MatrixOp):
    """The second derivative along a direction, by SVD: the inverse would cancel if singular."""

    op_name = "det"

    def compute(self, a: Array, direction: Array) -> Array:
        u, s, vh = np.linalg.svd(a)
        eye = get_array_module(s).eye(s.shape[-1], dtype=bool)
        minors = ~eye * multiply_other_elements(np.where(eye, 1, s[..., None, :]))
        rotated = vh.conj() @ direction.swapaxes(ROW, COLUMN) @ u.conj()
        on_diagonal = minors @ np.diagonal(rotated, 0, ROW, COLUMN)[..., None]
        return rotate_cofactors(u, eye * on_diagonal - minors * rotated, vh)

    def backward(self, gy: Variable) -> tuple[Variable | None, Variable]:
        a, direction = self.inputs
        ga = compute_third_derivative(a, direction, gy) if self.needs[0] else None
        return ga, CofactorsDerivative()(a, gy)


def compute_third_derivative(a: Variable, first: Variable, second: Variable) -> Variable:
    """The gradient of the determinant's second derivative along two directions."""
    a = a.astype(complex if a.dtype.kind == "c" else float)
    inverse = inv(a)
    # Skeel's condition number, which does not depend on the scale of a's rows.
    condition = (abs(inverse.detach()) @ abs(a.detach())).sum(COLUMN, keepdims=True)
    inverse = keep_or_nan(condition < MAX_CONDITION_NUMBER, inverse)
    x, y = inverse @ first, inverse @ second
    tx, ty, txy = (expand_to_matrices(trace(z, 0, ROW, COLUMN)) for z in (x, y, x @ y))
    terms = (tx * ty - txy) * inverse + (x @ y + y @ x - tx * y - ty * x) @ inverse
    return expand_to_matrices(det(a)) * terms.mT


class SlogdetResult(NamedTuple):
    sign: Variable
    logabsdet: Variable


class Slogdet(MatrixOp):
    op_name = "slogdet"
    saved_for_backward = (0, OUTPUT)
    output_axes = ((), ())

    def compute(self, a: Array) -> Any:
        return np.linalg.slogdet(a)

    def backward(self, gsign: Variable, glog: Variable) -> Variable:
        (a,) = self.inputs
        if a.dtype.kind == "c":  # the sign of a real matrix is locally constant
            glog = glog + 1j * (gsign * self.get_output(0)).imag
        return expand_to_matrices(glog) * inv(a).mT


def slogdet(a: Any) -> SlogdetResult:
    """Return the `sign` of each determinant, and `logabsdet`, which cannot overflow."""
    return SlogdetResult(*Slogdet()(as_matrix("slogdet", a)))
