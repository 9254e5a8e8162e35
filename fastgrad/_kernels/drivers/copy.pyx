"""Copies between float types and layouts, tiled where the contiguous axes differ."""

cimport numpy as cnp
from libc.stdlib cimport labs
from libc.string cimport memcpy, memset
from numpy cimport npy_intp

from fastgrad._kernels.runtime cimport views
from fastgrad._kernels.runtime.operands cimport (
    MAX_AXES, require_aligned_array, get_kernel_type_of, get_memory_order)
from fastgrad._kernels.runtime.allocator cimport empty, empty_like, allocate_array
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.loops.abi cimport (
    SUM, CopyLoop, ReduceLoop, MapLoop, count_blocks, prefetch, real)
from fastgrad._kernels.runtime.thread_pool cimport parallel_for
from fastgrad._kernels.runtime.views cimport have_same_float_spec
from fastgrad._kernels.runtime.strided_iterator cimport (
    StridedIterator, coalesce_axes, init_iterator)

import numpy as np

cnp.import_array()

cdef enum:
    TILE_SIZE = 4096  # elements

cdef struct CopyJob:
    StridedIterator iterator  # the target, then the source
    int row_axis  # the coalesced axis that forms a matrix with the last one, or -1
    Py_ssize_t tile_rows
    Py_ssize_t tile_columns
    bint accumulate

cdef struct CastJob:
    char* target
    const char* source
    bint to_float64

cdef KernelTable convert = lookup_kernel("convert")
cdef KernelTable copy_matrix = lookup_kernel("copy_matrix")
cdef KernelTable reduce_columns = lookup_kernel("reduce_columns")


cdef void copy_strided(
    real* target, Py_ssize_t target_stride, const real* source, Py_ssize_t source_stride,
    Py_ssize_t n, bint accumulate,
) noexcept nogil:
    cdef real value
    for i in range(n):
        prefetch(target + (i + 128) * target_stride)  # keeps more cache misses in flight
        value = source[i * source_stride]
        target[i * target_stride] = target[i * target_stride] + value if accumulate else value


cdef void copy_tile(
    const CopyJob* job, char* target, const char* source, Py_ssize_t rows, Py_ssize_t columns,
    char* scratch,
) noexcept nogil:
    cdef const StridedIterator* iterator = &job.iterator
    cdef CopyLoop copy = <CopyLoop>copy_matrix.by_dtype[iterator.is_float64]
    cdef int row_axis = max(job.row_axis, 0), last = iterator.coalesced_ndim - 1
    cdef Py_ssize_t target_row_stride = iterator.operands[0].strides[row_axis]
    cdef Py_ssize_t target_column_stride = iterator.operands[0].strides[last]
    cdef Py_ssize_t row_stride = iterator.operands[1].strides[row_axis]
    cdef Py_ssize_t column_stride = iterator.operands[1].strides[last]
    if target_column_stride != 1:
        for i in range(rows):
            if iterator.is_float64:
                copy_strided(
                    <double*>target + i * target_row_stride, target_column_stride,
                    <const double*>source + i * row_stride, column_stride, columns, job.accumulate)
            else:
                copy_strided(
                    <float*>target + i * target_row_stride, target_column_stride,
                    <const float*>source + i * row_stride, column_stride, columns, job.accumulate)
        return
    if not job.accumulate:
        copy(target, target_row_stride, source, rows, columns, row_stride, column_stride)
        return
    if column_stride != 1:
        copy(scratch, columns, source, rows, columns, row_stride, column_stride)
        source, row_stride = scratch, columns
    for i in range(rows):
        (<ReduceLoop>reduce_columns.by_dtype[iterator.is_float64])(
            SUM, target + i * target_row_stride * iterator.itemsize,
            source + i * row_stride * iterator.itemsize, 1, columns, False)


cdef void copy_tiles(
    void* arguments, Py_ssize_t start, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    cdef const CopyJob* job = <const CopyJob*>arguments
    cdef const StridedIterator* iterator = &job.iterator
    cdef int last = iterator.coalesced_ndim - 1
    cdef Py_ssize_t rest, index, extent, tile_count, target_offset, source_offset, rows, columns = 0
    for tile in range(start, stop):
        rest, target_offset, source_offset, rows = tile, 0, 0, 1
        for axis in range(last, -1, -1):
            extent = (job.tile_columns if axis == last
                      else job.tile_rows if axis == job.row_axis else 1)
            tile_count = count_blocks(iterator.coalesced_shape[axis], extent)
            index, rest = rest % tile_count * extent, rest // tile_count
            target_offset += index * iterator.operands[0].strides[axis]
            source_offset += index * iterator.operands[1].strides[axis]
            if axis == last:
                columns = min(extent, iterator.coalesced_shape[axis] - index)
            elif axis == job.row_axis:
                rows = min(extent, iterator.coalesced_shape[axis] - index)
        copy_tile(job, iterator.operands[0].data + target_offset * iterator.itemsize,
                  iterator.operands[1].data + source_offset * iterator.itemsize, rows, columns,
                  scratch)


cdef inline bint can_memcpy(target, source) noexcept:
    """Whether both are small, C-contiguous, and equal in shape and dtype."""
    return (have_same_float_spec(target, source) and cnp.PyArray_ISCARRAY(target)
            and cnp.PyArray_ISCARRAY_RO(source) and cnp.PyArray_SIZE(target) <= TILE_SIZE)


cdef bint try_copy_kernel(target, source, bint accumulate) except -1:
    cdef CopyJob job
    cdef StridedIterator* iterator = &job.iterator
    if not accumulate and can_memcpy(target, source):
        memcpy((<ndarray>target).data, (<ndarray>source).data, cnp.PyArray_NBYTES(target))
        return True
    cdef int type_number = get_kernel_type_of(target)
    if not (type_number and get_kernel_type_of(source) == type_number
            and cnp.PyArray_ISBEHAVED(<ndarray>target)):
        return False
    _copies = init_iterator(iterator, (target, source), type_number, "copy")
    coalesce_axes(iterator)
    cdef int last = iterator.coalesced_ndim - 1
    if iterator.size < 2 or iterator.size != cnp.PyArray_SIZE(target):
        return False

    job.row_axis, job.accumulate = last - 1, accumulate
    cdef bint is_transpose = False
    for axis in range(iterator.coalesced_ndim):
        if iterator.operands[0].strides[axis] == 0:  # threads would race for the same elements
            return False
        if iterator.operands[1].strides[axis] == 1 and labs(iterator.operands[1].strides[last]) > 1:
            job.row_axis, is_transpose = axis, True
    cdef Py_ssize_t rows = iterator.coalesced_shape[job.row_axis] if last else 1
    cdef Py_ssize_t columns = iterator.coalesced_shape[last]
    job.tile_columns = min(columns, TILE_SIZE // min(rows, 64) if is_transpose else TILE_SIZE)
    job.tile_rows = TILE_SIZE // job.tile_columns
    cdef Py_ssize_t tile_count = iterator.size // (rows * columns) * (
        count_blocks(rows, job.tile_rows) * count_blocks(columns, job.tile_columns))
    cdef double cost = 0.3 if is_transpose or iterator.operands[0].strides[last] != 1 else 0.1
    parallel_for(copy_tiles, &job, tile_count, cost * iterator.size / tile_count + 10)
    return True


cpdef copy_into(target, source):
    """`target[...] = source`, for arrays that share no memory."""
    if not try_copy_kernel(target, source, False):
        target[...] = source


cpdef add_into(target, source):
    """`target += source`, for arrays that share no memory."""
    if not try_copy_kernel(target, source, True):
        with np.errstate(all="ignore"):
            target += source


cdef void zero_range(void* data, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    memset(<char*>data + start, 0, stop - start)


cpdef object zeros(template, tuple shape):
    """Zeros in C order, with the dtype and device of `template`."""
    if not get_kernel_type_of(template):
        return np.zeros(shape, template.dtype.type, like=template)
    cdef ndarray result = empty(shape, (<ndarray>template).descr)
    parallel_for(zero_range, result.data, cnp.PyArray_NBYTES(result), 0.02)
    return result


cpdef object copy(x):
    """Return a dense copy with the memory order of x, or in C order if x is broadcast."""
    if not (have_same_float_spec(x, x) or get_kernel_type_of(x)):
        return x.copy(order="K")
    cdef ndarray result, array = x
    for axis in range(array.ndim):
        if array.strides[axis] == 0:
            result = allocate_array(array.ndim, array.shape, cnp.PyArray_TYPE(array), NULL)
            break
    else:
        result = empty_like(array)
    copy_into(result, x)
    return result


cdef void cast_range(
    void* arguments, Py_ssize_t start, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    cdef const CastJob* job = <const CastJob*>arguments
    (<MapLoop>convert.by_dtype[job.to_float64])(
        stop - start, job.target + start * (8 if job.to_float64 else 4),
        job.source + start * (4 if job.to_float64 else 8), NULL, NULL)


cpdef object astype(x, cnp.dtype dtype):
    """Return a copy of x cast to `dtype`."""
    cdef int source_type = get_kernel_type_of(x)
    cdef int target_type = cnp.NPY_FLOAT + cnp.NPY_DOUBLE - source_type
    if not (source_type and dtype.type_num == target_type and dtype.isnative
            and cnp.PyArray_ISBEHAVED_RO(x) and cnp.PyArray_ISONESEGMENT(x)):
        return x.astype(dtype)
    cdef ndarray source = x
    cdef int order[MAX_AXES]
    get_memory_order(source, order)
    cdef ndarray result = allocate_array(source.ndim, source.shape, target_type, order)
    cdef CastJob job = CastJob(result.data, source.data, target_type == cnp.NPY_DOUBLE)
    parallel_for(cast_range, &job, cnp.PyArray_SIZE(source), 0.15)
    return result


cdef ndarray require_contiguous(x, int type_number):
    cdef ndarray result, array = require_aligned_array(x, type_number)
    if cnp.PyArray_IS_C_CONTIGUOUS(array):
        return array
    result = allocate_array(array.ndim, array.shape, type_number, NULL)
    copy_into(result, array)
    return result


cdef bint can_view(ndarray x, tuple shape) except -1:
    """Whether `shape` has an axis boundary wherever adjacent axes of x cannot be coalesced."""
    cdef npy_intp inner = 1, covered = 1, expected = 0
    cdef Py_ssize_t remaining_axes = len(shape)
    for axis in range(x.ndim - 1, -1, -1):
        if x.shape[axis] == 1:
            continue
        while covered < inner and remaining_axes:
            remaining_axes -= 1
            covered *= <npy_intp>shape[remaining_axes]
        if inner > 1 and x.strides[axis] != expected and covered != inner:
            return False
        inner, expected = inner * x.shape[axis], x.strides[axis] * x.shape[axis]
    return True


cpdef object reshape(x, tuple shape):
    """NumPy's `reshape`, using the tiled copy if no view exists."""
    if (have_same_float_spec(x, x) and not cnp.PyArray_IS_C_CONTIGUOUS(x)
            and cnp.PyArray_SIZE(x) > TILE_SIZE):
        # NumPy validates the shape and resolves -1.
        proxy = views.broadcast_view(np.zeros((), bool), x.shape, tuple(range(x.ndim)))
        shape = proxy.reshape(shape).shape
        if not can_view(x, shape):
            x = require_contiguous(x, cnp.PyArray_TYPE(x))
    return x.reshape(shape)
