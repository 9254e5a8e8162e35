"""Cholesky and QR factorizations.

The rules use the literature's convention for complex gradients, so they conjugate what they
receive and return.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgrad._kernels.types import Array
from fastgrad.core.function import OUTPUT
from fastgrad.core.variable import Variable
from fastgrad.functions.array.diagonals import diagonal, tril
from fastgrad.functions.array.joins import concatenate
from fastgrad.functions.array.padding import pad
from fastgrad.functions.linalg.linear_systems import Solve, inv
from fastgrad.functions.linalg.matrix_op import (
    COLUMN,
    ROW,
    MatrixOp,
    adjoint,
    as_matrix,
    complete_basis,
    is_significant,
    keep_or_nan,
    symmetrize,
)
from fastgrad.functions.math.signs import conj


def mirror_lower_triangle(x: Variable) -> Variable:
    """Return the Hermitian matrix that has the lower triangle of x."""
    return symmetrize(tril(x) + tril(x, -1))


class Cholesky(MatrixOp):
    op_name = "cholesky"
    saved_for_backward = (OUTPUT,)
    output_axes = ((ROW, COLUMN),)

    def compute(self, a: Array) -> Array:
        return np.linalg.cholesky(symmetrize(a))

    def backward(self, gy: Variable) -> Variable:
        lower = self.get_output()
        squares = abs(lower.detach()) ** 2
        is_definite = is_significant(diagonal(squares, 0, ROW, COLUMN), squares.sum(COLUMN))
        # NumPy has no triangular solver, so each `solve` would factorize again.
        inverse = keep_or_nan(is_definite[..., None], inv(lower))
        middle = mirror_lower_triangle(adjoint(lower) @ conj(gy))
        return conj(symmetrize(adjoint(inverse) @ middle @ inverse)) / 2


def cholesky(a: Any) -> Variable:
    """Return the lower triangular L for which ``L @ L.conj().mT`` is the positive definite a.

    Both triangles of a are read, and averaged, so the gradient is symmetric.
    """
    return Cholesky()(as_matrix("cholesky", a))


class QRResult(NamedTuple):
    Q: Variable
    R: Variable


class QR(MatrixOp):
    """The reduced factors. The residual has the other columns of Q, in mode "complete"."""

    mode: Any
    op_name = "qr"
    saved_for_backward = (OUTPUT, OUTPUT - 1)
    residual_count = 1
    output_axes = ((ROW, None), (None, COLUMN))

    def compute(self, a: Array) -> Any:
        (q, r), k = np.linalg.qr(a, self.mode), min(a.shape[-2:])
        return q[..., :k], r[..., :k, :], q[..., k:].copy()

    def backward(self, gq: Variable, gr: Variable) -> Variable:
        q, r, gq, gr = self.get_output(0), self.get_output(1), conj(gq), conj(gr)
        k, n = r.shape[-2:]
        if k == n:
            return conj(compute_tall_qr_gradient(q, r, gq, gr))
        gq = gq + q @ (r[..., k:] @ adjoint(gr[..., k:]))
        left = compute_tall_qr_gradient(q, r[..., :k], gq, gr[..., :k])
        return conj(concatenate([left, q @ gr[..., k:]], COLUMN))


def compute_tall_qr_gradient(q: Variable, r: Variable, gq: Variable, gr: Variable) -> Variable:
    middle = mirror_lower_triangle(r @ adjoint(gr) - adjoint(gq) @ q)
    column_norms = abs(r.detach()).sum(ROW)
    is_independent = is_significant(diagonal(r.detach(), 0, ROW, COLUMN), 8 * column_norms)
    r = keep_or_nan(is_independent[..., None, :], r)
    return adjoint(Solve()(r, adjoint(gq + q @ middle)))


def qr(a: Any, mode: str = "reduced") -> QRResult:
    """Return `Q` with orthonormal columns and the upper triangular `R`, whose product is a.

    In mode "complete" Q is square. The gradient is NaN unless the first ``min(m, n)`` columns of
    a are linearly independent.
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}.")
    a = as_matrix("qr", a, False)
    q, r, other_columns = QR(mode)(a)
    if extra_count := other_columns.shape[COLUMN]:
        r = pad(r, {ROW: (0, extra_count)})
    return QRResult(complete_basis("qr", "mode='reduced'", a, q, other_columns), r)
