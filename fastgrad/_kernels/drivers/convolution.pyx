"""Convolution, its transpose and its weight gradient, by implicit GEMM or Winograd's algorithm.

The offset of a pixel is the offset of its window plus that of its tap, so two offset tables make
the padded images an im2col matrix without a copy.
"""

cimport numpy as cnp
from numpy cimport ndarray, npy_intp

from fastgrad._kernels.drivers cimport winograd
from fastgrad._kernels.drivers.copy cimport copy_into, require_contiguous
from fastgrad._kernels.drivers.image_layout cimport (
    allocate_images, check_four_axes, check_shape, get_window_axis, pad_images,
    require_channels_last)
from fastgrad._kernels.drivers.matmul cimport matmul, run_gemm, run_gemm_loop
from fastgrad._kernels.loops.abi cimport GemmArgs, GemmLoop, MatrixView, count_blocks
from fastgrad._kernels.loops.windows_abi cimport Col2imArgs, WindowAxis
from fastgrad._kernels.runtime.allocator cimport allocate_array, empty
from fastgrad._kernels.runtime.isa cimport KernelTable, get_lane_count, lookup_kernel
from fastgrad._kernels.runtime.operands cimport get_element_stride, get_kernel_type
from fastgrad._kernels.runtime.thread_pool cimport Task, parallel_for

import functools

import numpy as np

from fastgrad._kernels.drivers.elementwise import Loop
from fastgrad._kernels.reference import windows as reference

cnp.import_array()

cdef object add = Loop("add", np.add)

cdef enum:
    DEPTHWISE_COST = 3  # of a multiply-add, relative to the GEMM microkernel
    COL2IM_MAX_CHANNELS = 4  # a transposed convolution to this few channels uses col2im
    COL2IM_MAX_PATCH_SIZE = 4096
    MIN_CACHED_TABLE_SIZE = 1 << 12  # offset tables in this range are cached between calls
    MAX_CACHED_TABLE_SIZE = 1 << 17

cdef struct Plan:
    int type_number  # 0 for the reference implementation
    bint is_float64
    Py_ssize_t itemsize
    WindowAxis height
    WindowAxis width
    Py_ssize_t batch
    Py_ssize_t groups
    Py_ssize_t inputs  # channels per group, as is `outputs`
    Py_ssize_t outputs
    Py_ssize_t tap_count
    bint use_winograd

# The offsets i * stride, for i in range(length).
cdef struct Dimension:
    Py_ssize_t length
    Py_ssize_t stride

# A polyphase component: the pixels with one index modulo the stride, and the taps that reach them.
cdef struct Phase:
    Py_ssize_t pixel_count
    Py_ssize_t first_tap
    Py_ssize_t first_window  # the window whose `first_tap` reaches the first pixel
    Py_ssize_t tap_count
    Py_ssize_t tap_step
    Py_ssize_t window_step

cdef struct Padding:
    Py_ssize_t before
    Py_ssize_t after

cdef KernelTable col2im_loop = lookup_kernel("gemm_col2im")
cdef KernelTable depthwise_loop = lookup_kernel("depthwise_gemm")


cdef Plan make_plan(
    tuple operands, window, Py_ssize_t batch, Py_ssize_t inputs, Py_ssize_t outputs,
    Py_ssize_t groups,
) except *:
    cdef Plan plan
    plan.height, plan.width = get_window_axis(window, 0), get_window_axis(window, 1)
    plan.batch, plan.groups = batch, groups
    plan.inputs, plan.outputs = inputs // groups, outputs // groups
    plan.tap_count = plan.height.kernel_size * plan.width.kernel_size
    plan.type_number = get_kernel_type(operands[:2] if operands[2] is None else operands)
    if not (batch and inputs and outputs) or has_huge_pad(plan.height) or has_huge_pad(plan.width):
        plan.type_number = 0
    plan.is_float64 = plan.type_number == cnp.NPY_DOUBLE
    plan.itemsize = 8 if plan.is_float64 else 4
    plan.use_winograd = not plan.is_float64 and groups == 1 and winograd.is_profitable(
        plan.height, plan.width, batch, inputs, outputs)
    return plan


cdef inline bint has_huge_pad(WindowAxis axis) noexcept:
    """Whether a padded copy would be far larger than the operands. The reference makes none."""
    return axis.pad > 4 * (axis.input_size + axis.output_size + axis.kernel_size) + 64


cdef inline bint is_depthwise(const Plan* plan) noexcept:
    return plan.inputs == 1 and plan.outputs == 1 and plan.groups > 1


cdef int check_operands(const Plan* plan, x, W, y, b, Py_ssize_t bias_length) except -1:
    cdef Py_ssize_t inputs = plan.groups * plan.inputs, outputs = plan.groups * plan.outputs
    check_shape(x, (plan.batch, inputs, plan.height.input_size, plan.width.input_size))
    check_shape(W, (outputs, plan.inputs, plan.height.kernel_size, plan.width.kernel_size))
    check_shape(y, (plan.batch, outputs, plan.height.output_size, plan.width.output_size))
    return 0 if b is None else check_shape(b, (bias_length,))


cdef ndarray get_offset_table(Dimension outer, Dimension middle, Dimension inner):
    """The offsets of a strided 3-D array, in C order. The table may be shared: do not write it."""
    cdef Py_ssize_t size = outer.length * middle.length * inner.length
    if MIN_CACHED_TABLE_SIZE <= size <= MAX_CACHED_TABLE_SIZE:
        return get_cached_offset_table(
            outer.length, outer.stride, middle.length, middle.stride, inner.length, inner.stride)
    return build_offset_table(outer, middle, inner)


@functools.lru_cache(maxsize=32)
def get_cached_offset_table(*key):
    return build_offset_table(
        Dimension(key[0], key[1]), Dimension(key[2], key[3]), Dimension(key[4], key[5])).copy()


cdef ndarray build_offset_table(Dimension outer, Dimension middle, Dimension inner):
    cdef npy_intp size = outer.length * middle.length * inner.length
    cdef ndarray table = allocate_array(1, &size, cnp.NPY_INTP, NULL)
    cdef Py_ssize_t* offsets = get_offsets(table)
    for i in range(outer.length):
        for j in range(middle.length):
            for k in range(inner.length):
                offsets[k] = i * outer.stride + j * middle.stride + k * inner.stride
            offsets += inner.length
    return table


cdef inline Py_ssize_t* get_offsets(ndarray table) noexcept:
    return <Py_ssize_t*>table.data


cdef inline MatrixView view_indirect(char* data, ndarray rows, ndarray columns) noexcept:
    return MatrixView(data, 0, 0, get_offsets(rows), get_offsets(columns))


cdef inline MatrixView view_row_major(char* data, Py_ssize_t row_stride) noexcept:
    return MatrixView(data, row_stride, 1, NULL, NULL)


cdef inline Dimension get_tap_dimension(WindowAxis axis, ndarray images, int index) noexcept:
    return Dimension(axis.kernel_size, axis.dilation * get_element_stride(images, index))


cdef ndarray get_window_table(const Plan* plan, ndarray images, Py_ssize_t batch):
    return get_offset_table(
        Dimension(batch, get_element_stride(images, 0)),
        Dimension(plan.height.output_size, plan.height.stride * get_element_stride(images, 2)),
        Dimension(plan.width.output_size, plan.width.stride * get_element_stride(images, 3)))


cdef inline Py_ssize_t get_end_padding(WindowAxis axis) noexcept:
    """The number of pixels by which the last window extends past the image."""
    return max((axis.output_size - 1) * axis.stride + (axis.kernel_size - 1) * axis.dilation + 1
               - axis.pad - axis.input_size, 0)


cdef ndarray pad_input(const Plan* plan, x):
    return pad_images(x, plan.type_number, plan.height.pad, get_end_padding(plan.height),
                      plan.width.pad, get_end_padding(plan.width))


cdef int run_grouped_gemm(
    const Plan* plan, GemmArgs args, Py_ssize_t a_group_stride, Py_ssize_t b_group_stride,
) except -1:
    """`args` describes the first group. The groups' columns are adjacent in c."""
    if plan.groups == 1:
        return run_gemm(&args, plan.is_float64, 1, NULL)
    if is_depthwise(plan):
        args.n = plan.groups
        return run_gemm_loop(<GemmLoop>depthwise_loop.by_dtype[plan.is_float64], DEPTHWISE_COST,
                             &args, plan.is_float64, 1, NULL)
    cdef ndarray offsets = np.outer(
        np.arange(plan.groups) * plan.itemsize, (a_group_stride, b_group_stride, args.n))
    return run_gemm(&args, plan.is_float64, plan.groups, get_offsets(offsets))


cdef int set_bias(const Plan* plan, ndarray output, ndarray bias, GemmArgs* args) except -1:
    """A batched GEMM has a single bias, so groups accumulate into an output filled with theirs."""
    args.bias, args.accumulate = NULL, False
    if bias is None:
        return 0
    if plan.groups == 1 or is_depthwise(plan):
        args.bias = bias.data
    else:
        output[...], args.accumulate = bias[:, None, None], True
    return 0


def convolve(x, W, b, window, Py_ssize_t groups):
    """Return the cross-correlation of the images `x` with the filters `W`, plus `b`."""
    check_four_axes(x)
    cdef Plan plan = make_plan((x, W, b), window, len(x), x.shape[1], len(W), groups)
    if not plan.type_number:
        return reference.convolve(x, W, b, window, groups)
    cdef Py_ssize_t channels = groups * plan.outputs
    cdef ndarray y = allocate_images(
        plan.batch, channels, plan.height.output_size, plan.width.output_size, plan.type_number)
    check_operands(&plan, x, W, y, b, channels)
    cdef ndarray bias = None if b is None else require_contiguous(b, plan.type_number)
    cdef ndarray filters = require_contiguous(
        W.transpose(1, 2, 3, 0) if is_depthwise(&plan) else W, plan.type_number)
    if plan.use_winograd:
        x = require_channels_last(x, plan.type_number)
        if winograd.convolve(y, x, filters, bias, plan.height.pad, plan.width.pad, False):
            return y

    cdef ndarray images = pad_input(&plan, x)
    cdef ndarray windows = get_window_table(&plan, images, plan.batch)
    cdef ndarray taps = get_offset_table(  # in the order of a filter's weights
        Dimension(plan.inputs, 1), get_tap_dimension(plan.height, images, 2),
        get_tap_dimension(plan.width, images, 3))
    cdef GemmArgs args
    args.m, args.n, args.k = windows.shape[0], plan.outputs, taps.shape[0]
    args.a = view_indirect(images.data, windows, taps)
    args.b = (view_row_major(filters.data, channels) if is_depthwise(&plan)
              else MatrixView(filters.data, 1, args.k, NULL, NULL))
    args.c = view_row_major(y.data, channels)
    set_bias(&plan, y, bias, &args)
    run_grouped_gemm(&plan, args, plan.inputs, plan.outputs * args.k)
    return y


def compute_weight_gradient(x, gy, window, Py_ssize_t groups, bint with_bias):
    """Return the gradient of `convolve`'s W, and that of b if it is requested and free, or None."""
    check_four_axes(x)
    check_four_axes(gy)
    cdef Plan plan = make_plan((x, gy, None), window, len(x), x.shape[1], gy.shape[1], groups)
    if not plan.type_number:
        return reference.compute_weight_gradient(x, gy, window, groups), None
    cdef Py_ssize_t channels = groups * plan.outputs
    check_shape(x, (plan.batch, groups * plan.inputs) + window.input_size)
    check_shape(gy, (plan.batch, channels) + window.output_size)
    cdef ndarray gradient = require_channels_last(gy, plan.type_number)
    if plan.use_winograd:
        x = require_channels_last(x, plan.type_number)
        result = winograd.compute_parameter_gradients(x, gradient, plan.height.pad, plan.width.pad)
        if result is not None:
            return result[0], result[1] if with_bias else None

    cdef ndarray images = pad_input(&plan, x)
    if plan.tap_count == 1 and groups == 1:
        pixels = images[:, :, ::plan.height.stride, ::plan.width.stride]
        pixels = require_channels_last(
            pixels[:, :, :plan.height.output_size, :plan.width.output_size], plan.type_number)
        gW = matmul(flatten_pixels(gradient), flatten_pixels(pixels), None, True, False)
        return gW.reshape(channels, plan.inputs, 1, 1), None

    # One row of `a` per tap, with channels innermost, so that a tile's rows share cache lines.
    cdef ndarray windows = get_window_table(&plan, images, plan.batch)
    cdef ndarray taps = get_offset_table(
        get_tap_dimension(plan.height, images, 2), get_tap_dimension(plan.width, images, 3),
        Dimension(plan.inputs, 1))
    cdef Py_ssize_t filter_size = taps.shape[0]
    cdef ndarray ones = None
    if with_bias and groups == 1 and 4 * images.size <= gradient.size:
        # The bias gradient is one more tap, which reads images of ones.
        ones = empty((get_offsets(windows)[windows.shape[0] - 1] + 1,), images.descr)
        copy_into(ones, np.array(1, images.descr))
        taps = np.concatenate((taps, [(ones.data - images.data) // plan.itemsize]))
    cdef npy_intp[2] shape = [taps.shape[0], channels]
    cdef ndarray c = allocate_array(2, shape, plan.type_number, NULL)
    cdef GemmArgs args = GemmArgs(
        taps.shape[0], plan.outputs, windows.shape[0], view_indirect(images.data, taps, windows),
        view_row_major(gradient.data, channels), view_row_major(c.data, channels), NULL, False)
    run_grouped_gemm(&plan, args, plan.inputs, plan.outputs)
    gW = c[:filter_size].reshape(*window.kernel_size, plan.inputs, channels).transpose(3, 2, 0, 1)
    return require_contiguous(gW, plan.type_number), None if ones is None else c[filter_size].copy()


cdef flatten_pixels(images):
    return images.transpose(0, 2, 3, 1).reshape(-1, images.shape[1])


def deconvolve(y, W, b, window, Py_ssize_t groups):
    """Return the transposed convolution of `y` (the gradient of `convolve`'s x), plus `b`."""
    check_four_axes(W)
    cdef Py_ssize_t channels = W.shape[1] * groups
    cdef Plan plan = make_plan((y, W, b), window, len(y), channels, len(W), groups)
    if not plan.type_number:
        return reference.deconvolve(y, W, b, window, groups)
    cdef ndarray x = allocate_images(
        plan.batch, channels, plan.height.input_size, plan.width.input_size, plan.type_number)
    check_operands(&plan, x, W, y, b, channels)
    cdef ndarray bias = None if b is None else require_contiguous(b, plan.type_number)
    if plan.use_winograd:
        y = require_channels_last(y, plan.type_number)
        if winograd.convolve(x, y, require_contiguous(W, plan.type_number), bias,
                             2 - plan.height.pad, 2 - plan.width.pad, True):
            return x
    cdef Py_ssize_t max_channels = max(<Py_ssize_t>COL2IM_MAX_CHANNELS,
                                       get_lane_count(plan.is_float64) // 2 * (plan.tap_count > 1))
    if (groups == 1 and channels <= max_channels
            and channels * plan.tap_count <= COL2IM_MAX_PATCH_SIZE):
        deconvolve_by_col2im(&plan, x, y, W, bias)
    else:
        deconvolve_by_phases(plan, x, y, W, bias)
    return x


cdef Phase get_phase(WindowAxis axis, Py_ssize_t remainder) noexcept:
    cdef Phase phase = Phase((axis.input_size - remainder - 1) // axis.stride + 1, 0, 0, 0, 0, 0)
    cdef Py_ssize_t distance
    for tap in range(axis.kernel_size):
        distance = remainder + axis.pad - tap * axis.dilation
        if distance % axis.stride == 0:
            if phase.tap_count == 0:
                phase.first_tap, phase.first_window = tap, distance // axis.stride
            elif phase.tap_count == 1:
                phase.tap_step = tap - phase.first_tap
                phase.window_step = distance // axis.stride - phase.first_window
            phase.tap_count += 1
    return phase


cdef bint has_empty_phase(WindowAxis axis) noexcept:
    for remainder in range(min(axis.stride, axis.input_size)):
        if not get_phase(axis, remainder).tap_count:
            return True
    return False


cdef Padding plan_phase_padding(WindowAxis* axis) noexcept:
    """The windows before the first and after the last that would also overlap the image."""
    if axis.output_size == 1:  # any stride is then equivalent, and a long one skips zero taps
        axis.stride = axis.input_size + 2 * axis.pad
    return Padding(max((axis.kernel_size - 1) * axis.dilation - axis.pad, 0) // axis.stride,
                   max((axis.input_size - 1 + axis.pad) // axis.stride + 1 - axis.output_size, 0))


cdef int deconvolve_by_phases(Plan plan, ndarray x, y, W, ndarray bias) except -1:
    """The pixels of one phase share their taps, so each phase is a convolution of `y`."""
    cdef Padding vertical = plan_phase_padding(&plan.height)
    cdef Padding horizontal = plan_phase_padding(&plan.width)
    cdef ndarray images = pad_images(
        y, plan.type_number, vertical.before, vertical.after, horizontal.before, horizontal.after)
    cdef ndarray filters = require_contiguous(
        W.transpose(1, 2, 3, 0) if is_depthwise(&plan) else W.transpose(0, 2, 3, 1),
        plan.type_number)
    cdef Py_ssize_t tap_size = plan.groups if is_depthwise(&plan) else plan.inputs
    cdef Py_ssize_t filter_size = plan.tap_count * plan.inputs, itemsize = plan.itemsize
    cdef Py_ssize_t y_row = get_element_stride(images, 2), y_column = get_element_stride(images, 3)
    cdef Py_ssize_t x_row = get_element_stride(x, 2), x_column = get_element_stride(x, 3)
    cdef Py_ssize_t a_offset, b_offset
    cdef ndarray a_rows, a_columns, b_rows, c_rows
    cdef Phase rows, columns
    cdef GemmArgs args
    set_bias(&plan, x, bias, &args)
    if not args.accumulate and (has_empty_phase(plan.height) or has_empty_phase(plan.width)):
        x[...] = 0 if bias is None else bias[:, None, None]
    for i in range(min(plan.height.stride, plan.height.input_size)):
        rows = get_phase(plan.height, i)
        for j in range(min(plan.width.stride, plan.width.input_size) if rows.tap_count else 0):
            columns = get_phase(plan.width, j)
            if not columns.tap_count:
                continue
            a_rows = get_offset_table(
                Dimension(plan.batch, get_element_stride(images, 0)),
                Dimension(rows.pixel_count, y_row), Dimension(columns.pixel_count, y_column))
            a_columns = get_offset_table(
                Dimension(rows.tap_count, rows.window_step * y_row),
                Dimension(columns.tap_count, columns.window_step * y_column),
                Dimension(plan.outputs, 1))
            b_rows = get_offset_table(
                Dimension(rows.tap_count, rows.tap_step * plan.width.kernel_size * tap_size),
                Dimension(columns.tap_count, columns.tap_step * tap_size),
                Dimension(plan.outputs, filter_size))
            c_rows = get_offset_table(
                Dimension(plan.batch, get_element_stride(x, 0)),
                Dimension(rows.pixel_count, plan.height.stride * x_row),
                Dimension(columns.pixel_count, plan.width.stride * x_column))
            a_offset = ((vertical.before + rows.first_window) * y_row
                        + (horizontal.before + columns.first_window) * y_column)
            b_offset = (rows.first_tap * plan.width.kernel_size + columns.first_tap) * tap_size
            args.m, args.n, args.k = a_rows.shape[0], plan.inputs, a_columns.shape[0]
            args.a = view_indirect(images.data + itemsize * a_offset, a_rows, a_columns)
            args.b = MatrixView(filters.data + itemsize * b_offset, 0, 1, get_offsets(b_rows), NULL)
            args.c = MatrixView(
                x.data + itemsize * (i * x_row + j * x_column), 0, 1, get_offsets(c_rows), NULL)
            run_grouped_gemm(&plan, args, plan.outputs, plan.outputs * filter_size)
    return 0


cdef int deconvolve_by_col2im(const Plan* plan, ndarray x, y, W, ndarray bias) except -1:
    """For too few channels to fill a vector: vectorize over whole patches, then sum them."""
    cdef WindowAxis height = plan.height, width = plan.width
    cdef Py_ssize_t patch_size = plan.inputs * plan.tap_count
    cdef Py_ssize_t lanes = get_lane_count(plan.is_float64)
    cdef Py_ssize_t n = count_blocks(patch_size, lanes) * lanes
    cdef ndarray filters = np.zeros((plan.outputs, n), x.dtype)
    filters[:, :patch_size] = W.transpose(0, 2, 3, 1).reshape(plan.outputs, patch_size)
    cdef ndarray images = require_channels_last(y, plan.type_number)
    cdef ndarray padded_x = allocate_images(
        plan.batch, plan.inputs, height.pad + height.input_size + get_end_padding(height),
        width.pad + width.input_size + get_end_padding(width), plan.type_number)
    # Without dilation, a row of a window is one contiguous segment.
    cdef bint merges_rows = width.dilation == 1 and plan.inputs * width.kernel_size > 4
    cdef ndarray windows = get_window_table(plan, padded_x, 1)
    cdef ndarray segments = get_offset_table(
        get_tap_dimension(height, padded_x, 2),
        Dimension(1, 0) if merges_rows else get_tap_dimension(width, padded_x, 3), Dimension(1, 0))
    cdef Col2imArgs job = Col2imArgs(
        GemmArgs(windows.shape[0], n, plan.outputs, view_row_major(images.data, plan.outputs),
                 view_row_major(filters.data, n), view_row_major(NULL, n), NULL, False),
        padded_x.data, cnp.PyArray_SIZE(padded_x) // plan.batch, get_offsets(windows),
        get_offsets(segments), segments.shape[0], patch_size // segments.shape[0])
    parallel_for(
        <Task>col2im_loop.by_dtype[plan.is_float64], &job, plan.batch,
        windows.shape[0] * (0.02 * n * plan.outputs + 0.1 * patch_size + 3 * job.segment_count))
    interior = padded_x[:, :, height.pad:height.pad + height.input_size,
                        width.pad:width.pad + width.input_size]
    copy_into(x, interior if bias is None else add(interior, bias[:, None, None]))
    return 0
