"""Gathers and normalizes uint8 images. `transforms` has the reference implementation."""

cimport numpy as cnp
from numpy cimport ndarray

from fastgrad._kernels.runtime.operands cimport MAX_AXES
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.runtime.isa cimport lookup_kernel
from fastgrad._kernels.loops.pixels_abi cimport GatherPixelsArgs
from fastgrad._kernels.runtime.thread_pool cimport Task, parallel_for
from fastgrad._kernels.runtime.context_setting cimport ContextSetting

import numpy as np

from fastgrad._kernels.runtime.operands import USE_KERNELS

cnp.import_array()

cdef ContextSetting use_kernels = USE_KERNELS
cdef Task loop = <Task>lookup_kernel("gather_pixels").by_dtype[0]


cdef bint is_contiguous_array(x, int type_number) noexcept:
    return (cnp.PyArray_Check(x) and cnp.PyArray_TYPE(<ndarray>x) == type_number
            and cnp.PyArray_ISCARRAY_RO(<ndarray>x) and (<ndarray>x).ndim > 0)


cdef ndarray broadcast_to_channels(values, Py_ssize_t channels):
    cdef ndarray array = np.asarray(values, np.float32)
    if cnp.PyArray_SIZE(array) == 1:
        return array.repeat(channels)
    return array.copy() if array.ndim == 1 and array.shape[0] == channels else None


def gather_pixels(source, indices, mean, std, bint flatten):
    """``(source[indices] - mean) / std`` in float32, or None if the operands are unsupported."""
    if not (use_kernels.get() and is_contiguous_array(source, cnp.NPY_UBYTE)
            and is_contiguous_array(indices, cnp.NPY_INTP)):
        return None
    cdef ndarray images = source, rows = indices
    cdef Py_ssize_t channels = 1
    if images.ndim > 2 and not flatten and not (np.isscalar(mean) and np.isscalar(std)):
        channels = max(images.shape[1], 1)
    cdef ndarray means = broadcast_to_channels(mean, channels)
    cdef ndarray stds = broadcast_to_channels(std, channels)
    if means is None or stds is None:
        return None
    cdef GatherPixelsArgs args = GatherPixelsArgs(
        NULL, <const unsigned char*>images.data, <const Py_ssize_t*>rows.data, channels, 1,
        <const float*>means.data, <const float*>stds.data)
    if rows.ndim != 1:
        return None
    for i in range(rows.shape[0]):
        if not 0 <= args.indices[i] < images.shape[0]:
            return None
    cdef cnp.npy_intp shape[MAX_AXES]
    shape[0] = rows.shape[0]
    for axis in range(1, images.ndim):
        shape[axis] = images.shape[axis]
        args.channel_size *= shape[axis]
    if flatten:
        shape[1] = args.channel_size
    cdef ndarray batch = allocate_array(2 if flatten else images.ndim, shape, cnp.NPY_FLOAT, NULL)
    args.out = <float*>batch.data
    args.channel_size //= channels
    parallel_for(loop, &args, shape[0], (0.15 * args.channel_size + 10) * channels)
    return batch
