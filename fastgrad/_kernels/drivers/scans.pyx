"""Cumulative sums and products, and the product reduction. All accumulate in float64."""

cimport numpy as cnp
from libc.float cimport DBL_MAX, DBL_MIN, FLT_MAX, FLT_MIN
from numpy cimport ndarray

from fastgrad._kernels.drivers.axis cimport reduce_shape, run_axis_loop, split_shape_at_axes
from fastgrad._kernels.drivers.copy cimport require_contiguous
from fastgrad._kernels.drivers.elementwise cimport Loop
from fastgrad._kernels.loops.abi cimport real
from fastgrad._kernels.loops.axis_abi cimport AxisArgs
from fastgrad._kernels.runtime.allocator cimport allocate_array, empty
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.runtime.operands cimport get_kernel_type_of
from fastgrad._kernels.runtime.views cimport broadcast_view

import numpy as np

from fastgrad._kernels.reference import scans as reference

cnp.import_array()

cdef KernelTable cumsum_loop = lookup_kernel("cumsum"), cumprod_loop = lookup_kernel("cumprod")
cdef Loop mul = Loop("mul", np.multiply), div = Loop("div", np.true_divide)


cdef run_scan(KernelTable loop, x, int type_number, int axis, bint reverse):
    cdef AxisArgs job = split_shape_at_axes(x.shape, axis, axis + 1)
    cdef ndarray rows = require_contiguous(x, type_number)
    cdef ndarray y = allocate_array(rows.ndim, rows.shape, type_number, NULL)
    job.reverse, job.count = reverse, job.length
    return run_axis_loop(loop, &job, rows, y, 0.4)


def cumsum(x, int axis, bint reverse):
    """Return the cumulative sum along `axis`, starting from its end if `reverse`."""
    cdef int type_number = get_kernel_type_of(x)
    if not type_number:
        return reference.cumsum(x, axis, reverse)
    return run_scan(cumsum_loop, x, type_number, axis, reverse)


def cumprod(x, int axis):
    cdef int type_number = get_kernel_type_of(x)
    if not type_number:
        return reference.cumprod(x, axis)
    return run_scan(cumprod_loop, x, type_number, axis, False)


def prod(x, tuple axes, bint keepdims):
    """Return the product over distinct `axes`. The loop supports only adjacent axes."""
    cdef int type_number = get_kernel_type_of(x)
    if not (type_number and x.size and axes and max(axes) - min(axes) < len(axes)):
        return reference.prod(x, axes, keepdims)
    cdef Py_ssize_t start = min(axes), stop = start + len(axes)
    cdef AxisArgs job = split_shape_at_axes(x.shape, start, stop)
    cdef ndarray rows = require_contiguous(x, type_number)
    job.reverse, job.count = False, 1
    y = empty(reduce_shape(x.shape, start, stop, keepdims), rows.descr)
    return run_axis_loop(cumprod_loop, &job, rows, y, 0.4)


cdef bint are_normal_numbers(const real* values, Py_ssize_t count) noexcept:
    cdef real smallest = FLT_MIN if real is float else DBL_MIN
    cdef real largest = FLT_MAX if real is float else DBL_MAX
    cdef int is_normal = True
    for i in range(count):
        is_normal &= (smallest <= abs(values[i])) & (abs(values[i]) <= largest)
    return is_normal


cdef bint can_divide_products(y) except -1:
    """Whether y is free of zeros, underflow and overflow, so that dividing removes one factor."""
    cdef int type_number = get_kernel_type_of(y)
    if not type_number:
        return False
    cdef ndarray products = require_contiguous(y, type_number)
    if type_number == cnp.NPY_DOUBLE:
        return are_normal_numbers(<const double*>products.data, cnp.PyArray_SIZE(products))
    return are_normal_numbers(<const float*>products.data, cnp.PyArray_SIZE(products))


def prod_backward(gy, x, y, tuple axes, bint keepdims):
    if not can_divide_products(y):
        return reference.prod_backward(gy, x, axes)
    return div(broadcast_view(mul(gy, y), x.shape, () if keepdims else axes), x)


def cumprod_backward(gy, x, y, int axis):
    if not can_divide_products(y):
        return reference.cumprod_backward(gy, x, axis)
    return div(cumsum(mul(gy, y), axis, True), x)
