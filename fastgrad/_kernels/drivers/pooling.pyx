"""Max pooling, average pooling, and their gradients."""

cimport numpy as cnp
from numpy cimport ndarray

from fastgrad._kernels.drivers.image_layout cimport (
    allocate_images, check_four_axes, check_shape, get_window_axis, require_channels_last)
from fastgrad._kernels.loops.abi cimport Range
from fastgrad._kernels.loops.windows_abi cimport (
    MAX_POOL_CHANNELS, MaxPoolArgs, WindowAxis, WindowSumArgs)
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.runtime.operands cimport get_kernel_type_of
from fastgrad._kernels.runtime.thread_pool cimport Task, parallel_for

from fastgrad._kernels.reference import windows as reference

cnp.import_array()

cdef enum:
    MAX_POOL_TAPS = 1 << 24  # the loops hold a tap index in a float, which must be exact

cdef KernelTable max_pool_loop = lookup_kernel("max_pool")
cdef KernelTable gather_loop = lookup_kernel("gather_by_argmax")
cdef KernelTable scatter_loop = lookup_kernel("scatter_by_argmax")
cdef KernelTable window_sum_loop = lookup_kernel("sum_windows")


cdef int get_max_pool_type(x, window) except -1:
    """The type number in which the kernels pool `x`, or 0 for the reference implementation."""
    check_four_axes(x)
    if window.tap_count > MAX_POOL_TAPS or not x.size or x.shape[1] > MAX_POOL_CHANNELS:
        return 0
    return get_kernel_type_of(x)


cdef int get_argmax_type(window) except -1:
    return cnp.NPY_UBYTE if window.tap_count <= 256 else cnp.NPY_INTP


cdef ndarray allocate_resized(ndarray images, size, int type_number):
    height, width = size
    return allocate_images(images.shape[0], images.shape[1], height, width, type_number)


cdef int run_max_pool_loop(
    KernelTable loop, window, ndarray images, ndarray pooled, argmax, Py_ssize_t row_count,
) except -1:
    cdef ndarray taps = require_channels_last(argmax, get_argmax_type(window))
    cdef MaxPoolArgs job
    job.height, job.width = get_window_axis(window, 0), get_window_axis(window, 1)
    job.channels, job.images, job.pooled = images.shape[1], images.data, pooled.data
    job.argmax, job.is_argmax_wide = taps.data, cnp.PyArray_ITEMSIZE(taps) > 1
    cdef bint is_float64 = cnp.PyArray_TYPE(images) == cnp.NPY_DOUBLE
    cdef double load_count = (
        <double>cnp.PyArray_SIZE(pooled) * job.height.kernel_size * job.width.kernel_size)
    return parallel_for(<Task>loop.by_dtype[is_float64], &job, row_count,
                        (1 + is_float64) * (0.1 + 1.0 / job.channels) * load_count / row_count)


def max_pool(x, window):
    """Return the maximum of each window, and its row-major index within the window."""
    cdef int type_number = get_max_pool_type(x, window)
    if not type_number:
        indices = reference.find_argmax(x, window)
        return reference.gather_by_argmax(x, indices, window), indices
    check_shape(x, x.shape[:2] + window.input_size)
    cdef ndarray images = require_channels_last(x, type_number)
    cdef ndarray y = allocate_resized(images, window.output_size, type_number)
    cdef ndarray argmax = allocate_resized(images, window.output_size, get_argmax_type(window))
    run_max_pool_loop(max_pool_loop, window, images, y, argmax, y.shape[0] * y.shape[2])
    return y, argmax


def gather_by_argmax(x, argmax, window):
    """Return the pixel of `x` at `argmax` in each window. `argmax` must come from `max_pool`."""
    cdef int type_number = get_max_pool_type(x, window)
    if not type_number:
        return reference.gather_by_argmax(x, argmax, window)
    check_shape(x, x.shape[:2] + window.input_size)
    check_shape(argmax, x.shape[:2] + window.output_size)
    cdef ndarray images = require_channels_last(x, type_number)
    cdef ndarray y = allocate_resized(images, window.output_size, type_number)
    run_max_pool_loop(gather_loop, window, images, y, argmax, y.shape[0] * y.shape[2])
    return y


def scatter_by_argmax(y, argmax, window):
    """The transpose of `gather_by_argmax`: add each value of `y` to the pixel at `argmax`."""
    cdef int type_number = get_max_pool_type(y, window)
    if not type_number:
        return reference.scatter_by_argmax(y, argmax, window)
    check_shape(y, y.shape[:2] + window.output_size)
    check_shape(argmax, y.shape)
    cdef ndarray pooled = require_channels_last(y, type_number)
    cdef ndarray x = allocate_resized(pooled, window.input_size, type_number)
    run_max_pool_loop(scatter_loop, window, x, pooled, argmax, x.shape[0] * x.shape[2])
    return x


cdef ndarray build_range_table(WindowAxis axis, bint is_transposed):
    """The range of pixels in each window or, if transposed, of windows that contain each pixel."""
    cdef cnp.npy_intp[2] shape = [axis.input_size if is_transposed else axis.output_size, 2]
    cdef ndarray table = allocate_array(2, shape, cnp.NPY_INTP, NULL)
    cdef Range* ranges = <Range*>table.data
    cdef Py_ssize_t index
    for i in range(shape[0]):
        if is_transposed:
            index = i + axis.pad
            ranges[i] = Range(max(index - axis.kernel_size + axis.stride, 0) // axis.stride,
                              min(index // axis.stride + 1, axis.output_size))
        else:
            index = i * axis.stride - axis.pad
            ranges[i] = Range(max(index, 0), min(index + axis.kernel_size, axis.input_size))
    return table


def average_pool(x, window, bint is_transposed):
    """Return the mean of each window or, if transposed, the gradient of that."""
    check_four_axes(x)
    cdef int type_number = get_kernel_type_of(x)
    if not (type_number and x.size):
        return reference.average_pool(x, window, is_transposed)
    check_shape(x, x.shape[:2] + (window.output_size if is_transposed else window.input_size))
    cdef ndarray images = require_channels_last(x, type_number)
    cdef ndarray y = allocate_resized(
        images, window.input_size if is_transposed else window.output_size, type_number)
    cdef WindowAxis height = get_window_axis(window, 0), width = get_window_axis(window, 1)
    cdef ndarray row_ranges = build_range_table(height, is_transposed)
    cdef ndarray column_ranges = build_range_table(width, is_transposed)
    cdef double tap_count = <double>height.kernel_size * width.kernel_size
    cdef WindowSumArgs job = WindowSumArgs(
        images.data, y.data, y.shape[1], images.shape[2], images.shape[3], y.shape[2], y.shape[3],
        <Range*>row_ranges.data, <Range*>column_ranges.data, 1 / tap_count)
    cdef bint is_float64 = type_number == cnp.NPY_DOUBLE
    cdef double pixels_per_row = (
        tap_count * height.output_size * width.output_size / y.shape[2] + y.shape[3])
    parallel_for(<Task>window_sum_loop.by_dtype[is_float64], &job, y.shape[0] * y.shape[2],
                 pixels_per_row * (0.06 * (1 + is_float64) * job.channels + 1))
    return y
