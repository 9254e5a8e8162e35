"""Image batches in the kernels' layout: NCHW in shape, channels-last in memory."""

cimport numpy as cnp
from libc.string cimport memcpy, memset
from numpy cimport npy_intp

from fastgrad._kernels.drivers.copy cimport copy_into
from fastgrad._kernels.loops.abi cimport CACHE_LINE
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.runtime.operands cimport require_aligned_array
from fastgrad._kernels.runtime.thread_pool cimport parallel_for

cnp.import_array()

cdef enum:
    ALIASING_BYTES = 512  # a pixel stride that is a multiple of this causes L1 conflict misses

cdef struct PadArgs:
    const char* source  # NULL to write only the padding
    char* target
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t padded_height
    Py_ssize_t top
    Py_ssize_t left_bytes
    Py_ssize_t pixel_bytes
    Py_ssize_t target_pixel_bytes
    Py_ssize_t target_row_bytes

cdef int[4] CHANNELS_LAST = [0, 2, 3, 1]


cdef WindowAxis get_window_axis(window, int axis) except *:
    input_size, output_size, kernel_size, stride, pad, dilation = window
    return WindowAxis(input_size[axis], output_size[axis], kernel_size[axis], stride[axis],
                      pad[axis], dilation[axis])


cdef int check_four_axes(x) except -1:
    """Call this before indexing a shape: the drivers are compiled without bounds checks."""
    if x.ndim != 4:
        raise ValueError(f"convolution or pooling: expected 4 axes, but the shape is {x.shape}.")
    return 0


cdef int check_shape(x, tuple shape) except -1:
    if x.shape != shape:
        raise ValueError(f"convolution or pooling: expected shape {shape}, not {x.shape}.")
    return 0


cdef ndarray allocate_images(
    Py_ssize_t batch, Py_ssize_t channels, Py_ssize_t height, Py_ssize_t width, int type_number,
):
    cdef npy_intp[4] shape = [batch, channels, height, width]
    return allocate_array(4, shape, type_number, CHANNELS_LAST)


cdef bint is_channels_last(ndarray images) noexcept:
    cdef npy_intp stride = cnp.PyArray_ITEMSIZE(images)
    for i in range(3, -1, -1):
        axis = CHANNELS_LAST[i]
        if images.shape[axis] > 1 and images.strides[axis] != stride:
            return False
        stride *= images.shape[axis]
    return True


cdef ndarray require_channels_last(x, int type_number):
    """Return `x` if it is dense, channels-last and of that type, and otherwise such a copy."""
    cdef ndarray images = require_aligned_array(x, type_number)
    if is_channels_last(images):
        return images
    cdef ndarray result = allocate_array(4, images.shape, type_number, CHANNELS_LAST)
    copy_into(result, images)
    return result


cdef void pad_rows(
    void* arguments, Py_ssize_t start, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    """An item is a row of the target, so that one thread's cache holds all of it."""
    cdef const PadArgs* job = <const PadArgs*>arguments
    cdef Py_ssize_t i, interior_bytes = job.width * job.target_pixel_bytes
    cdef const char* source
    cdef char* row
    for item in range(start, stop):
        row, i = job.target + item * job.target_row_bytes, item % job.padded_height - job.top
        if not 0 <= i < job.height:
            memset(row, 0, job.target_row_bytes)
            continue
        memset(row, 0, job.left_bytes)
        row += job.left_bytes
        memset(row + interior_bytes, 0, job.target_row_bytes - job.left_bytes - interior_bytes)
        if not job.source:
            continue
        i += item // job.padded_height * job.height
        source = job.source + i * job.width * job.pixel_bytes
        if job.target_pixel_bytes == job.pixel_bytes:
            memcpy(row, source, interior_bytes)
        else:
            for j in range(job.width):
                memcpy(
                    row + j * job.target_pixel_bytes, source + j * job.pixel_bytes, job.pixel_bytes)


cdef ndarray pad_images(
    x, int type_number, Py_ssize_t top, Py_ssize_t bottom, Py_ssize_t left, Py_ssize_t right,
):
    """Return `x` channels-last and zero-padded. The pixel stride may exceed the channel count."""
    if not (top or bottom or left or right):
        return require_channels_last(x, type_number)
    cdef ndarray images = require_aligned_array(x, type_number)
    cdef Py_ssize_t channels = images.shape[1], height = images.shape[2], width = images.shape[3]
    cdef Py_ssize_t itemsize = cnp.PyArray_ITEMSIZE(images)
    cdef Py_ssize_t gap = 0 if channels * itemsize % ALIASING_BYTES else CACHE_LINE // itemsize
    cdef ndarray padded = allocate_images(
        images.shape[0], channels + gap, top + height + bottom, left + width + right, type_number)
    cdef PadArgs job = PadArgs(
        NULL, padded.data, height, width, padded.shape[2], top, left * padded.strides[3],
        channels * itemsize, padded.strides[3], padded.strides[2])
    if is_channels_last(images):
        job.source = images.data
    parallel_for(
        pad_rows, &job, padded.shape[0] * padded.shape[2], 0.025 * job.target_row_bytes + 10)
    if not job.source:
        copy_into(padded[:, :channels, top:top + height, left:left + width], images)
    return padded[:, :channels]
