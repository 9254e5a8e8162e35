"""Linear systems, inverses and pseudo-inverses."""

from typing import Any

import numpy as np

from fastgrad._kernels.devices import is_on_gpu
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import get_gradient_dtype
from fastgrad.core.function import OUTPUT
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.shapes import expand_dims, squeeze
from fastgrad.functions.linalg.matrix_op import COLUMN, ROW, MatrixOp, adjoint, as_matrix
from fastgrad.functions.math.signs import conj


class Solve(MatrixOp):
    op_name = "solve"
    saved_for_backward = (0, OUTPUT)

    def output_names(self, a: Variable, *others: Variable) -> Any:
        inputs = (a, *others)
        left, right = map(named_axes.get_axis_names, inputs)
        batch = named_axes.unify_names("solve", inputs, [left[:-1], right[:-1]])[:-1]
        return named_axes.normalize_names([*batch, left[COLUMN], right[COLUMN]])

    def compute(self, a: Array, b: Array) -> Array:
        if is_on_gpu(a):  # CuPy does not broadcast batch axes
            batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        return np.linalg.solve(a, b)

    def backward(self, gy: Variable) -> tuple[Variable | None, Variable]:
        gb = Solve()(self.inputs[0].mT, gy)
        return -gb @ self.get_output().mT if self.needs[0] else None, gb


def solve(a: Any, b: Any) -> Variable:
    """Return the x for which ``a @ x == b``. b is one vector, or a batch of matrices as a is.

    Raises `numpy.linalg.LinAlgError` if a is singular.

    Examples
    --------
    >>> F.solve([[2.0, 0.0], [0.0, 4.0]], [1.0, 1.0])
    variable([0.5  0.25])
    """
    a, b = as_matrix("solve", a), as_operand(b)
    batches = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    if b.shape[-2:][:1] != a.shape[-1:] or any(m != n and 1 not in (m, n) for m, n in batches):
        raise ValueError(
            f"solve: for a of shape {a.shape}, b must be ({a.shape[-1]},) or "
            f"(..., {a.shape[-1]}, k) with batch axes that broadcast, not {b.shape}."
        )
    return squeeze(Solve()(a, expand_dims(b, 1)), -1) if b.ndim == 1 else Solve()(a, b)


class Inv(MatrixOp):
    op_name = "inv"
    saved_for_backward = (OUTPUT,)
    output_axes = ((COLUMN, ROW),)

    def compute(self, a: Array) -> Array:
        return np.linalg.inv(a)

    def backward(self, gy: Variable) -> Variable:
        inverse = self.get_output().mT
        return -(inverse @ gy @ inverse)


def inv(a: Any) -> Variable:
    """Return the inverse of each matrix. To apply an inverse, `solve` is more accurate."""
    return Inv()(as_matrix("inv", a))


class SolveStein(MatrixOp):
    """Solve ``x - left @ x @ right == c`` for Hermitian `left` and `right`."""

    op_name = "pinv"
    saved_for_backward = (0, 1, OUTPUT)

    def compute(self, left: Array, right: Array, c: Array) -> Array:
        (p, u), (q, v) = np.linalg.eigh(left), np.linalg.eigh(right)
        x = u.conj().swapaxes(ROW, COLUMN) @ c @ v / (1 - p[..., None] * q[..., None, :])
        return u @ x @ v.conj().swapaxes(ROW, COLUMN)

    def backward(self, gy: Variable) -> tuple[Variable, Variable, Variable]:
        (left, right, _), x = self.inputs, self.get_output()
        gc = SolveStein()(left.mT, right.mT, gy)
        return gc @ (x @ right).mT, (left @ x).mT @ gc, gc


def compute_constant_rank_gradient(a: Variable, p: Variable, gp: Variable) -> Variable:
    """The gradient through ``p = pinv(a)``, for changes of a that preserve its rank."""
    ph, g = adjoint(p), gp.mT
    left, right = g @ (p @ ph), ph @ (p @ g)
    return conj(left - a @ (p @ left) + right - right @ (p @ a)) - (p @ g @ p).mT


def compute_truncation_gradient(a: Variable, p: Variable, gp: Variable) -> Variable:
    """The additional gradient if p inverts a without some nonzero singular values.

    The retained subspace rotates by the solution of a Stein equation. Unlike the rule of `svd`,
    this involves no gap between two retained or two discarded values.
    """
    discarded = a - a @ (p @ a)
    # Projecting both sides again removes the rounding error that `p` would amplify.
    discarded = discarded - discarded @ (p @ a)
    discarded = discarded - a @ (p @ discarded)
    g, ph = conj(gp), adjoint(p)
    gram, inverse_gram, g_discarded = adjoint(discarded) @ discarded, p @ ph, g @ discarded
    x = SolveStein()(gram, inverse_gram, adjoint(g_discarded) @ inverse_gram + g @ ph)
    return conj(
        discarded @ (x @ inverse_gram) + ph @ (inverse_gram @ (g_discarded + adjoint(x) @ gram))
    )


class PseudoInverse(MatrixOp):
    """The optional second input is `rcond`."""

    op_name = "pinv"
    saved_for_backward = (0, OUTPUT)
    output_axes = ((COLUMN, ROW),)

    def compute(self, a: Array, *rcond: Array) -> Array:
        return np.linalg.pinv(a, *rcond)

    def forward(self, *arrays: Array) -> Any:
        return super().forward(*arrays)[0].astype(get_gradient_dtype(arrays[0].dtype), copy=False)

    def backward(self, gy: Variable) -> Any:
        (a, *rcond), p = self.inputs, self.get_output()
        is_wide = a.shape[ROW] < a.shape[COLUMN]  # the formulas form (COLUMN, COLUMN) matrices
        operands = [x.mT if is_wide else x for x in (a, p, gy)]
        ga = compute_constant_rank_gradient(*operands)
        if rcond:  # the default discards only rounding error
            ga = ga + compute_truncation_gradient(*operands)
        return ga.mT if is_wide else ga, *[None] * len(rcond)


def pinv(a: Any, rcond: Any = None) -> Variable:
    """Return the pseudo-inverse of each matrix.

    Singular values below `rcond` times the largest count as 0. Derivatives hold the number of
    retained singular values fixed.
    """
    a = as_matrix("pinv", a, False)
    return PseudoInverse()(a) if rcond is None else PseudoInverse()(a, as_operand(rcond).detach())
