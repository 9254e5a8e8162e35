"""NumPy's products and `numpy.linalg` on Variables."""

import operator
import string
from typing import Any

import numpy as np

import fastgrad.functions as F
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.linalg.contractions import contract
from fastgrad.functions.linalg.matrix_op import adjoint
from fastgrad.functions.linalg.spectral import decompose_hermitian
from fastgrad.functions.named_axes import resolve_axes
from fastgrad.interop.dispatch import IMPLEMENTATIONS, UnsupportedArgumentError, implements
from fastgrad.interop.promotion import (
    cast,
    cast_operands,
    get_inexact_dtype,
    get_result_dtype,
    promote_scalars,
)


def compute_squared_magnitude(x: Variable) -> Variable:
    """``abs(x) ** 2`` without `abs`, which has no second derivative at 0."""
    return F.square(x.real) + F.square(x.imag) if x.dtype.kind == "c" else F.square(x)


def check_square(name: str, a: Variable) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(
            f"{name}: expected a square matrix or a stack of them, but got shape {a.shape}."
        )


@implements(np.einsum)
def einsum(
    *operands: Any, optimize: Any = False, dtype: Any = None, casting: Any = None
) -> Variable:
    if not isinstance(operands[0], str):  # the interleaved form: operand, list of labels, ...
        letters = dict(enumerate(string.ascii_uppercase + string.ascii_lowercase))
        lists = [*operands[1::2], *operands[len(operands) // 2 * 2 :]]
        terms = ["".join(["..." if i is ... else letters[i] for i in labels]) for labels in lists]
        count = len(operands) // 2
        text = "->".join([",".join(terms[:count]), *terms[count:]])
        operands = (text, *operands[: 2 * count : 2])
    subscripts, *inputs = operands
    if dtype is not None or casting is not None:
        dtype = get_result_dtype(*map(as_operand, inputs)) if dtype is None else dtype
        inputs = cast_operands(
            "einsum", inputs, dtype, casting or ("same_kind" if optimize else "safe")
        )
    return F.einsum(subscripts, *inputs)


@implements(np.inner)
def inner(a: Any, b: Any) -> Variable:
    if np.ndim(a) and np.ndim(b):
        return F.tensordot(a, b, (-1, -1))
    return F.mul(*promote_scalars(a, b))


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: Any = -1) -> Variable:
    a, b = F.moveaxis(x1, axis, -1), F.moveaxis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the vector lengths {a.shape[-1]} and {b.shape[-1]} differ.")
    return F.einsum("...i,...i", F.conj(a), b)


@implements(np.kron)
def kron(a: Any, b: Any) -> Variable:
    ndim = max(np.ndim(a), np.ndim(b))
    left, right = ((1,) * (ndim - np.ndim(x)) + np.shape(x) for x in (a, b))
    a = F.reshape(a, [length for n in left for length in (n, 1)])
    b = F.reshape(b, [length for n in right for length in (1, n)])
    return F.reshape(a * b, list(map(operator.mul, left, right, strict=True)))


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Variable:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = F.moveaxis(a, axisa, -1), F.moveaxis(b, axisb, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"cross: vectors need 3 elements, not {a.shape[-1]} and {b.shape[-1]}.")
    product = a * F.roll(b, -1, -1) - F.roll(a, -1, -1) * b
    return F.moveaxis(F.roll(product, -1, -1), -1, axisc)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Variable:
    inputs, count = list(map(as_operand, arrays)), len(arrays)
    terms: list[tuple[int, ...]] = [(i, i + 1) for i in range(count)]
    if inputs[0].ndim == 1:
        terms[0] = terms[0][1:]
    if inputs[-1].ndim == 1:
        terms[-1] = terms[-1][:1]
    if count < 2 or any(x.ndim != len(term) for x, term in zip(inputs, terms, strict=True)):
        shapes = [x.shape for x in inputs]
        raise ValueError(f"multi_dot: expected matrices, or vectors at the ends, not {shapes}.")
    return contract("multi_dot", inputs, tuple(terms), terms[0][:-1] + terms[-1][1:], False)


@implements(np.linalg.matrix_power)
def matrix_power(a: Variable, n: int) -> Variable:
    check_square("matrix_power", a)
    a, n = F.rename(a), operator.index(n)
    if n == 0:
        return F.where(True, np.eye(a.shape[-1], dtype=a.dtype), a)
    y = base = F.inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        y = y @ y @ base if bit == "1" else y @ y
    return y


@implements(np.linalg.vector_norm)
def vector_norm(x: Variable, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Variable:
    axes = resolve_axes("vector_norm", x, axis)
    if len(axes) == 1:
        return F.norm(x, ord, axes, keepdims)
    rows = F.moveaxis(x, axes, range(len(axes)))
    y = F.norm(rows.reshape(-1, *rows.shape[len(axes) :]), ord, 0)
    return F.expand_dims(y, axes) if keepdims else y


def mirror_triangle(name: str, a: Variable, uplo: str) -> Variable:
    """Return the Hermitian matrix that has the triangle `uplo` of `a`, the only one NumPy reads."""
    check_square(name, a)
    if uplo not in ("L", "U"):
        raise ValueError(f"{name}: UPLO must be 'L' or 'U', not {uplo!r}.")
    a, is_lower = cast(a, get_inexact_dtype(a)), np.tri(a.shape[-1], dtype=bool)
    return F.where(is_lower if uplo == "L" else is_lower.T, a, F.rename(adjoint(a)))


@implements(np.linalg.cholesky)
def cholesky(a: Variable, *, upper: bool = False) -> Variable:
    lower = F.cholesky(mirror_triangle("cholesky", a, "U" if upper else "L"))
    return adjoint(lower) if upper else lower


@implements(np.linalg.eigh)
def eigh(a: Variable, UPLO: str = "L") -> Any:
    return decompose_hermitian(mirror_triangle("eigh", a, UPLO.upper()), UPLO.upper())


@implements(np.linalg.qr)
def qr(a: Variable, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise UnsupportedArgumentError(f"mode={mode!r}")
    return F.qr(a).R if mode == "r" else F.qr(a, mode)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Variable, ...]:
    a, b = as_operand(a), as_operand(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"lstsq: expected shapes (m, n) and (m,) or (m, k), but got {a.shape} and {b.shape}."
        )
    dtype = get_result_dtype(*[np.empty(0, get_inexact_dtype(x)) for x in (a, b)])
    # NumPy solves in double precision, which determines the default `rcond` and so the rank.
    a, b = (cast(x, np.complex128 if x.dtype.kind == "c" else np.float64) for x in (a, b))
    (m, n), epsilon = a.shape, np.finfo(np.float64).eps
    if rcond is None:
        rcond = epsilon * max(m, n)
    elif not 0 < rcond < 1:  # LAPACK substitutes the unit roundoff
        rcond = epsilon / 2
    x, s = F.pinv(a, float(rcond)) @ b, F.svd(a, compute_uv=False)
    rank = cast(F.sum(s > rcond * s[:1]), np.int32)
    residuals = F.sum(compute_squared_magnitude(a @ x - b), 0).ravel()
    residuals = residuals[F.broadcast_to((rank == n) & (m > n), residuals.shape)]
    real_dtype = np.empty(0, dtype).real.dtype
    return cast(x, dtype), cast(residuals, real_dtype), rank, cast(s, real_dtype)


IMPLEMENTATIONS.update(
    {
        np.dot: lambda a, b: F.dot(*promote_scalars(a, b)),
        np.vdot: lambda a, b: F.dot(F.conj(F.ravel(a)), F.ravel(b)),
        np.outer: lambda a, b: F.outer(a, b),
        np.tensordot: lambda a, b, axes=2: F.tensordot(a, b, axes),
        np.trace: lambda a, offset=0, axis1=0, axis2=1: F.trace(a, offset, axis1, axis2),
        np.linalg.matmul: lambda x1, x2: F.matmul(x1, x2),
        np.linalg.outer: lambda x1, x2: F.outer(x1, x2),
        np.linalg.tensordot: lambda x1, x2, *, axes=2: F.tensordot(x1, x2, axes),
        np.linalg.cross: lambda x1, x2, *, axis=-1: cross(x1, x2, axis=axis),
        np.linalg.trace: lambda x, *, offset=0: F.trace(x, offset, -2, -1),
        np.linalg.diagonal: lambda x, *, offset=0: F.diagonal(x, offset, -2, -1),
        np.linalg.matrix_transpose: lambda x: x.mT,
        np.linalg.norm: lambda x, ord=None, axis=None, keepdims=False: F.norm(
            x, ord, axis, keepdims
        ),
        np.linalg.matrix_norm: lambda x, *, keepdims=False, ord="fro": F.norm(
            x, ord, (-2, -1), keepdims
        ),
        np.linalg.solve: F.solve,
        np.linalg.inv: F.inv,
        np.linalg.pinv: F.pinv,
        np.linalg.det: F.det,
        np.linalg.slogdet: F.slogdet,
        np.linalg.svd: F.svd,
        np.linalg.svdvals: lambda x: F.svd(x, compute_uv=False),
        np.linalg.eigvalsh: lambda a, UPLO="L": eigh(a, UPLO).eigenvalues,
    }
)
