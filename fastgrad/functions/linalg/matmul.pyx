"""Matrix products. Compiled, because they dominate the dispatch overhead of small models."""

cimport cython
cimport numpy as cnp
from numpy cimport ndarray

from fastgrad._kernels.drivers cimport matmul as kernel
from fastgrad.core.function cimport Op, dispatch
from fastgrad.core.variable cimport Variable, as_operand

import math

from fastgrad.functions import named_axes
from fastgrad.functions.array.shapes import Reshape, reshape, transpose, with_names
from fastgrad.functions.math.reductions import Sum

cnp.import_array()

cdef tuple BILINEAR_SAVED_INDICES = ((), (0,), (1,), (0, 1))


cpdef tuple get_bilinear_saved_indices(tuple inputs):
    """Return `saved_for_backward` for a product: each factor's gradient reads the other factor."""
    cdef Variable a = inputs[0], b = inputs[1]
    return BILINEAR_SAVED_INDICES[2 * a.requires_grad + b.requires_grad]


@cython.final
cdef class MatMul(Op):
    """``a @ b + bias`` on matrices or batches. The parameters transpose an operand at no cost."""

    takes_complex = True
    param_names = ("transpose_a", "transpose_b")

    @property
    def saved_for_backward(self):
        return get_bilinear_saved_indices(self.inputs)

    def output_names(self, a, b, bias=None):
        return infer_product_names(a, b, bias)

    def forward(self, a, b, bias=None):
        transpose_a, transpose_b = self._params
        return kernel.matmul(a, b, bias, transpose_a, transpose_b)

    def backward(self, gy):
        cdef tuple needs = self._get_needs()
        cdef bint transpose_a = self._params[0], transpose_b = self._params[1]
        a, b, ga, gb = self.inputs[0], self.inputs[1], None, None
        if needs[0]:
            ga = (compute_matmul_grad(a, b, gy, transpose_b, True) if transpose_a
                  else compute_matmul_grad(a, gy, b, False, not transpose_b))
        if needs[1]:
            gb = (compute_matmul_grad(b, gy, a, True, transpose_a) if transpose_b
                  else compute_matmul_grad(b, a, gy, not transpose_a, False))
        if len(needs) == 2:
            return ga, gb
        return ga, gb, dispatch(SUM_ROWS, (gy,)) if needs[2] else None


cdef tuple MATMUL_OPS = (
    MatMul(False, False), MatMul(False, True), MatMul(True, False), MatMul(True, True))
cdef Op SUM_ROWS = Sum((0,), False)


cdef inline object apply_matmul(tuple inputs, bint transpose_a, bint transpose_b):
    return dispatch(<Op>MATMUL_OPS[2 * transpose_a + transpose_b], inputs)


cdef inline bint has_ndim(Variable x, int ndim) noexcept:
    return type(x._value) is ndarray and (<ndarray>x._value).ndim == ndim


cdef inline Py_ssize_t get_length(Variable x, int axis) noexcept:
    return (<ndarray>x._value).shape[axis]


cdef inline bint are_conforming_matrices(Variable a, Variable b) noexcept:
    """The common case, checked without building shape tuples."""
    return has_ndim(a, 2) and has_ndim(b, 2) and get_length(a, 1) == get_length(b, 0)


cdef object compute_matmul_grad(
    Variable x, Variable a, Variable b, bint transpose_a, bint transpose_b,
):
    """Return the product of `a` and `b`, which is the gradient of `x` before unbroadcasting."""
    if has_ndim(a, 2) and has_ndim(b, 2):
        return apply_matmul((a, b), transpose_a, transpose_b)
    ndim = max(a.ndim, b.ndim)
    x_shape, a_shape, b_shape = [(1,) * (ndim - v.ndim) + v.shape for v in (x, a, b)]
    summed_axes = [i for i in range(ndim - 2) if x_shape[i] == 1 != a_shape[i]]
    (m, n), k = x_shape[-2:], a_shape[-1 - transpose_a]
    if not summed_axes or m * n <= k * (m + n):
        return apply_matmul((a, b), transpose_a, transpose_b)
    # One gradient per batch element would be far larger than the operands.
    a = merge_into_contracted_axis(Reshape(a_shape)(a), summed_axes, ndim - 1 - transpose_a)
    b = merge_into_contracted_axis(Reshape(b_shape)(b), summed_axes, ndim - 2 + transpose_b)
    return Reshape(x.shape)(apply_matmul((a, b), True, False))


def merge_into_contracted_axis(x, summed_axes, contracted_axis):
    """Return `x` as (other batch axes, summed and contracted axes merged, other matrix axis)."""
    shape, merged_axes = x.shape, [*summed_axes, contracted_axis]
    *batch_axes, free_axis = [i for i in range(x.ndim) if i not in merged_axes]
    merged_length = math.prod([shape[i] for i in merged_axes])
    return Reshape((*[shape[i] for i in batch_axes], merged_length, shape[free_axis]))(
        transpose(x, (*batch_axes, *merged_axes, free_axis)))


def infer_product_names(a, b, bias=None):
    left, right = named_axes.get_axis_names(a), named_axes.get_axis_names(b)
    named_axes.unify_names("matmul", (a, b), [left[-1:], right[-2:][:1]])  # the contracted axes
    batch_names = named_axes.unify_names("matmul", (a, b), [left[:-2], right[:-2]])
    names = [*batch_names, *left[-2:-1], *right[1:][-1:]]
    if bias is not None:
        names = named_axes.unify_names(
            "linear", (b, bias), [names, named_axes.get_axis_names(bias)])
    return named_axes.normalize_names(names)


def matmul_via_reshape(a, b, *bias):
    """Add an axis to a vector operand, and flatten the leading axes of `a` if `b` has none."""
    names = infer_product_names(a, b, *bias) if any([x.names for x in (a, b, *bias)]) else None
    a_shape, b_shape = a.shape, b.shape
    bias = tuple([with_names(x, None) if x.names else x for x in bias])
    if len(b_shape) <= 2:
        a = Reshape((math.prod(a_shape[:-1]), a_shape[-1]))(a)
        b = Reshape((*b_shape, 1)[:2])(b) if len(b_shape) == 1 or b.names else b
        y = apply_matmul((a, b, *bias), False, False)
        return reshape(y, (*a_shape[:-1], *b_shape[1:]), names)
    y = apply_matmul((Reshape((1, *a_shape))(a), with_names(b, None)), False, False)
    return reshape(y, (*b_shape[:-2], b_shape[-1]), names)


def matmul(x, W):
    """Return the matrix product ``x @ W``, with NumPy's rules for vectors and batches."""
    cdef Variable a = as_operand(x), b = as_operand(W)
    if not are_conforming_matrices(a, b):
        a_shape, b_shape = a.shape, b.shape
        if not a_shape or not b_shape or a_shape[-1] != b_shape[-2:][0]:
            raise ValueError(
                f"matmul: shapes {a_shape} and {b_shape} do not fit: the last axis of the first "
                "must equal the second-to-last (or only) axis of the second.")
        if len(a_shape) == 1 or len(b_shape) == 1 or len(a_shape) > len(b_shape) == 2:
            return matmul_via_reshape(a, b)
    return apply_matmul((a, b), False, False)


def linear(x, W, b=None):
    """Return ``x @ W + b``.

    Parameters
    ----------
    x : array_like, shape (..., in)
    W : array_like, shape (in, out)
    b : array_like, shape (out,), optional
    """
    cdef Variable features = as_operand(x), weights = as_operand(W)
    cdef Variable bias = None if b is None else as_operand(b)
    if are_conforming_matrices(features, weights):
        if bias is None:
            return apply_matmul((features, weights), False, False)
        if has_ndim(bias, 1) and get_length(bias, 0) == get_length(weights, 1):
            return apply_matmul((features, weights, bias), False, False)
    x_shape, W_shape = features.shape, weights.shape
    if len(W_shape) != 2 or not x_shape:
        raise ValueError(
            f"linear: x must be (..., in) and W (in, out), not {x_shape} and {W_shape}.")
    if x_shape[-1] != W_shape[0]:
        raise ValueError(
            f"linear: x has {x_shape[-1]} features but W expects {W_shape[0]} "
            f"(x is {x_shape}, W is {W_shape}).")
    if bias is None:
        return matmul(features, weights)
    if bias.shape != W_shape[1:]:
        return matmul(features, weights) + bias
    if len(x_shape) == 2:
        return apply_matmul((features, weights, bias), False, False)
    return matmul_via_reshape(features, weights, bias)
