"""Kernels built from strided copies: concatenate, split, pad, roll and triangle."""

cimport numpy as cnp
from libc.string cimport memcpy, memset
from numpy cimport ndarray, npy_intp

from fastgrad._kernels.runtime.operands cimport (
    MAX_AXES, get_kernel_type, get_kernel_type_of, get_memory_order)
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.drivers.copy cimport require_contiguous, copy, copy_into
from fastgrad._kernels.runtime.thread_pool cimport parallel_for
from fastgrad._kernels.runtime.views cimport have_same_float_spec, slice_view

import numpy as np

cnp.import_array()

cdef struct TriangleJob:
    const char* x
    char* y
    Py_ssize_t rows
    Py_ssize_t columns
    Py_ssize_t itemsize
    Py_ssize_t offset  # from the main diagonal to the first column of the upper part
    bint lower


cdef ndarray allocate_with_layout(ndarray template, const npy_intp* shape):
    """Allocate an array with the memory order of `template`, or in C order if it is broadcast."""
    cdef int order[MAX_AXES]
    for axis in range(template.ndim):
        if template.strides[axis] == 0 or cnp.PyArray_IS_C_CONTIGUOUS(template):
            return allocate_array(template.ndim, shape, cnp.PyArray_TYPE(template), NULL)
    get_memory_order(template, order)
    return allocate_array(template.ndim, shape, cnp.PyArray_TYPE(template), order)


cdef check_join_shapes(str op, tuple arrays, int axis, bint is_stack):
    cdef tuple other, shape = arrays[0].shape
    if not 0 <= axis < len(shape) + is_stack:
        raise ValueError(f"{op}: axis {axis} is out of range for shape {shape}.")
    for x in arrays[1:]:
        if have_same_float_spec(x, arrays[0]):
            continue
        other = x.shape
        if other != shape and (is_stack or len(other) != len(shape) or other[:axis] != shape[:axis]
                               or other[axis + 1:] != shape[axis + 1:]):
            rule = "be equal" if is_stack else f"differ only along axis {axis}"
            raise ValueError(f"{op}: shapes must {rule}, but got {shape} and {other}.")


cpdef join(tuple arrays, int axis, bint is_stack):
    """Concatenate along an axis, or stack along a new one."""
    check_join_shapes("stack" if is_stack else "concatenate", arrays, axis, is_stack)
    cdef int type_number = get_kernel_type(arrays)
    if not type_number or (<ndarray>arrays[0]).ndim == MAX_AXES:
        return (np.stack if is_stack else np.concatenate)(arrays, axis)
    cdef npy_intp shape[MAX_AXES]
    cdef npy_intp length, start = 0
    cdef ndarray joined, first = arrays[0]
    for i in range(first.ndim):
        shape[i + (is_stack and i >= axis)] = first.shape[i]
    shape[axis] = 0
    for x in arrays:
        shape[axis] += 1 if is_stack else (<ndarray>x).shape[axis]
    if is_stack or cnp.PyArray_TYPE(first) != type_number:
        joined = allocate_array(first.ndim + is_stack, shape, type_number, NULL)
    else:
        joined = allocate_with_layout(first, shape)
    for x in arrays:
        length = 1 if is_stack else (<ndarray>x).shape[axis]
        copy_into(slice_view(joined, axis, start, length, is_stack), x)
        start += length
    return joined


def split_views(x, int axis, lengths):
    """Return consecutive slices along `axis`. If `lengths` is None, unstack the axis."""
    if lengths is None:
        return tuple([slice_view(x, axis, i, 1, True) for i in range(x.shape[axis])])
    cdef Py_ssize_t start = 0
    cdef list views = []
    for length in lengths:
        views.append(slice_view(x, axis, start, length, False))
        start += length
    return tuple(views)


def pad(x, widths, value):
    """Pad x with `value`. `widths` has a pair (before, after) for each axis."""
    if not get_kernel_type_of(x):
        return np.pad(x, widths, constant_values=value) if widths else x.copy()
    cdef npy_intp shape[MAX_AXES]
    cdef ndarray array = x
    cdef npy_intp before, after
    for axis in range(array.ndim):
        shape[axis] = array.shape[axis] + sum(widths[axis])
    cdef ndarray padded = allocate_with_layout(array, shape)
    cdef ndarray fill_value = allocate_array(0, NULL, cnp.PyArray_TYPE(array), NULL)
    cnp.PyArray_FillWithScalar(fill_value, value)
    interior = padded
    for axis in range(array.ndim):
        before, after = widths[axis]
        if before:
            copy_into(slice_view(interior, axis, 0, before, False), fill_value)
        if after:
            copy_into(slice_view(interior, axis, shape[axis] - after, after, False), fill_value)
        interior = slice_view(interior, axis, before, array.shape[axis], False)
    copy_into(interior, x)
    return padded


def roll(x, shifts):
    """Shift x cyclically by `shifts[axis]` along each axis."""
    y = x
    for axis, length in enumerate(x.shape):
        if length and shifts[axis] % length:
            shift = shifts[axis] % length
            y = join((slice_view(y, axis, length - shift, shift, False),
                      slice_view(y, axis, 0, length - shift, False)), axis, False)
    return copy(x) if y is x else y


cdef void mask_rows(
    void* arguments, Py_ssize_t start, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    cdef const TriangleJob* job = <const TriangleJob*>arguments
    cdef Py_ssize_t left, width = job.columns * job.itemsize
    for row in range(start, stop):
        left = min(max(row % job.rows + job.offset, 0), job.columns) * job.itemsize
        if job.lower:
            memcpy(job.y + row * width, job.x + row * width, left)
            memset(job.y + row * width + left, 0, width - left)
        else:
            memset(job.y + row * width, 0, left)
            memcpy(job.y + row * width + left, job.x + row * width + left, width - left)


def extract_triangle(x, k, bint lower):
    """Return `tril(x, k)` if `lower`, and `triu(x, k)` otherwise."""
    if x.ndim < 2:
        raise ValueError(
            f"{'tril' if lower else 'triu'}: x needs at least two axes, but has shape {x.shape}.")
    cdef int type_number = get_kernel_type_of(x)
    if not (type_number and x.size):
        return (np.tril if lower else np.triu)(x, k)
    cdef ndarray rows = require_contiguous(x, type_number)
    cdef ndarray y = allocate_array(rows.ndim, rows.shape, type_number, NULL)
    cdef TriangleJob job
    job.x, job.y, job.itemsize, job.lower = rows.data, y.data, cnp.PyArray_ITEMSIZE(y), lower
    job.rows, job.columns = y.shape[y.ndim - 2], y.shape[y.ndim - 1]
    job.offset = min(max(k + lower, -job.rows), job.columns)
    parallel_for(mask_rows, &job, cnp.PyArray_SIZE(y) // job.columns, 0.1 * job.columns + 10)
    return y
