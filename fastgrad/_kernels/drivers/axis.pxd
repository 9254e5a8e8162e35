# Helpers for the drivers whose loops take `AxisArgs`.

cimport numpy as cnp
from numpy cimport ndarray

from fastgrad._kernels.loops.abi cimport count_blocks
from fastgrad._kernels.loops.axis_abi cimport AxisArgs
from fastgrad._kernels.runtime.isa cimport KernelTable
from fastgrad._kernels.runtime.thread_pool cimport Task, parallel_for

cdef enum:
    COLUMN_BLOCK = 512  # columns per work item: their accumulators stay in L1


cdef inline AxisArgs split_shape_at_axes(tuple shape, Py_ssize_t start, Py_ssize_t stop) except *:
    """View `shape` as (outer, length, inner), where `length` merges the axes in [start, stop)."""
    cdef AxisArgs job
    cdef Py_ssize_t n
    if not 0 <= start <= stop <= len(shape):
        raise ValueError(f"axis {stop - 1} is out of range for shape {shape}.")
    job.outer = job.length = job.inner = 1
    for axis in range(len(shape)):
        n = shape[axis]
        if axis < start:
            job.outer *= n
        elif axis < stop:
            job.length *= n
        else:
            job.inner *= n
    job.block_count = count_blocks(job.inner, COLUMN_BLOCK)
    return job


cdef inline tuple reduce_shape(tuple shape, Py_ssize_t start, Py_ssize_t stop, bint keepdims):
    return shape[:start] + (1,) * (keepdims * (stop - start)) + shape[stop:]


cdef inline ndarray run_axis_loop(
    KernelTable loop, AxisArgs* job, ndarray x, ndarray y, double nanoseconds,
):
    """Fill and return y. `nanoseconds` is the cost of one element of x."""
    job.x, job.y = x.data, y.data
    if cnp.PyArray_SIZE(x):
        parallel_for(
            <Task>loop.by_dtype[cnp.PyArray_TYPE(x) == cnp.NPY_DOUBLE], job,
            job.outer * job.block_count,
            nanoseconds * job.length * job.inner / job.block_count + 10)
    return y
