# Max pooling, vectorized over channels. An argmax index is the tap of the maximum in its window:
# an integer in memory, and a float in registers, so that one mask blends both values and indices.

from fastgrad._kernels.loops.windows_abi cimport MAX_POOL_SEGMENT_SIZE, MaxPoolArgs, WindowAxis


cdef extern from * nogil:
    """
    /* Among equal values, and among NaNs, the first is the maximum. */
    #define select_if_greater(x, best, a, b) blend(~(x <= best) & (best == best), a, b)
    #define select_if_equal(x, y, a, b) blend(x == y, a, b)
    """
    double select_if_greater(double x, double best, double a, double b)
    double select_if_equal(double x, double y, double a, double b)

# Consecutive windows of one output row that have the same taps inside the image.
cdef struct PoolSegment:
    Py_ssize_t window_count
    Range tap_rows
    Range tap_columns
    char* origin  # the top left pixel of the first window, which may lie in the padding
    char* pooled
    char* argmax  # as floats, in the scratch buffer


cdef inline Range get_valid_taps(const WindowAxis* axis, Py_ssize_t output_index) noexcept nogil:
    cdef Py_ssize_t start = output_index * axis.stride - axis.pad
    return Range(max(-start, 0), min(axis.kernel_size, axis.input_size - start))


cdef inline void init_pool_segment(
    PoolSegment* segment, const MaxPoolArgs* job, Py_ssize_t column, real* image_row,
    Py_ssize_t offset,
) noexcept nogil:
    cdef const WindowAxis* axis = &job.width
    segment.tap_columns, segment.window_count = get_valid_taps(axis, column), 1
    if get_length(segment.tap_columns) == axis.kernel_size:
        segment.window_count = min(
            (axis.input_size + axis.pad - axis.kernel_size) // axis.stride + 1 - column,
            MAX_POOL_SEGMENT_SIZE // job.channels + 1)
    segment.origin = <char*>(image_row + (column * axis.stride - axis.pad) * job.channels)
    segment.pooled = <char*>(<real*>job.pooled + offset)


cdef inline void load_pixel(vector* target, const real* source, size_t pixel_bytes) noexcept nogil:
    if pixel_bytes:
        load_part(target, source, pixel_bytes)
    else:
        target[0] = (<const vector*>source)[0]


cdef inline void store_pixel(real* target, const vector* source, size_t pixel_bytes) noexcept nogil:
    if pixel_bytes:
        store_part(target, source, pixel_bytes)
    else:
        (<vector*>target)[0] = source[0]


cdef inline void max_pool_vectors(
    const MaxPoolArgs* job, const PoolSegment* segment, const real* origin, Range rows,
    Range columns, Py_ssize_t kernel_width, size_t pixel_bytes, vector* template,
) noexcept nogil:
    """Callers pass constant `rows` and `columns` for common kernels, so that the tap loops unroll.

    `pixel_bytes` is the size of a pixel that is smaller than a vector, and otherwise 0.
    """
    cdef Py_ssize_t channels = job.channels, row_stride = job.width.input_size * channels, c
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), stride = job.width.stride * channels
    cdef real* pooled = <real*>segment.pooled
    cdef real* argmax = <real*>segment.argmax
    cdef const real* window
    cdef vector x, tap, best_tap, best
    for w in range(segment.window_count):
        for block in range(count_blocks(channels, lanes)):
            c = 0 if pixel_bytes else min(block * lanes, channels - lanes)  # the last may overlap
            window = origin + w * stride + c
            load_pixel(
                &best, window + rows.start * row_stride + columns.start * channels, pixel_bytes)
            splat(&best_tap, <real>(rows.start * kernel_width + columns.start))
            for i in range(rows.start, rows.stop):
                for j in range(columns.start + <Py_ssize_t>(i == rows.start), columns.stop):
                    load_pixel(&x, window + i * row_stride + j * channels, pixel_bytes)
                    splat(&tap, <real>(i * kernel_width + j))
                    best_tap = select_if_greater(x, best, tap, best_tap)
                    best = select_if_greater(x, best, x, best)
            store_pixel(pooled + w * channels + c, &best, pixel_bytes)
            store_pixel(argmax + w * channels + c, &best_tap, pixel_bytes)


cdef inline void max_pool_scalars(
    const MaxPoolArgs* job, const PoolSegment* segment, const real* origin,
) noexcept nogil:
    cdef Py_ssize_t channels = job.channels, row_stride = job.width.input_size * channels, best_tap
    cdef Range rows = segment.tap_rows, columns = segment.tap_columns
    cdef const real* window
    cdef real x, best
    cdef bint is_greater
    for w in range(segment.window_count):
        for c in range(channels):
            window = origin + w * job.width.stride * channels + c
            best = window[rows.start * row_stride + columns.start * channels]
            best_tap = rows.start * job.width.kernel_size + columns.start
            for i in range(rows.start, rows.stop):
                for j in range(columns.start, columns.stop):
                    x = window[i * row_stride + j * channels]
                    is_greater = (not x <= best) & (best == best)
                    best_tap = i * job.width.kernel_size + j if is_greater else best_tap
                    best = x if is_greater else best
            (<real*>segment.pooled)[w * channels + c] = best
            (<real*>segment.argmax)[w * channels + c] = <real>best_tap


cdef inline void max_pool_segment(
    const MaxPoolArgs* job, const PoolSegment* segment, const real* origin, vector* template,
) noexcept nogil:
    cdef Py_ssize_t kernel_width = job.width.kernel_size
    cdef Range rows = segment.tap_rows, columns = segment.tap_columns
    cdef bint is_square = (
        rows.start == 0 and rows.stop == kernel_width and get_length(columns) == kernel_width)
    cdef size_t pixel_bytes = job.channels * sizeof(real)
    if pixel_bytes < VECTOR_BYTES:
        if VECTOR_BYTES == 64 and job.channels > 1:  # only AVX-512 has fast masked loads and stores
            max_pool_vectors(
                job, segment, origin, rows, columns, kernel_width, pixel_bytes, template)
        else:
            max_pool_scalars(job, segment, origin)
    elif is_square and kernel_width == 2:
        max_pool_vectors(job, segment, origin, Range(0, 2), Range(0, 2), 2, 0, template)
    elif is_square and kernel_width == 3:
        max_pool_vectors(job, segment, origin, Range(0, 3), Range(0, 3), 3, 0, template)
    else:
        max_pool_vectors(job, segment, origin, rows, columns, kernel_width, 0, template)


cdef inline void store_argmax(
    const MaxPoolArgs* job, Py_ssize_t offset, const real* taps, Py_ssize_t count,
) noexcept nogil:
    cdef unsigned char* narrow = <unsigned char*>job.argmax + offset
    if job.is_argmax_wide:
        for i in range(count):
            (<Py_ssize_t*>job.argmax)[offset + i] = <Py_ssize_t>taps[i]
    else:
        for i in range(count):
            narrow[i] = <unsigned char><int>taps[i]


cdef inline void load_argmax(
    const MaxPoolArgs* job, Py_ssize_t offset, real* taps, Py_ssize_t count,
) noexcept nogil:
    cdef const unsigned char* narrow = <const unsigned char*>job.argmax + offset
    if job.is_argmax_wide:
        for i in range(count):
            taps[i] = <real>(<const Py_ssize_t*>job.argmax)[offset + i]
    else:
        for i in range(count):
            taps[i] = <real><int>narrow[i]


cdef inline Py_ssize_t get_window_top(const WindowAxis* height, Py_ssize_t row) noexcept nogil:
    """The input row of tap 0 for an output row. Both are counted over the whole batch."""
    return (row // height.output_size * height.input_size
            + row % height.output_size * height.stride - height.pad)


cdef void max_pool(
    const MaxPoolArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """An item is a row of the output."""
    cdef Py_ssize_t channels = job.channels, column, offset
    cdef real* image_row
    cdef PoolSegment segment
    segment.argmax = <char*>scratch
    for item in range(start, stop):
        segment.tap_rows, column = get_valid_taps(&job.height, item % job.height.output_size), 0
        image_row = <real*>job.images + (
            get_window_top(&job.height, item) * job.width.input_size * channels)
        while column < job.width.output_size:
            offset = (item * job.width.output_size + column) * channels
            init_pool_segment(&segment, job, column, image_row, offset)
            if real is float:
                max_pool_segment(job, &segment, <const real*>segment.origin, <vfloat*>NULL)
            else:
                max_pool_segment(job, &segment, <const real*>segment.origin, <vdouble*>NULL)
            store_argmax(job, offset, <const real*>scratch, segment.window_count * channels)
            column += segment.window_count


cdef inline bint has_tiling_windows(const MaxPoolArgs* job, real* template) noexcept nogil:
    """Whether the windows neither overlap nor leave gaps, so that stores replace additions."""
    return (job.height.stride == job.height.kernel_size
            and job.width.stride == job.width.kernel_size
            and job.channels * sizeof(real) >= VECTOR_BYTES)


cdef inline void scatter_to_taps(
    const MaxPoolArgs* job, const PoolSegment* segment, real* origin, Range columns,
    bint is_tiling, vector* template,
) noexcept nogil:
    """`segment.tap_rows` is the single row of taps that lies on this row of the image."""
    cdef Py_ssize_t channels = job.channels, stride = job.width.stride * channels, offset
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real)
    cdef Py_ssize_t first_tap = segment.tap_rows.start * job.width.kernel_size
    cdef const real* values = <const real*>segment.pooled
    cdef const real* argmax = <const real*>segment.argmax
    cdef size_t tail_bytes = 0 if is_tiling else channels % lanes * sizeof(real)
    cdef vector tap, zero, value, best_tap, total
    cdef vector* pixel
    splat(&zero, <real>0)
    for w in range(segment.window_count):
        for block in range(count_blocks(channels, lanes) if is_tiling else channels // lanes):
            c = min(block * lanes, channels - lanes)
            offset = w * channels + c
            value, best_tap = (<vector*>(values + offset))[0], (<vector*>(argmax + offset))[0]
            for j in range(columns.start, columns.stop):
                splat(&tap, <real>(first_tap + j))
                pixel = <vector*>(origin + w * stride + j * channels + c)
                total = select_if_equal(best_tap, tap, value, zero)
                pixel[0] = total if is_tiling else pixel[0] + total
    for w in range(segment.window_count if tail_bytes else 0):
        offset = (w + 1) * channels - channels % lanes
        load_part(&value, values + offset, tail_bytes)
        load_part(&best_tap, argmax + offset, tail_bytes)
        for j in range(columns.start, columns.stop):
            splat(&tap, <real>(first_tap + j))
            pixel = <vector*>(origin + w * stride + (j + 1) * channels - channels % lanes)
            load_part(&total, pixel, tail_bytes)
            total += select_if_equal(best_tap, tap, value, zero)
            store_part(pixel, &total, tail_bytes)


cdef inline void scatter_pool_segment(
    const MaxPoolArgs* job, const PoolSegment* segment, real* origin, vector* template,
) noexcept nogil:
    cdef Range columns = segment.tap_columns
    if has_tiling_windows(job, origin):
        if columns.start == 0 and columns.stop == 2:
            scatter_to_taps(job, segment, origin, Range(0, 2), True, template)
        else:
            scatter_to_taps(job, segment, origin, columns, True, template)
    elif columns.start == 0 and columns.stop == 2:
        scatter_to_taps(job, segment, origin, Range(0, 2), False, template)
    elif columns.start == 0 and columns.stop == 3:
        scatter_to_taps(job, segment, origin, Range(0, 3), False, template)
    else:
        scatter_to_taps(job, segment, origin, columns, False, template)


cdef void scatter_pooled_row(
    const MaxPoolArgs* job, real* image_row, Py_ssize_t pooled_row, Py_ssize_t tap_row,
    real* scratch,
) noexcept nogil:
    cdef Py_ssize_t column = 0, offset
    cdef PoolSegment segment
    segment.tap_rows, segment.argmax = Range(tap_row, tap_row + 1), <char*>scratch
    while column < job.width.output_size:
        offset = (pooled_row * job.width.output_size + column) * job.channels
        init_pool_segment(&segment, job, column, image_row, offset)
        load_argmax(job, offset, scratch, segment.window_count * job.channels)
        if real is float:
            scatter_pool_segment(job, &segment, <real*>segment.origin, <vfloat*>NULL)
        else:
            scatter_pool_segment(job, &segment, <real*>segment.origin, <vdouble*>NULL)
        column += segment.window_count


cdef void scatter_by_argmax(
    const MaxPoolArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """An item is a row of the images, so that no two threads write to the same pixel."""
    cdef const WindowAxis* height = &job.height
    cdef Py_ssize_t row_length = job.width.input_size * job.channels, padded_row, pooled_row
    cdef Py_ssize_t covered_length = job.channels * (
        job.width.output_size * job.width.stride - job.width.pad), stored_length
    cdef real* row
    for item in range(start, stop):
        row = <real*>job.images + item * row_length
        padded_row = item % height.input_size + height.pad
        stored_length = covered_length if has_tiling_windows(job, row) and (
            padded_row < height.output_size * height.stride) else 0
        if stored_length < row_length:
            memset(row + stored_length, 0, (row_length - stored_length) * sizeof(real))
        pooled_row = min(padded_row // height.stride, height.output_size - 1)
        while pooled_row >= 0 and padded_row - pooled_row * height.stride < height.kernel_size:
            scatter_pooled_row(
                job, row, item // height.input_size * height.output_size + pooled_row,
                padded_row - pooled_row * height.stride, scratch)
            pooled_row -= 1


cdef inline Py_ssize_t get_tap_offset(const MaxPoolArgs* job, Py_ssize_t tap) noexcept nogil:
    cdef Py_ssize_t kernel_width = job.width.kernel_size
    return (tap // kernel_width * job.width.input_size + tap % kernel_width) * job.channels


cdef void gather_by_argmax(
    const MaxPoolArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """An item is a row of the output."""
    cdef const WindowAxis* width = &job.width
    cdef Py_ssize_t channels = job.channels, row_stride = width.input_size * channels
    cdef Py_ssize_t offset, top, origin, tap_offset
    cdef Py_ssize_t narrow_tap_offsets[256]  # replaces a division per element
    for tap in range(0 if job.is_argmax_wide else job.height.kernel_size * width.kernel_size):
        narrow_tap_offsets[tap] = get_tap_offset(job, tap)
    for item in range(start, stop):
        top = get_window_top(&job.height, item)
        for column in range(width.output_size):
            offset = (item * width.output_size + column) * channels
            origin = top * row_stride + (column * width.stride - width.pad) * channels
            for c in range(channels):
                if job.is_argmax_wide:
                    tap_offset = get_tap_offset(job, (<const Py_ssize_t*>job.argmax)[offset + c])
                else:
                    tap_offset = narrow_tap_offsets[(<const unsigned char*>job.argmax)[offset + c]]
                (<real*>job.pooled)[offset + c] = (<const real*>job.images)[origin + tap_offset + c]


register("max_pool", <void*>max_pool[float], <void*>max_pool[double])
register("gather_by_argmax", <void*>gather_by_argmax[float], <void*>gather_by_argmax[double])
register("scatter_by_argmax", <void*>scatter_by_argmax[float], <void*>scatter_by_argmax[double])
