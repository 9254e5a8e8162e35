"""Array predicates and views, with less overhead per call than NumPy's."""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from numpy cimport ndarray, npy_intp

from fastgrad._kernels.runtime.operands cimport MAX_AXES
from fastgrad._kernels.runtime.allocator cimport PyArray_NewFromDescr, PyArray_Type

import numpy as np

cnp.import_array()


def have_same_spec(a, b):
    """`have_same_float_spec`, for Python callers."""
    return have_same_float_spec(a, b)


cpdef bint is_view(y, x) except -1:
    """Return whether y starts inside the span of memory that x covers."""
    if y is x:
        return True
    if not cnp.PyArray_Check(y):  # CuPy names the owner of the memory
        return y.base is not None and (y.base is x or y.base is getattr(x, "base", None))
    if not cnp.PyArray_Check(x):
        return False
    cdef ndarray array = <ndarray>x
    cdef char* low = array.data
    cdef char* high = array.data + cnp.PyArray_ITEMSIZE(array)
    for axis in range(array.ndim):
        if array.strides[axis] < 0:
            low += array.strides[axis] * (array.shape[axis] - 1)
        else:
            high += array.strides[axis] * (array.shape[axis] - 1)
    return low <= (<ndarray>y).data < high


cdef inline ndarray make_view(
    ndarray x, int ndim, npy_intp* shape, npy_intp* strides, npy_intp offset, int flags,
):
    cdef cnp.dtype dtype = x.descr
    Py_INCREF(dtype)  # the call steals a reference
    cdef ndarray view = PyArray_NewFromDescr(
        &PyArray_Type, dtype, ndim, shape, strides, x.data + offset, flags, NULL)
    cnp.set_array_base(view, x)
    return view


cpdef object broadcast_view(x, tuple shape, tuple axes):
    """Return a read-only view of x broadcast to `shape`, of whose axes x lacks those in `axes`."""
    if not cnp.PyArray_Check(x):
        return np.broadcast_to(np.expand_dims(x, axes), shape)
    cdef ndarray array = <ndarray>x
    cdef npy_intp lengths[MAX_AXES]
    cdef npy_intp strides[MAX_AXES]
    cdef int source_axis = 0
    cdef bint is_valid = array.ndim + len(axes) == len(shape) <= MAX_AXES
    for axis in range(len(shape) if is_valid else 0):
        lengths[axis], strides[axis] = shape[axis], 0
        if axis in axes:
            continue
        if source_axis < array.ndim and array.shape[source_axis] == lengths[axis]:
            strides[axis] = array.strides[source_axis]
        elif source_axis >= array.ndim or array.shape[source_axis] != 1:
            is_valid = False
        source_axis += 1
    if not is_valid:
        raise ValueError(f"broadcast_to: shape {x.shape} cannot be broadcast to {shape}.")
    return make_view(array, len(shape), lengths, strides, 0, 0)


cdef object slice_view(x, int axis, Py_ssize_t start, Py_ssize_t length, bint drops_axis):
    """Return a slice of one axis. With `drops_axis`, select one index and remove the axis."""
    if not cnp.PyArray_Check(x):
        index = start if drops_axis else slice(start, start + length)
        return x[(slice(None),) * axis + (index, ...)]
    cdef ndarray array = <ndarray>x
    cdef npy_intp lengths[MAX_AXES]
    cdef npy_intp strides[MAX_AXES]
    cdef int ndim = 0
    if not (0 <= axis < array.ndim and 0 <= start <= start + length <= array.shape[axis]):
        raise IndexError(f"{start}:{start + length} is not within axis {axis} of shape {x.shape}.")
    for i in range(array.ndim):
        lengths[ndim], strides[ndim] = length if i == axis else array.shape[i], array.strides[i]
        ndim += i != axis or not drops_axis
    return make_view(array, ndim, lengths, strides, start * array.strides[axis] if length else 0,
                     cnp.PyArray_FLAGS(array) & cnp.NPY_ARRAY_WRITEABLE)
