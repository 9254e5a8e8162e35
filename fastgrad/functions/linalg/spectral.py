"""Hermitian eigendecomposition and singular value decomposition.

The vectors and the values are separate ops, so the vectors' rule, which divides by the gaps
between values, runs only if the loss depends on the vectors. It skips the vectors that indexing
did not select. A gradient that is merely equal to 0 is no reason to skip: 0 / 0 has a nonzero
limit for the matrix logarithm at the identity, for example.

The rules use the literature's convention for complex gradients, so they conjugate what they
receive and return.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastgrad._kernels.types import Array
from fastgrad.core.config import NAMING
from fastgrad.core.function import OUTPUT, Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.array.shapes import copy
from fastgrad.functions.linalg.matrix_op import (
    COLUMN,
    ROW,
    MatrixOp,
    adjoint,
    as_matrix,
    complete_basis,
    is_significant,
    keep_or_nan,
    select_matrix_names,
    symmetrize,
)
from fastgrad.functions.masks import merge_masks
from fastgrad.functions.math.broadcasting import broadcast_to
from fastgrad.functions.math.selections import where
from fastgrad.functions.math.signs import conj


class CheckPhaseInvariance(Op):
    """Raise if the loss changes with the phase of complex vectors, which is arbitrary."""

    op: str
    differentiable = False

    def forward(self, rotation: Array, gradient: Array) -> tuple[()]:
        if abs(np.diagonal(rotation, 0, ROW, COLUMN)).max() > 1e-3 * abs(gradient).max() + 1e-6:
            raise ValueError(
                f"{self.op}: the result depends on the arbitrary phase of complex vectors, "
                "so it has no gradient. Use their abs(), or products with their conjugates."
            )
        return ()


def subtract_adjoint(x: Variable) -> Variable:
    return x - adjoint(x)


def divide_by_gaps(x: Variable, gaps: Variable, values: Variable, is_used: Any) -> Variable:
    """Return ``x / gaps`` where `is_used`, and 0 elsewhere.

    A gap within the rounding error of `values`, a row vector, gives NaN.
    """
    magnitudes = abs(values.detach())
    scale = magnitudes.max(COLUMN, keepdims=True) + 8 * magnitudes
    return x / where(is_used, keep_or_nan(is_significant(gaps, scale), gaps), math.inf)


def find_used_pairs(is_used: Variable) -> Variable:
    """Return the off-diagonal pairs of columns of which at least one is used."""
    return (is_used | is_used.mT) & ~np.eye(is_used.shape[COLUMN], dtype=bool)


class SpectralVectors(MatrixOp):
    """An op whose output has vectors as columns, and whose first residual has their values."""

    saved_for_backward = (OUTPUT,)
    needs_index_masks = True

    def compute_gradient(self, vectors: Variable, gy: Variable, mask: Variable) -> Variable:
        raise NotImplementedError

    def backward(self, gy: Variable) -> Variable:
        return self.backward_masked(gy, [as_operand(True)])

    def backward_masked(self, gy: Variable, masks: list[Any]) -> Variable:
        if not gy.size:
            return broadcast_to(gy.sum(), self.inputs[0].shape)
        mask = broadcast_to(merge_masks(masks, gy), gy.shape)
        return conj(self.compute_gradient(self.get_output(), conj(gy), mask))


class SpectralValues(MatrixOp):
    """Attach to the matrix a the `values` that a `SpectralVectors` op computed from it."""

    saved_for_backward = (1,)
    output_axes = ((None,),)

    def forward(self, a: Array, vectors: Array, values: Array) -> Array:
        return values.copy()

    def split_vectors(self, vectors: Variable) -> tuple[Variable, Variable]:
        raise NotImplementedError

    def backward(self, gy: Variable) -> tuple[Variable, None, None]:
        left, right = self.split_vectors(self.inputs[1])
        return conj(left * gy[..., None, :]) @ right.mT, None, None


class Eigenvalues(SpectralValues):
    def split_vectors(self, vectors: Variable) -> tuple[Variable, Variable]:
        return vectors, vectors


class Eigenvectors(SpectralVectors):
    triangle: Any  # the signs of the vectors depend on which triangle LAPACK reads
    op_name = "eigh"
    residual_count = 1
    output_axes = ((ROW, None),)

    def compute(self, a: Array) -> Any:
        return np.linalg.eigh(symmetrize(a), self.triangle)[::-1]

    def compute_gradient(self, vectors: Variable, gy: Variable, mask: Variable) -> Variable:
        w = Eigenvalues()(self.inputs[0], vectors, self.residuals[0])[..., None, :]
        vh = adjoint(vectors)
        rotation = subtract_adjoint(vh @ gy)
        if gy.dtype.kind == "c":
            CheckPhaseInvariance("eigh")(rotation, gy)
        pairs = find_used_pairs(mask.any(ROW, keepdims=True))
        return vectors @ divide_by_gaps(rotation / 2, w - w.mT, w, pairs) @ vh


class EighResult(NamedTuple):
    eigenvalues: Variable
    eigenvectors: Variable


def decompose_hermitian(a: Any, triangle: str) -> EighResult:
    a = as_matrix("eigh", a)
    vectors, values = Eigenvectors(triangle)(a)
    return EighResult(Eigenvalues()(a, vectors, values), copy(vectors))


def eigh(a: Any) -> EighResult:
    """Return a symmetric or Hermitian matrix's ascending `eigenvalues`, and `eigenvectors`.

    The vectors are columns. Both triangles of a are read, and averaged, so the gradient is
    symmetric. Repeated eigenvalues have a gradient. Their second derivatives, and the gradient of
    their vectors, are NaN; select the other vectors by indexing, as in ``vectors[:, -k:]``.

    Examples
    --------
    >>> F.eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues
    variable([1. 3.])
    """
    return decompose_hermitian(a, "L")


def split_rows(a: Variable, stacked: Variable) -> tuple[Variable, Variable]:
    return stacked[..., : a.shape[ROW], :], stacked[..., a.shape[ROW] :, :]


def split_singular_vectors(a: Variable, stacked: Variable) -> tuple[Variable, Variable]:
    """Return U and V."""
    u, vh_transposed = split_rows(a, stacked)
    return u, conj(vh_transposed)


class SingularValues(SpectralValues):
    def split_vectors(self, vectors: Variable) -> tuple[Variable, Variable]:
        return split_singular_vectors(self.inputs[0], vectors)


class SingularVectors(SpectralVectors):
    """The reduced U stacked on ``Vh.mT``, so that one gradient mask covers both.

    The residuals are the singular values, and the other columns of both if `full_matrices`.
    """

    full_matrices: bool
    op_name = "svd"
    residual_count = 3
    output_axes = ((None, None),)

    def compute(self, a: Array) -> Any:
        u, s, vh = np.linalg.svd(a, self.full_matrices)
        v, k = vh.swapaxes(ROW, COLUMN), s.shape[-1]
        return np.concatenate([u[..., :k], v[..., :k]], ROW), s, u[..., k:], v[..., k:]

    def compute_gradient(self, vectors: Variable, gy: Variable, mask: Variable) -> Variable:
        a = self.inputs[0]
        s = SingularValues()(a, vectors, self.residuals[0])[..., None, :]
        (u, v), (gu, gv) = split_singular_vectors(a, vectors), split_singular_vectors(a, gy)
        uses_u, uses_v = (x.any(ROW, keepdims=True) for x in split_rows(a, mask))
        uh_gu, vh_gv = adjoint(u) @ gu, adjoint(v) @ gv
        u_rotation, v_rotation = subtract_adjoint(uh_gu), subtract_adjoint(vh_gv)
        common, opposite = u_rotation + v_rotation, u_rotation - v_rotation
        pairs = find_used_pairs(uses_u | uses_v)
        middle = divide_by_gaps(common, s - s.mT, s, pairs)
        k = s.shape[COLUMN]
        if gy.dtype.kind == "c":
            CheckPhaseInvariance("svd")(common, gy)
            pairs = pairs | (uses_u & uses_v & np.eye(k, dtype=bool))  # their relative phase
        left = u @ (middle + divide_by_gaps(opposite, s + s.mT, s, pairs)) / 2
        if u.shape[ROW] > k:
            left = left + divide_by_gaps(gu - u @ uh_gu, s, s, uses_u)
        if v.shape[ROW] > k:
            return left @ adjoint(v) + u @ adjoint(divide_by_gaps(gv - v @ vh_gv, s, s, uses_v))
        return left @ adjoint(v)


class SVDResult(NamedTuple):
    U: Variable
    S: Variable
    Vh: Variable


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """Return `U`, the descending singular values `S`, and `Vh`; or S alone without `compute_uv`.

    Without `full_matrices`, ``U * S[..., None, :] @ Vh`` is a. The vectors that it adds have no
    gradient. Repeated singular values have a gradient. Their second derivatives, and the gradient
    of their vectors, are NaN; select the other vectors by indexing, as in ``U[:, :k]``.
    """
    a = as_matrix("svd", a, False)
    vectors, values, *other_columns = SingularVectors(bool(full_matrices and compute_uv))(a)
    s = SingularValues()(a, vectors, values)
    if not compute_uv:
        return s
    u, v = (
        complete_basis("svd", "full_matrices=False", a, q, columns)
        for q, columns in zip(split_rows(a, vectors), other_columns, strict=True)
    )
    u, vh = copy(u), copy(v.mT)
    if a.names and NAMING.get():
        u._names = select_matrix_names(a, (ROW, None))
        vh._names = select_matrix_names(a, (None, COLUMN))
    return SVDResult(u, s, vh)
