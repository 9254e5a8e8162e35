"""Dropout."""

cimport numpy as cnp
from libc.stdint cimport uint32_t, uint64_t
from numpy cimport ndarray

from fastgrad._kernels.runtime.operands cimport require_aligned_array, get_kernel_type_of
from fastgrad._kernels.runtime.allocator cimport empty_like
from fastgrad._kernels.drivers.copy cimport require_contiguous
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.loops.abi cimport count_blocks
from fastgrad._kernels.loops.dropout_abi cimport DropoutArgs
from fastgrad._kernels.runtime.thread_pool cimport Task, parallel_for

from fastgrad._kernels.reference import dropout as reference

cnp.import_array()

cdef KernelTable loop = lookup_kernel("dropout")


def dropout(x, double ratio, uint64_t seed):
    """Zero each value of x with probability `ratio`, as `seed` determines, and scale the rest."""
    cdef DropoutArgs job
    job.keys[0], job.keys[1] = <uint32_t>seed, <uint32_t>(seed >> 32)
    job.threshold, job.scale = <uint32_t>(ratio * 0x7fffffff), 1 / (1 - ratio) if ratio < 1 else 0
    cdef int type_number = get_kernel_type_of(x)
    if not type_number or x.size == 0:
        return reference.dropout(x, job.keys[0], job.keys[1], job.threshold, job.scale)
    cdef ndarray values = require_aligned_array(x, type_number)
    job.size, job.spatial_size, job.channels = cnp.PyArray_SIZE(values), 1, 1024
    if (values.ndim > 2 and not cnp.PyArray_IS_C_CONTIGUOUS(values)
            and cnp.PyArray_IS_C_CONTIGUOUS(values.transpose(0, *range(2, values.ndim), 1))):
        job.channels = values.shape[1]
        job.spatial_size = job.size // (values.shape[0] * job.channels)
    else:
        values = require_contiguous(values, type_number)
    cdef ndarray y = empty_like(values)
    job.x, job.y = values.data, y.data
    parallel_for(<Task>loop.by_dtype[type_number == cnp.NPY_DOUBLE], &job,
                 count_blocks(job.size, job.channels), 0.25 * job.channels + 3)
    return y
