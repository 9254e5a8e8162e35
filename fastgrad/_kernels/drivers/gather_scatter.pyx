"""Gather, scatter and one-hot. Every call checks the range of the indices that its loop reads."""

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy, memset
from numpy cimport ndarray

from fastgrad._kernels.drivers.axis cimport split_shape_at_axes
from fastgrad._kernels.drivers.copy cimport add_into, copy_into, require_contiguous, zeros
from fastgrad._kernels.loops.abi cimport count_blocks
from fastgrad._kernels.loops.axis_abi cimport AxisArgs
from fastgrad._kernels.runtime.allocator cimport allocate_array, empty
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.runtime.operands cimport get_kernel_type_of
from fastgrad._kernels.runtime.thread_pool cimport Task, choose_thread_count, parallel_for

import math

import numpy as np

from fastgrad._kernels.devices import to_host, to_same_device
from fastgrad._kernels.reference import gather_scatter as reference
from fastgrad._kernels.reference.precision import is_half

cnp.import_array()

cdef KernelTable gather_loop = lookup_kernel("gather"), scatter_loop = lookup_kernel("scatter")


def is_basic_index(tuple index):
    """Whether `index` has only Python integers, slices of them, None and Ellipsis."""
    for part in index:
        if type(part) is slice:
            for bound in (<slice>part).start, (<slice>part).stop, (<slice>part).step:
                if not (bound is None or type(bound) is int):
                    return False
        elif not (type(part) is int or part is None or part is ...):
            return False
    return True


cdef ndarray normalize_indices(str op, indices, Py_ssize_t length, bint allows_negative):
    """Return a new intp array of the indices, each checked to be in [0, length)."""
    if not cnp.PyArray_Check(indices):
        indices = to_host(indices)
    if not cnp.PyArray_ISINTEGER(<ndarray>indices) and indices.size:
        raise TypeError(f"{op}: indices must be integers, not {indices.dtype}; use .astype(int).")
    cdef ndarray source = require_contiguous(indices, cnp.NPY_INTP)
    cdef ndarray result = allocate_array(source.ndim, source.shape, cnp.NPY_INTP, NULL)
    cdef Py_ssize_t index, offset = 0
    # The cast to intp makes a huge unsigned index negative, and it must not wrap.
    if allows_negative and cnp.PyArray_ISSIGNED(<ndarray>indices):
        offset = length
    for i in range(cnp.PyArray_SIZE(source)):
        index = (<const Py_ssize_t*>source.data)[i]
        index += offset if index < 0 else 0
        if <size_t>index >= <size_t>length:
            raise IndexError(
                f"{op}: {'index' if allows_negative else 'id'} {indices.flat[i]} is out of range: "
                f"it must be at least {-length if allows_negative else 0} and less than {length}.")
        (<Py_ssize_t*>result.data)[i] = index
    return result


cdef ndarray require_flat_indices(str op, indices, Py_ssize_t length):
    """Like `normalize_indices`, without a copy if the indices are already normalized."""
    if not (cnp.PyArray_Check(indices) and cnp.PyArray_TYPE(<ndarray>indices) == cnp.NPY_INTP
            and cnp.PyArray_ISCARRAY_RO(<ndarray>indices)):
        return normalize_indices(op, indices, length, True)
    cdef const Py_ssize_t* data = <const Py_ssize_t*>(<ndarray>indices).data
    cdef Py_ssize_t sign_bits = 0
    for i in range(cnp.PyArray_SIZE(<ndarray>indices)):
        sign_bits |= data[i] | <Py_ssize_t>(<size_t>(length - 1) - <size_t>data[i])
    return indices if sign_bits >= 0 else normalize_indices(op, indices, length, True)


cpdef ndarray flatten_indices(str op, tuple arrays, tuple lengths, bint allows_negative=True):
    """Return new row-major indices into axes of these `lengths`, as `np.ravel_multi_index` does.

    A boolean mask covers as many axes as it has, and an integer array one. A single integer
    array is a flat index into all the axes.
    """
    if len(arrays) == 1 and arrays[0].dtype.kind != "b":
        length = lengths[0] if len(lengths) == 1 else math.prod(lengths)
        return normalize_indices(op, arrays[0], length, allows_negative)
    cdef Py_ssize_t axis = 0
    flat = None
    for array in arrays:
        if array.dtype.kind == "b":
            mask = np.atleast_1d(to_host(array))
            if mask.shape != lengths[axis:axis + mask.ndim]:
                raise IndexError(f"{op}: a mask of shape {mask.shape} cannot index axes of shape "
                                 f"{lengths[axis:axis + mask.ndim]}.")
            indices, length = mask.ravel().nonzero()[0], mask.size
            axis += mask.ndim
        else:
            length = lengths[axis]
            indices = normalize_indices(op, array, length, allows_negative)
            axis += 1
        try:
            flat = indices if flat is None else np.asarray(flat * length + indices, order="C")
        except ValueError:
            shapes = " and ".join([str(array.shape) for array in arrays])
            raise IndexError(f"{op}: indices of shapes {shapes} do not broadcast.") from None
    return require_contiguous(flat, cnp.NPY_INTP)


@cython.final
@cython.dataclasses.dataclass(frozen=True)
cdef class GatherSpec:
    """The part of an advanced index that holds no arrays, so that it can be an op parameter.

    The index arrays apply to the axes in [start, stop) of ``x[view].transpose(order)``. With
    `is_along_axis`, the one array has the result's shape, as in `numpy.take_along_axis`.
    """

    op: str
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    view: tuple = None
    order: tuple = None
    is_along_axis: cython.bint = False
    allows_negative: cython.bint = True

    cpdef select_view(self, x):
        if self.view is not None:
            x = x[self.view]
        return x if self.order is None else x.transpose(self.order)

    cpdef tuple get_output_shape(self, tuple view_shape, tuple index_shape):
        if not self.is_along_axis:
            return view_shape[:self.start] + index_shape + view_shape[self.stop:]
        shape = view_shape[:self.start] + index_shape[self.start:self.stop] + view_shape[self.stop:]
        if shape != index_shape or len(shape) != len(view_shape):
            raise ValueError(
                f"{self.op}: indices of shape {index_shape} do not match shape {view_shape}.")
        return shape

    cdef int bind_indices(self, AxisArgs* job, ndarray indices) except -1:
        job.indices, job.is_along_axis = <const Py_ssize_t*>indices.data, self.is_along_axis
        job.count = indices.shape[self.start] if self.is_along_axis else cnp.PyArray_SIZE(indices)
        return 0

    def gather(self, x, tuple index_arrays):
        """Return the selected elements of x, and the `flatten_indices` of `index_arrays`."""
        x = self.select_view(x)
        cdef tuple view_shape = x.shape
        cdef AxisArgs job = split_shape_at_axes(view_shape, self.start, self.stop)
        indices = flatten_indices(
            self.op, index_arrays, view_shape[self.start:self.stop], self.allows_negative)
        shape = self.get_output_shape(view_shape, (<object>indices).shape)
        self.bind_indices(&job, indices)
        cdef int type_number = get_kernel_type_of(x)
        # A contiguous copy of x would cost more than a sparse gather by NumPy.
        if not type_number or (8 * job.count < job.length and not cnp.PyArray_ISCARRAY_RO(x)):
            device_indices = to_same_device(indices, x)
            return reference.gather(x, device_indices, self), device_indices
        cdef ndarray source = require_contiguous(x, type_number), y = empty(shape, source.descr)
        job.x, job.y = source.data, y.data
        parallel_for(<Task>gather_loop.by_dtype[type_number == cnp.NPY_DOUBLE], &job,
                     job.outer * job.count, job.inner * (1 if job.is_along_axis else 0.1) + 1)
        return y, indices

    cpdef scatter(self, target, flat_indices, values, bint overwrite):
        """Add `values` into `target`, or `overwrite` it so that the last repeated index wins."""
        target = self.select_view(target)
        cdef AxisArgs job = split_shape_at_axes(target.shape, self.start, self.stop)
        indices = require_flat_indices(self.op, flat_indices, job.length)
        shape = self.get_output_shape(target.shape, (<object>indices).shape)
        if values.shape != shape or (overwrite and self.is_along_axis):
            raise ValueError(f"{self.op}: cannot scatter shape {values.shape} into {shape}.")
        cdef int type_number = get_kernel_type_of(target)
        if not (type_number and cnp.PyArray_ISCARRAY(<ndarray>target)):
            if not overwrite:
                return reference.scatter_add(target, indices, values, self)
            is_last = None if (overwritten := find_overwritten(indices)) is None else ~overwritten
            return reference.scatter_set(target, indices, values, self, is_last)
        self.bind_indices(&job, indices)
        cdef ndarray source = require_contiguous(values, type_number)
        cdef double cost = job.count * (job.inner * (1 if job.is_along_axis else 0.15) + 1) + 5
        job.x, job.y, job.overwrite = (<ndarray>target).data, source.data, overwrite
        job.block_count = choose_thread_count(cost) if job.inner >= 32 and job.outer < 8 else 1
        parallel_for(<Task>scatter_loop.by_dtype[type_number == cnp.NPY_DOUBLE], &job,
                     job.outer * job.block_count, cost / job.block_count)

    def gather_last_writes(self, x, flat_indices):
        """Like `gather`, but with zeros for each index that occurs again later."""
        y, indices = self.gather(x, (flat_indices,))
        if (overwritten := find_overwritten(to_host(indices))) is not None:
            y[(slice(None),) * self.start + (to_same_device(overwritten, y),)] = 0
        return y


cdef find_overwritten(ndarray indices):
    """Return a mask of the normalized indices that occur again later, or None if there are none."""
    cdef const Py_ssize_t* data = <const Py_ssize_t*>indices.data
    cdef Py_ssize_t largest = 0, repeat_count = 0, count = cnp.PyArray_SIZE(indices)
    for i in range(count):
        largest = max(largest, data[i])
    cdef ndarray is_seen = np.zeros(largest + 1, bool)
    cdef ndarray mask = np.empty((<object>indices).shape, bool)
    for i in range(count - 1, -1, -1):
        mask.data[i] = is_seen.data[data[i]]
        is_seen.data[data[i]] = True
        repeat_count += mask.data[i]
    return mask if repeat_count else None


def scatter_add(tuple shape, tuple indices, tuple arrays):
    """Return the sum of several values, each at its index in zeros of this `shape`.

    An index is a basic index or a `GatherSpec`. `arrays` has one value for each index, followed
    by the flat indices of each `GatherSpec`.
    """
    template = arrays[0]
    # Half-precision sums would stall, and CuPy cannot scatter booleans.
    cdef bint promotes = not get_kernel_type_of(template) and (
        is_half(template) or template.dtype.kind == "b")
    cdef Py_ssize_t next_array = len(indices)
    target = zeros(template.astype(np.float32) if promotes else template, shape)
    for i in range(len(indices)):
        index, values = indices[i], arrays[i]
        if type(index) is GatherSpec:
            (<GatherSpec>index).scatter(target, arrays[next_array], values, False)
            next_array += 1
        elif not values.ndim:
            target[index] += values
        elif i == 0:
            copy_into(target[index], values)
        else:
            add_into(target[index], values)
    return target.astype(template.dtype) if promotes else target


cdef struct OneHotJob:
    char* rows
    const Py_ssize_t* labels
    Py_ssize_t class_count
    const char* one
    Py_ssize_t itemsize


cdef void fill_one_hot_rows(
    void* arguments, Py_ssize_t start, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    cdef const OneHotJob* job = <const OneHotJob*>arguments
    cdef Py_ssize_t row_bytes = job.class_count * job.itemsize
    cdef Py_ssize_t block_rows = count_blocks(4096, row_bytes)  # in L1 between the two writes
    cdef char* element
    while start < stop:
        block_rows = min(block_rows, stop - start)
        memset(job.rows + start * row_bytes, 0, block_rows * row_bytes)
        for row in range(start, start + block_rows):
            element = job.rows + row * row_bytes + job.labels[row] * job.itemsize
            if job.itemsize == 4:  # a constant size is inlined
                memcpy(element, job.one, 4)
            else:
                memcpy(element, job.one, job.itemsize)
        start += block_rows


def one_hot(labels, Py_ssize_t class_count, dtype):
    """Return zeros with a new last axis of `class_count`, and 1 at each label."""
    cdef ndarray indices = normalize_indices("one_hot", labels, class_count, False)
    cdef ndarray one = np.ones((), dtype)
    cdef ndarray y = empty((*labels.shape, class_count), one.descr)
    cdef OneHotJob job = OneHotJob(
        y.data, <Py_ssize_t*>indices.data, class_count, one.data, cnp.PyArray_ITEMSIZE(y))
    parallel_for(
        fill_one_hot_rows, &job, cnp.PyArray_SIZE(indices), 1 + 0.03 * class_count * job.itemsize)
    return to_same_device(y, labels)
