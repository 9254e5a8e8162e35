"""The Winograd driver for 3x3 convolutions: the cost model, and the partition into blocks."""

cimport numpy as cnp
from libc.string cimport memset
from numpy cimport npy_intp

from fastgrad._kernels.drivers.copy cimport copy_into, require_contiguous, zeros
from fastgrad._kernels.drivers.image_layout cimport allocate_images
from fastgrad._kernels.loops.abi cimport MR, SUM, ReduceLoop, count_blocks
from fastgrad._kernels.loops.windows_abi cimport (
    GRADIENT_TILE_BLOCK, INPUT_BLOCK, OUTPUT_BLOCK, OUTPUT_TILE_SIZE, PLANE_PADDING, POINT_COUNT,
    SHARED_INPUT_BLOCK, SHARED_TILE_BLOCK, TILE_BLOCK, FilterNorms, FloatImages, WinogradArgs)
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.runtime.isa cimport get_lane_count, lookup_kernel
from fastgrad._kernels.runtime.thread_pool cimport Task, parallel_for

cnp.import_array()

cdef enum:
    CHANNEL_ALIGNMENT = 16  # the widest vector, so that every CPU chooses the same algorithm
    # Costs per channel pair, in multiply-adds of the direct algorithm.
    TILE_COST = 54
    FILTER_COST = 250
    COPY_COST = 20  # per element of images whose channels must be padded
    MAX_SHARED_FILTER_BYTES = 1 << 22  # of filters that are transformed once for all tasks
    MIN_GRADIENT_ITEMS = 8  # the weight gradient splits the batch until it has this many items
    MAX_SLICE_TILES = 4096  # bounds a task's duration and the rounding error of its sums
    # Scalar recomputation of more than this fraction of the direct algorithm's multiply-adds costs
    # as much as the Winograd pass itself.
    DIRECT_BUDGET_DIVISOR = 64

cdef Task filter_loop = <Task>lookup_kernel("winograd_filters").by_dtype[0]
cdef Task convolve_loop = <Task>lookup_kernel("winograd_convolve").by_dtype[0]
cdef Task gradient_loop = <Task>lookup_kernel("winograd_weight_gradient").by_dtype[0]
cdef ReduceLoop reduce_columns = <ReduceLoop>lookup_kernel("reduce_columns").by_dtype[0]


cdef inline bint is_supported(WindowAxis axis) noexcept:
    return axis.kernel_size == 3 and axis.stride == 1 and axis.dilation == 1


cdef inline Py_ssize_t align_channels(Py_ssize_t channels) noexcept:
    return count_blocks(channels, CHANNEL_ALIGNMENT) * CHANNEL_ALIGNMENT


cdef bint is_profitable(
    WindowAxis height, WindowAxis width, Py_ssize_t batch, Py_ssize_t inputs, Py_ssize_t outputs,
) noexcept:
    cdef double tile_count = (<double>batch * count_blocks(height.output_size, OUTPUT_TILE_SIZE)
                              * count_blocks(width.output_size, OUTPUT_TILE_SIZE))
    cdef double pixel_count = <double>batch * height.output_size * width.output_size
    cdef Py_ssize_t padded_inputs = max(inputs, <Py_ssize_t>CHANNEL_ALIGNMENT)
    cdef Py_ssize_t padded_outputs = align_channels(outputs)
    cdef Py_ssize_t copied_channels = (padded_inputs * (inputs < CHANNEL_ALIGNMENT)
                                       + padded_outputs * (outputs < CHANNEL_ALIGNMENT))
    return is_supported(height) and is_supported(width) and (
        (TILE_COST * tile_count + FILTER_COST) * padded_inputs * padded_outputs
        + COPY_COST * pixel_count * copied_channels < 9 * pixel_count * inputs * padded_outputs)


cdef ndarray pad_image_channels(ndarray x):
    """Return channels-last images with at least one vector of channels, zero-padded."""
    cdef Py_ssize_t lanes = get_lane_count(False)
    if x.shape[1] >= lanes:
        return x
    padded = zeros(x, (x.shape[0], x.shape[2], x.shape[3], lanes)).transpose(0, 3, 1, 2)
    copy_into(padded[:, :x.shape[1]], x)
    return padded


cdef ndarray pad_parameter_channels(ndarray x):
    """`pad_image_channels` for weights or a bias, in C order."""
    shape = (<object>x).shape
    padded_shape = tuple([max(n, get_lane_count(False)) for n in shape[:2]]) + shape[2:]
    if padded_shape == shape:
        return x
    padded = zeros(x, padded_shape)
    copy_into(padded[tuple([slice(n) for n in shape])], x)
    return padded


cdef WinogradArgs make_job(ndarray x, ndarray y, Py_ssize_t pad_top, Py_ssize_t pad_left) noexcept:
    cdef WinogradArgs job
    memset(&job, 0, sizeof(job))
    job.x = FloatImages(<float*>x.data, x.shape[2], x.shape[3], x.shape[1])
    job.y = FloatImages(<float*>y.data, y.shape[2], y.shape[3], y.shape[1])
    job.pad_top, job.pad_left = pad_top, pad_left
    job.tile_rows = count_blocks(y.shape[2], OUTPUT_TILE_SIZE)
    job.tile_columns = count_blocks(y.shape[3], OUTPUT_TILE_SIZE)
    job.tile_count = x.shape[0] * job.tile_rows * job.tile_columns
    job.input_block = min(align_channels(job.x.channels), <Py_ssize_t>INPUT_BLOCK)
    job.output_block = min(align_channels(job.y.channels), <Py_ssize_t>OUTPUT_BLOCK)
    return job


cdef int run_job(Task loop, WinogradArgs* job, Py_ssize_t item_count) except -1:
    cdef double channel_pairs = <double>job.x.channels * job.y.channels
    cdef double nanoseconds = 0.02 * channel_pairs * (TILE_COST * job.tile_count + FILTER_COST)
    return parallel_for(loop, job, item_count, nanoseconds / item_count)


cdef bint convolve(
    ndarray y, ndarray x, ndarray W, ndarray bias, Py_ssize_t pad_top, Py_ssize_t pad_left,
    bint is_transposed,
) except -1:
    cdef ndarray padded_y = y
    if y.shape[1] < get_lane_count(False):
        padded_y = allocate_images(
            y.shape[0], get_lane_count(False), y.shape[2], y.shape[3], cnp.NPY_FLOAT)
    x, W = pad_image_channels(x), pad_parameter_channels(W)
    cdef WinogradArgs job = make_job(x, padded_y, pad_top, pad_left)
    job.weights, job.is_transposed = <float*>W.data, is_transposed
    job.direct_budget = 9 * job.x.channels * cnp.PyArray_SIZE(padded_y) // DIRECT_BUDGET_DIVISOR
    if bias is not None:
        bias = pad_parameter_channels(bias)
        job.bias = <float*>bias.data
    cdef Py_ssize_t output_blocks = count_blocks(job.y.channels, OUTPUT_BLOCK)
    cdef Py_ssize_t max_tile_block = TILE_BLOCK, filter_blocks
    cdef npy_intp filter_size, size
    cdef ndarray filters
    if job.tile_count > TILE_BLOCK and 4 * cnp.PyArray_NBYTES(W) <= MAX_SHARED_FILTER_BYTES:
        job.input_block = min(align_channels(job.x.channels), <Py_ssize_t>SHARED_INPUT_BLOCK)
        max_tile_block = SHARED_TILE_BLOCK
        filter_blocks = output_blocks * count_blocks(job.x.channels, job.input_block)
        filter_size = POINT_COUNT * (job.input_block * job.output_block + PLANE_PADDING)
        size = filter_blocks * (filter_size + sizeof(FilterNorms) // sizeof(float))
        filters = allocate_array(1, &size, cnp.NPY_FLOAT, NULL)
        job.shared_filters = <float*>filters.data
        job.shared_norms = <FilterNorms*>(job.shared_filters + filter_blocks * filter_size)
        parallel_for(filter_loop, &job, filter_blocks, 0.1 * filter_size)
    cdef Py_ssize_t tile_blocks = count_blocks(job.tile_count, max_tile_block)
    job.tile_block = MR * count_blocks(count_blocks(job.tile_count, tile_blocks), MR)
    run_job(convolve_loop, &job, output_blocks * count_blocks(job.tile_count, job.tile_block))
    if padded_y is not y:
        copy_into(y, padded_y[:, :y.shape[1]])
    return job.direct_budget >= 0


cdef tuple compute_parameter_gradients(
    ndarray x, ndarray gy, Py_ssize_t pad_top, Py_ssize_t pad_left,
):
    """Return the gradients of the weights and of the bias."""
    cdef Py_ssize_t unpadded_inputs = x.shape[1], unpadded_outputs = gy.shape[1]
    x, gy = pad_image_channels(x), pad_image_channels(gy)
    cdef WinogradArgs job = make_job(x, gy, pad_top, pad_left)
    cdef Py_ssize_t inputs = job.x.channels, outputs = job.y.channels
    cdef Py_ssize_t channel_blocks = (
        count_blocks(inputs, job.input_block) * count_blocks(outputs, OUTPUT_BLOCK))
    job.tile_block = min(job.tile_count, <Py_ssize_t>GRADIENT_TILE_BLOCK)
    job.split_k_count = max(
        min(count_blocks(MIN_GRADIENT_ITEMS, channel_blocks), job.tile_count // job.tile_block),
        count_blocks(job.tile_count, MAX_SLICE_TILES))
    cdef npy_intp size = (9 * inputs + 1) * outputs, partial_size = job.split_k_count * size
    cdef ndarray total = allocate_array(1, &size, cnp.NPY_FLOAT, NULL)
    cdef ndarray partial_sums = total
    if job.split_k_count > 1:
        partial_sums = allocate_array(1, &partial_size, cnp.NPY_FLOAT, NULL)
    job.weights = <float*>partial_sums.data
    run_job(gradient_loop, &job, job.split_k_count * channel_blocks)
    if job.direct_budget < 0:
        return None
    if job.split_k_count > 1:
        reduce_columns(SUM, total.data, partial_sums.data, job.split_k_count, size, True)
    gW = total[:size - outputs].reshape(outputs, inputs, 3, 3)[:unpadded_outputs, :unpadded_inputs]
    return require_contiguous(gW, cnp.NPY_FLOAT), total[size - outputs:][:unpadded_outputs].copy()
