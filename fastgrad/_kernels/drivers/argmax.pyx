"""Argmax, argmin and top-k."""

cimport numpy as cnp
from numpy cimport ndarray

from fastgrad._kernels.drivers.axis cimport reduce_shape, run_axis_loop, split_shape_at_axes
from fastgrad._kernels.drivers.copy cimport require_contiguous
from fastgrad._kernels.loops.axis_abi cimport AxisArgs
from fastgrad._kernels.runtime.allocator cimport empty
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.runtime.operands cimport get_kernel_type_of

import numpy as np

from fastgrad._kernels.reference import sorting as reference

cnp.import_array()

cdef enum:
    MAX_INSERTION_K = 64  # above this, insertion sort is slower than a partition

cdef KernelTable argmax_loop = lookup_kernel("argmax"), top_k_loop = lookup_kernel("top_k")
cdef object INTP = np.dtype(np.intp)


def find_top_k_indices(rows, Py_ssize_t k):
    """Return the indices of the k largest elements of each row, in stable descending order."""
    cdef int type_number = get_kernel_type_of(rows)
    cdef tuple shape = rows.shape
    cdef AxisArgs job = split_shape_at_axes(shape, len(shape) - 1, len(shape))
    if not (type_number and 0 < k <= min(job.length, MAX_INSERTION_K)):
        return reference.find_top_k_indices(rows, k)
    job.count = k
    indices = empty((*shape[:len(shape) - 1], k), INTP)
    return run_axis_loop(top_k_loop, &job, require_contiguous(rows, type_number), indices, 1)


def find_extreme_indices(str op_name, x, axis, bint keepdims):
    """Return the "argmax" or "argmin" along `axis`, or of x flattened if `axis` is None."""
    cdef int type_number = get_kernel_type_of(x)
    if not (type_number and cnp.PyArray_SIZE(<ndarray>x)):
        return reference.find_extreme_indices(op_name, x, axis, keepdims)
    cdef tuple shape = x.shape
    cdef Py_ssize_t start = 0 if axis is None else axis
    cdef Py_ssize_t stop = len(shape) if axis is None else start + 1
    cdef AxisArgs job = split_shape_at_axes(shape, start, stop)
    job.reverse = op_name == "argmin"
    indices = empty(reduce_shape(shape, start, stop, keepdims), INTP)
    return run_axis_loop(argmax_loop, &job, require_contiguous(x, type_number), indices, 0.2)
