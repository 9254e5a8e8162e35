"""Sums of products over any axes, all computed as matrix products."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgrad._kernels.drivers import matmul as kernel
from fastgrad._kernels.drivers.elementwise import Program
from fastgrad._kernels.drivers.reduce import reduce, reduce_program
from fastgrad._kernels.types import Array
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.array.diagonals import diagonal
from fastgrad.functions.array.shapes import AsType, Reshape, Transpose, ravel, with_names
from fastgrad.functions.linalg.contraction_plans import (
    ShapeSteps,
    Term,
    make_pair_terms,
    parse_subscripts,
    plan_contraction,
    plan_layout,
)
from fastgrad.functions.linalg.matmul import get_bilinear_saved_indices, matmul
from fastgrad.functions.math.arithmetic import Mul
from fastgrad.functions.math.reductions import Sum
from fastgrad.functions.named_axes import Names

PRODUCTS = Program(2, [(Mul.loop, (0, 1))])


class Contract(Op):
    """The product of two arrays. Each label occurs once in at least two of the three terms."""

    terms: tuple[Term, Term, Term]
    keeps_signed_zeros: bool  # GEMM is faster at an outer product, but adds it to +0
    takes_complex = True

    @property
    def saved_for_backward(self) -> tuple[int, ...]:
        return get_bilinear_saved_indices(self.inputs)

    def forward(self, a: Array, b: Array) -> Array:
        method, a_steps, b_steps, output_steps = plan_layout(*self.terms, a.shape, b.shape)
        a, b = rearrange(a, a_steps), rearrange(b, b_steps)
        if method == "mul" or (
            method == "outer" and (self.keeps_signed_zeros or a.dtype.char not in "fd")
        ):
            y = Mul.loop(a, b)
        elif method == "sum":
            y = sum_products(a, b)
        else:
            y = kernel.matmul(a, b, None, False, False)
        return rearrange(y, output_steps)

    def backward(self, gy: Variable) -> tuple[Variable | None, Variable | None]:
        (a, b), (left, right, output), needs = self.inputs, self.terms, self.needs
        return (
            Contract((output, right, left), False)(gy, b) if needs[0] else None,
            Contract((left, output, right), False)(a, gy) if needs[1] else None,
        )


def sum_products(a: Array, b: Array) -> Array:
    if sums := reduce_program("sum", PRODUCTS, (a, b), (a.ndim - 1,), False):
        return sums[0]
    if a.dtype.char in "fd":  # the reduction has less rounding error than GEMM
        return reduce("sum", Mul.loop(a, b), (a.ndim - 1,), False)
    return kernel.matmul(a[..., None, :], b[..., None])[..., 0, 0]


def rearrange(x: Array, steps: ShapeSteps) -> Array:
    for method, argument in steps:
        x = x.reshape(argument) if method == "reshape" else x.transpose(argument)
    return x


def get_contracted_names(
    op: str, inputs: Sequence[Variable], terms: Sequence[Term], output: Term
) -> Names:
    """Unify the names of the axes that have each label. A diagonal contributes no name."""
    candidates: dict[str | int, list[list[str | None]]] = {}
    for x, term in zip(inputs, terms, strict=True):
        for label, name in zip(term, named_axes.get_axis_names(x), strict=True):
            candidates.setdefault(label, []).append([name if term.count(label) == 1 else None])
    names = {
        label: named_axes.unify_names(op, inputs, parts)[0] for label, parts in candidates.items()
    }
    return named_axes.normalize_names(names[label] for label in output)


def sum_unshared_axes(x: Variable, axes: tuple[int, ...], inputs: Sequence[Variable]) -> Variable:
    """Sum x over axes that no other input has. Unlike `Sum`, do not widen integers."""
    total = Sum(axes, False)(x)
    if total.dtype == x.dtype:
        return total
    return AsType(np.result_type(*[operand.dtype for operand in inputs]))(total)


def contract(
    op: str,
    inputs: Sequence[Variable],
    terms: tuple[Term, ...],
    output: Term,
    broadcasts: bool,
) -> Variable:
    """Multiply the inputs, whose axes `terms` label, and sum over what `output` does not list."""
    preparations, steps = plan_contraction(
        op, terms, output, tuple([x.shape for x in inputs]), broadcasts
    )
    has_names, pending = False, []
    for x, (shape, diagonals, summed, term) in zip(inputs, preparations, strict=True):
        if x.names or shape is not None:
            has_names |= bool(x.names)
            x = Reshape(x.shape if shape is None else shape)(x)
        for first, second in diagonals:
            x = diagonal(x, 0, first, second)
        pending.append((sum_unshared_axes(x, summed, inputs) if summed else x, term))
    names = get_contracted_names(op, inputs, terms, output) if has_names else None
    for i, j, product in steps:
        (b, right), (a, left) = pending.pop(j), pending.pop(i)
        pending.append((Contract((left, right, product), True)(a, b), product))
    ((y, term),) = pending
    if not steps:
        y = Transpose(tuple(map(term.index, output)))(y)
    return with_names(y, names) if names else y


def einsum(subscripts: str, *operands: Any) -> Variable:
    """Sum products over the axes that `subscripts` label, as `numpy.einsum` does.

    Operands are multiplied in pairs, in the cheapest order (beyond five, in a greedy one). Axes
    with the same letter must not have different names.

    Examples
    --------
    >>> F.einsum("ij,j->i", [[1, 2], [3, 4]], [10, 1])
    variable([12 34])
    >>> F.einsum("...ii", [[1, 2], [3, 4]])
    variable(5)
    """
    if not isinstance(subscripts, str):
        raise TypeError(f"einsum: subscripts are a string such as 'ij,jk->ik', not {subscripts!r}.")
    inputs = [as_operand(x) for x in operands]
    terms, output = parse_subscripts(subscripts, tuple([x.ndim for x in inputs]))
    return contract("einsum", inputs, terms, output, True)


def contract_pair(
    op: str, a: Variable, b: Variable, summed: dict[int, int], batched: dict[int, int]
) -> Variable:
    """Contract a with b. The dicts map axes of b to the axes of a that they are paired with."""
    terms, output = make_pair_terms(a.ndim, b.ndim, tuple(summed.items()), tuple(batched.items()))
    return contract(op, (a, b), terms, output, False)


def dot(a: Any, b: Any, over: str | Sequence[str] | None = None) -> Variable:
    """Return the dot product, as `numpy.dot` does, or sum products `over` named axes.

    With `over`, the other names that a and b share are batch axes. The result has
    the remaining axes of a, then those that only b has.

    Examples
    --------
    >>> a = fg.Variable([[1, 2], [3, 4]], names=("k", "i"))
    >>> F.dot(a, fg.Variable([10, 1], names="k"), over="k")
    variable([13 24]) s64[i: 2]
    """
    a, b = as_operand(a), as_operand(b)
    if over is not None:
        summed_names: Any = over if isinstance(over, (tuple, list)) else [over]
        axes = (
            named_axes.resolve_axes("dot", b, summed_names),
            named_axes.resolve_axes("dot", a, summed_names),
        )
        left = named_axes.get_axis_names(a)
        shared = {
            i: left.index(x) for i, x in enumerate(named_axes.get_axis_names(b)) if x and x in left
        }
        return contract_pair("dot", a, b, dict(zip(*axes, strict=True)), shared)
    if not (a.ndim and b.ndim):
        return a * b
    if a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0]:
        return matmul(a, b)
    return contract_pair("dot", a, b, {max(b.ndim - 2, 0): a.ndim - 1}, {})


def outer(a: Any, b: Any) -> Variable:
    """Return the matrix of each element of a times each element of b."""
    vectors = [x if x.ndim == 1 else ravel(x) for x in (as_operand(a), as_operand(b))]
    return contract("outer", vectors, ((0,), (1,)), (0, 1), False)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    """Sum products over the last `axes` axes of a and the first of b, or over two lists of axes.

    Listed axes may have different names.

    Examples
    --------
    >>> F.tensordot(np.ones((2, 3, 4)), np.ones((4, 5, 2)), ([0, 2], [2, 0])).shape
    (3, 5)
    """
    a, b = as_operand(a), as_operand(b)
    if isinstance(axes, (tuple, list)):
        left, right = axes
        left, right = (
            named_axes.resolve_axes("tensordot", a, left),
            named_axes.resolve_axes("tensordot", b, right),
        )
        is_valid = len(left) == len(right)
        if b.names:
            b = with_names(b, [None if i in right else name for i, name in enumerate(b.names)])
    else:
        count = operator.index(axes)
        left, right = range(a.ndim - count, a.ndim), range(count)
        is_valid = 0 <= count <= min(a.ndim, b.ndim)
    if not is_valid:
        raise ValueError(f"tensordot: {axes!r} does not pair axes of {a.shape} and {b.shape}.")
    return contract_pair("tensordot", a, b, dict(zip(right, left, strict=True)), {})
