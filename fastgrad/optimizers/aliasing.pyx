"""Exclusive ownership of gradients, which hooks need in order to modify each one in place once."""

cimport numpy as cnp
from libc.stdint cimport intptr_t
from libc.stdlib cimport free, malloc, qsort
from numpy cimport ndarray

from fastgrad.core.variable cimport Variable

from fastgrad.optimizers.step import copy_all

cnp.import_array()

cdef struct Extent:
    intptr_t start
    intptr_t stop
    Py_ssize_t param_index  # -1 for a Parameter's own values, which are never copied


def unshare_gradients(list params):
    """Copy each gradient that is read-only, or overlaps another gradient or a Parameter."""
    cdef Variable param
    for param in params:
        if may_be_shared(param):
            break
    else:
        return
    params = [param for param in params if param._grad is not None]
    for index in find_shared_gradients(params):
        param = params[index]
        (gradient,) = copy_all([param._grad])
        param._grad = gradient


cdef bint may_be_shared(Variable param) noexcept:
    """Return False if only `backward`, which gives each leaf its own array, has set `grad`."""
    if param._grad is None:
        return False
    counter = param._grad._counter
    return param._is_grad_assigned or (counter is not None and counter.is_exposed)


cdef set find_shared_gradients(list params):
    cdef Variable param
    cdef Py_ssize_t i, furthest = 0, count = 2 * len(params)
    cdef set indices = set()
    cdef Extent* extents = <Extent*>malloc((count + 1) * sizeof(Extent))
    if extents == NULL:
        raise MemoryError
    try:
        for i, param in enumerate(params):
            gradient = param._grad._read()
            extents[2 * i] = get_extent(gradient, i)
            extents[2 * i + 1] = get_extent(param._read(), -1)
            if gradient is not param._grad._value or (  # a Python scalar
                    isinstance(gradient, ndarray) and not cnp.PyArray_ISWRITEABLE(gradient)):
                indices.add(i)
        qsort(extents, count, sizeof(Extent), compare_starts)
        for i in range(1, count):
            if extents[i].start < extents[furthest].stop:
                indices.update((extents[i].param_index, extents[furthest].param_index))
            if extents[i].stop > extents[furthest].stop:
                furthest = i
    finally:
        free(extents)
    indices.discard(-1)
    return indices


cdef Extent get_extent(x, Py_ssize_t param_index) except *:
    """Return the range of addresses that the elements of `x` span."""
    cdef intptr_t start, span
    if not isinstance(x, ndarray):
        start = getattr(getattr(x, "data", None), "ptr", id(x))  # a CuPy array
        return Extent(start, start + (x.nbytes if start != id(x) else 1), param_index)
    cdef ndarray array = x
    start = <intptr_t>array.data
    cdef Extent extent = Extent(start, start + cnp.PyArray_ITEMSIZE(array), param_index)
    for axis in range(array.ndim):
        span = max(array.shape[axis] - 1, 0) * array.strides[axis]
        extent.start += min(span, 0)
        extent.stop += max(span, 0)
    return extent


cdef int compare_starts(const void* a, const void* b) noexcept nogil:
    cdef intptr_t first = (<const Extent*>a).start, second = (<const Extent*>b).start
    return (first > second) - (first < second)
