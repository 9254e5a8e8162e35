# The tasks of a Winograd convolution and of its weight gradient: blocking, and the plane GEMMs.

from fastgrad._kernels.loops.abi cimport SCRATCH_BYTES
from fastgrad._kernels.loops.windows_abi cimport (
    GRADIENT_TILE_BLOCK, POINT_COUNT, SHARED_INPUT_BLOCK, SHARED_TILE_BLOCK, TILE_BLOCK,
    FloatImages)


cdef inline void locate_tile(
    float** pixels, const WinogradArgs* job, Py_ssize_t tile, Py_ssize_t channel, int size,
    float* padding,
) noexcept nogil:
    """Store the addresses of a tile's pixels: 6x6 of x, or 4x4 of y."""
    cdef const FloatImages* images = &job.x if size == 6 else &job.y
    cdef Py_ssize_t tile_row = tile // job.tile_columns, height = images.height
    cdef Py_ssize_t width = images.width, channels = images.channels
    cdef Py_ssize_t top = tile_row % job.tile_rows * OUTPUT_TILE_SIZE
    cdef Py_ssize_t left = tile % job.tile_columns * OUTPUT_TILE_SIZE
    if size == 6:
        top, left = top - job.pad_top, left - job.pad_left
    cdef float* row = images.data + channel + channels * (
        (tile_row // job.tile_rows * height + top) * width + left)
    cdef size_t limit
    for i in range(size):
        limit = width if <size_t>(top + i) < <size_t>height else 0
        for j in range(size):
            pixels[i * size + j] = row + j * channels if <size_t>(left + j) < limit else padding
        row += width * channels


cdef inline void prefetch_tile_below(
    float** pixels, int size, const FloatImages* images, Py_ssize_t channels,
) noexcept nogil:
    """A tile's rows are too short for the hardware prefetcher."""
    cdef Py_ssize_t offset = OUTPUT_TILE_SIZE * images.width * images.channels
    cdef Py_ssize_t halo = (size - OUTPUT_TILE_SIZE) // 2
    for line in range(count_blocks(channels, CACHE_LINE // 4)):
        for i in range(size - OUTPUT_TILE_SIZE, size):
            for j in range(halo, halo + OUTPUT_TILE_SIZE):
                prefetch(pixels[i * size + j] + offset + line * (CACHE_LINE // 4))


cdef inline Planes allocate_planes(float** scratch, Py_ssize_t plane_size) noexcept nogil:
    cdef Planes planes = Planes(scratch[0], plane_size + PLANE_PADDING)
    scratch[0] += POINT_COUNT * planes.stride
    return planes


cdef inline Range get_block_range(
    Py_ssize_t index, Py_ssize_t block_size, Py_ssize_t length,
) noexcept nogil:
    return Range(index * block_size, min(index * block_size + block_size, length))


cdef inline Range get_channel_block(
    Py_ssize_t index, Py_ssize_t block_size, Py_ssize_t channels,
) noexcept nogil:
    """`get_block_range`, with the last boundary moved so that each block has a full vector."""
    cdef Range block = get_block_range(index, block_size, channels)
    if block.start < channels:
        block.start = min(block.start, channels - FLOAT_LANES)
    if block.stop < channels:
        block.stop = min(block.stop, channels - FLOAT_LANES)
    return block


cdef void transform_inputs(
    const WinogradArgs* job, Planes planes, Range tiles, Range inputs, vfloat* tile_maxima,
) noexcept nogil:
    cdef float* pixels[36]
    for row in range(get_length(tiles)):
        locate_tile(pixels, job, tiles.start + row, inputs.start, 6, ZERO_PIXEL)
        prefetch_tile_below(pixels, 6, &job.x, get_length(inputs))
        transform_to_planes(planes, row, pixels, get_length(inputs), 6,
                            <float*>(tile_maxima + row) if tile_maxima else NULL)


cdef inline MatrixView view_weight_block(
    const WinogradArgs* job, Range inputs, Range outputs,
) noexcept nogil:
    """A block of the weights, with a contiguous row for each index along their first axis."""
    cdef Py_ssize_t row_stride = 9 * (job.y.channels if job.is_transposed else job.x.channels)
    cdef Range rows = inputs if job.is_transposed else outputs
    cdef Range columns = outputs if job.is_transposed else inputs
    return MatrixView(<char*>(job.weights + rows.start * row_stride + columns.start * 9),
                      row_stride, 1, NULL, NULL)


cdef void transform_filters(
    const WinogradArgs* job, Planes planes, Range inputs, Range outputs, float* staging,
    FilterNorms* norms,
) noexcept nogil:
    cdef Py_ssize_t n = get_length(outputs)
    cdef MatrixView block = view_weight_block(job, inputs, outputs)
    cdef const float* weights = <const float*>block.data
    cdef float* taps[9]
    cdef float magnitudes[OUTPUT_BLOCK]
    if not job.is_transposed:
        copy_matrix(
            staging, STAGING_STRIDE, weights, 9 * get_length(inputs), n, 1, block.row_stride)
    for row in range(get_length(inputs)):
        if job.is_transposed:
            copy_matrix(staging, STAGING_STRIDE, weights + row * block.row_stride, 9, n, 1, 9)
        for tap in range(9):
            taps[tap] = staging + STAGING_STRIDE * (8 - tap if job.is_transposed else 9 * row + tap)
        memset(magnitudes, 0, sizeof(magnitudes))
        transform_to_planes(planes, row, taps, n, 3, magnitudes)
        merge_filter_norms(norms, magnitudes, magnitudes)


cdef void multiply_planes(
    const WinogradArgs* job, Planes c, Planes a, Planes b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k,
    bint transpose_a, bint accumulate, Range next_inputs, Range outputs,
) noexcept nogil:
    """c = a @ b in each plane, while prefetching the weights of `next_inputs` and `outputs`."""
    cdef Py_ssize_t a_columns[MAX_PLANE_ROWS]
    cdef Py_ssize_t a_rows[MR_MAX]
    cdef Py_ssize_t c_rows[MR_MAX]
    cdef Py_ssize_t vector_count = count_blocks(n, FLOAT_LANES), stride = get_plane_row_stride(n)
    cdef Py_ssize_t i, j, mr
    cdef MatrixView next_weights = view_weight_block(job, next_inputs, outputs)
    cdef MicrokernelArgs tile
    tile.a_rows, tile.a_columns, tile.c_rows = a_rows, a_columns, c_rows
    tile.k, tile.b_stride, tile.bias, tile.accumulate = k, stride, NULL, accumulate
    fill_offsets(a_columns, k, get_plane_row_stride(m) if transpose_a else 1)
    fill_offsets(a_rows, MR_MAX, 1 if transpose_a else get_plane_row_stride(k))
    fill_offsets(c_rows, MR_MAX, stride)
    tile.panel_stride, tile.overlap = NR_VECTORS * FLOAT_LANES, 0
    for point in range(POINT_COUNT):
        if get_length(next_inputs) > 0:
            prefetch_rows(
                next_weights.data, next_weights.row_stride * sizeof(float),
                get_length(next_inputs if job.is_transposed else outputs),
                get_length(outputs if job.is_transposed else next_inputs) * 9 * sizeof(float),
                point, POINT_COUNT)
        i = 0
        while i < m:
            mr, j = choose_tile_rows(m - i, vector_count == 1), 0
            tile.a = <char*>(a.data + point * a.stride + i * a_rows[1])
            tile.c = <char*>(c.data + point * c.stride + i * stride)
            while j < vector_count:
                tile.panel_count = max((vector_count - j) // NR_VECTORS, 1)
                run_microkernel(&tile, j * FLOAT_LANES,
                                <const float*>b.data + point * b.stride + j * FLOAT_LANES, mr,
                                min(vector_count - j, <Py_ssize_t>NR_VECTORS))
                j += tile.panel_count * NR_VECTORS
            i += mr


cdef inline Planes get_shared_filters(const WinogradArgs* job, Py_ssize_t block) noexcept nogil:
    cdef Py_ssize_t stride = job.input_block * job.output_block + PLANE_PADDING
    return Planes(job.shared_filters + block * POINT_COUNT * stride, stride)


cdef void winograd_filters(
    const WinogradArgs* job, Py_ssize_t start, Py_ssize_t stop, float* scratch,
) noexcept nogil:
    """An item is a block of output channels and a block of input channels."""
    cdef Py_ssize_t input_blocks = count_blocks(job.x.channels, job.input_block)
    for item in range(start, stop):
        memset(&job.shared_norms[item], 0, sizeof(FilterNorms))
        transform_filters(
            job, get_shared_filters(job, item),
            get_channel_block(item % input_blocks, job.input_block, job.x.channels),
            get_channel_block(item // input_blocks, OUTPUT_BLOCK, job.y.channels), scratch,
            &job.shared_norms[item])


cdef void winograd_convolve(
    WinogradArgs* job, Py_ssize_t start, Py_ssize_t stop, float* scratch,
) noexcept nogil:
    """An item is a block of output channels and a block of tiles."""
    cdef Py_ssize_t input_blocks = count_blocks(job.x.channels, job.input_block)
    cdef Py_ssize_t tile_blocks = count_blocks(job.tile_count, job.tile_block)
    cdef Planes products = allocate_planes(&scratch, job.tile_block * job.output_block)
    cdef Planes filters = allocate_planes(
        &scratch, 0 if job.shared_filters else job.input_block * job.output_block)
    cdef Planes x_planes = allocate_planes(&scratch, job.tile_block * job.input_block)
    cdef Range tiles, inputs, next_inputs, outputs
    cdef float* pixels[16]
    cdef float discarded[OUTPUT_BLOCK]
    cdef float error_scales[OUTPUT_BLOCK]
    cdef float screening_factors[OUTPUT_BLOCK]
    cdef FilterNorms norms
    cdef vfloat tile_maxima[TILE_BLOCK]
    cdef vfloat checksum = splat_float(0)
    cdef Py_ssize_t filter_block
    for item in range(start, stop):
        if is_abandoned(job):
            return
        memset(&norms, 0, sizeof(norms))
        memset(tile_maxima, 0, sizeof(tile_maxima))
        tiles = get_block_range(item % tile_blocks, job.tile_block, job.tile_count)
        outputs = get_channel_block(item // tile_blocks, OUTPUT_BLOCK, job.y.channels)
        for block in range(input_blocks):
            inputs = get_channel_block(block, job.input_block, job.x.channels)
            if job.shared_filters:
                filter_block = item // tile_blocks * input_blocks + block
                filters, next_inputs = get_shared_filters(job, filter_block), Range(0, 0)
                merge_filter_norms(&norms, job.shared_norms[filter_block].maxima,
                                   job.shared_norms[filter_block].sums)
            else:
                transform_filters(job, filters, inputs, outputs, x_planes.data, &norms)
                next_inputs = get_channel_block(block + 1, job.input_block, job.x.channels)
            transform_inputs(job, x_planes, tiles, inputs, tile_maxima)
            multiply_planes(
                job, products, x_planes, filters, get_length(tiles), get_length(outputs),
                get_length(inputs), False, block > 0, next_inputs, outputs)
        choose_screening_factors(screening_factors, &norms)
        for row in range(get_length(tiles)):
            locate_tile(pixels, job, tiles.start + row, outputs.start, OUTPUT_TILE_SIZE, discarded)
            prefetch_tile_below(pixels, OUTPUT_TILE_SIZE, &job.y, get_length(outputs))
            transform_from_planes(pixels, products, row, get_length(outputs), OUTPUT_TILE_SIZE,
                                  get_bias_block(job, outputs), error_scales, &checksum)
            for i in range(16):
                pixels[i] = pixels[0] if pixels[i] == &discarded[0] else pixels[i]
            check_tile_accuracy(job, tiles.start + row, outputs, pixels, error_scales,
                                screening_factors, &norms, tile_maxima[row])
    check_finite(job, checksum)


cdef void transform_gradients(
    const WinogradArgs* job, Planes planes, Range tiles, Range outputs, float* bias_gradient,
) noexcept nogil:
    """Transform tiles of y, and sum them into `bias_gradient` (a plane row, or NULL)."""
    cdef float* pixels[16]
    cdef vfloat total
    cdef Py_ssize_t n = get_length(outputs)
    for row in range(get_length(tiles)):
        locate_tile(pixels, job, tiles.start + row, outputs.start, OUTPUT_TILE_SIZE, ZERO_PIXEL)
        prefetch_tile_below(pixels, OUTPUT_TILE_SIZE, &job.y, n)
        transform_to_planes(planes, row, pixels, n, OUTPUT_TILE_SIZE, NULL)
        for index in range(count_blocks(n, FLOAT_LANES) if bias_gradient else 0):
            total, channel = splat_float(0), get_first_channel(index, n)
            for i in range(16):
                total += (<const vfloat*>(pixels[i] + channel))[0]
            (<vfloat*>bias_gradient)[index] += total


cdef void winograd_weight_gradient(
    WinogradArgs* job, Py_ssize_t start, Py_ssize_t stop, float* scratch,
) noexcept nogil:
    """An item is a slice of the tiles, a block of output channels and a block of input channels."""
    cdef Py_ssize_t input_blocks = count_blocks(job.x.channels, job.input_block)
    cdef Py_ssize_t channel_blocks = count_blocks(job.y.channels, OUTPUT_BLOCK) * input_blocks
    cdef Py_ssize_t filter_size = 9 * job.x.channels, k_slice, first, tile_count, tile_blocks, m, n
    cdef Planes products = allocate_planes(&scratch, job.input_block * job.output_block)
    cdef Planes y_planes = allocate_planes(&scratch, job.tile_block * job.output_block)
    cdef Planes x_planes = allocate_planes(&scratch, job.tile_block * job.input_block)
    cdef Range tiles, inputs, outputs
    cdef float* taps[9]
    cdef float* gradient
    cdef float bias_gradient[OUTPUT_BLOCK]
    cdef float* staging = x_planes.data
    cdef float error_scales[INPUT_BLOCK * OUTPUT_BLOCK]
    cdef vfloat checksum = splat_float(0)
    for item in range(start, stop):
        if is_abandoned(job):
            return
        k_slice = item // channel_blocks
        inputs = get_channel_block(item % input_blocks, job.input_block, job.x.channels)
        outputs = get_channel_block(
            item % channel_blocks // input_blocks, OUTPUT_BLOCK, job.y.channels)
        m, n = get_length(inputs), get_length(outputs)
        gradient = job.weights + k_slice * (filter_size + 1) * job.y.channels
        memset(bias_gradient, 0, sizeof(bias_gradient))
        first = job.tile_count * k_slice // job.split_k_count
        tile_count = job.tile_count * (k_slice + 1) // job.split_k_count - first
        tile_blocks = count_blocks(tile_count, job.tile_block)
        for block in range(tile_blocks):
            tiles = Range(first + tile_count * block // tile_blocks,
                          first + tile_count * (block + 1) // tile_blocks)
            transform_inputs(job, x_planes, tiles, inputs, NULL)
            transform_gradients(
                job, y_planes, tiles, outputs, NULL if inputs.start else &bias_gradient[0])
            multiply_planes(
                job, products, x_planes, y_planes, m, n, get_length(tiles), True, block > 0,
                inputs if job.split_k_count == 1 and block + 1 == tile_blocks else Range(0, 0),
                outputs)
        for row in range(m):
            for tap in range(9):
                taps[tap] = staging + STAGING_STRIDE * (9 * row + tap)
            transform_from_planes(
                taps, products, row, n, 3, ZERO_PIXEL, &error_scales[row * OUTPUT_BLOCK], &checksum)
        check_gradient_accuracy(job, staging, error_scales, m, n)
        for index in range(0 if inputs.start else count_blocks(n, FLOAT_LANES)):
            channel = outputs.start + get_first_channel(index, n)
            memcpy(gradient + filter_size * job.y.channels + channel,
                   &bias_gradient[index * FLOAT_LANES], VECTOR_BYTES)
        gradient += outputs.start * filter_size + inputs.start * 9
        for group in range(count_blocks(n, 4)):  # four filters at a time: few store streams
            channel = min(4 * group, n - 4)
            copy_matrix(gradient + channel * filter_size, filter_size,
                        <const float*>staging + channel, 4, 9 * m, 1, STAGING_STRIDE)
    check_finite(job, checksum)


cdef bint fits_scratch(Py_ssize_t tiles, Py_ssize_t inputs, bint has_own_filters) noexcept:
    cdef Py_ssize_t leading_size = (tiles + (inputs if has_own_filters else 0)) * OUTPUT_BLOCK
    cdef Py_ssize_t last_size = max(POINT_COUNT * tiles * inputs, 9 * inputs * STAGING_STRIDE)
    return (max(tiles, inputs) <= MAX_PLANE_ROWS
            and 4 * (POINT_COUNT * (leading_size + 3 * PLANE_PADDING) + last_size) <= SCRATCH_BYTES)


if not (fits_scratch(TILE_BLOCK, INPUT_BLOCK, True)
        and fits_scratch(GRADIENT_TILE_BLOCK, INPUT_BLOCK, True)
        and fits_scratch(SHARED_TILE_BLOCK, SHARED_INPUT_BLOCK, False)):
    raise ImportError("The Winograd block sizes in windows_abi.pxd exceed SCRATCH_BYTES.")

register("winograd_filters", <void*>winograd_filters, NULL)
register("winograd_convolve", <void*>winograd_convolve, NULL)
register("winograd_weight_gradient", <void*>winograd_weight_gradient, NULL)
