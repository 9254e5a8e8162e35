# Accuracy checks of Winograd's results.
#
# The transforms mix all pixels of a tile, so the error of every result is a few ulps of the tile's
# error scale: the magnitude of the terms that the output transform sums. The direct algorithm errs
# by ulps of the sum of |x * w| over the result's own window. The two differ if large values, such
# as a no-data fill, reach the tile but not the window.
#
# Every decision depends on the values of one item, or on a sum over all items, so the results do
# not depend on the thread count.

from fastgrad._kernels.loops.windows_abi cimport (
    INPUT_BLOCK, OUTPUT_TILE_SIZE, FilterNorms, WinogradArgs)


cdef extern from * nogil:
    """
    #define add_relaxed(p, value) __atomic_add_fetch(p, value, __ATOMIC_RELAXED)
    #define load_relaxed(p) __atomic_load_n(p, __ATOMIC_RELAXED)
    """
    long long add_relaxed(long long* p, long long value)
    long long load_relaxed(const long long* p)

cdef enum:
    # Ratios of the error scale to other magnitudes.
    SCREENING_RATIO = 8192  # to a result that is verified; 1 in 2500 normal results is this small
    WINDOW_RATIO = 64  # to the sum of |x * w| of a result that is recomputed
    GRADIENT_RATIO = 256  # to the weight gradient of a channel that causes a fallback
    OUTLIER_RATIO = 1024  # to the median channel's error scale in the weight gradient, likewise
    # Terms may cancel in the sum over channels, before the error scale is measured. So the scale is
    # at least the largest possible term, divided by this.
    LARGEST_TERM_DIVISOR = 8

# The pixels of one window that lie inside the image.
cdef struct WindowPixels:
    int count
    const float* pixels[9]
    int taps[9]  # indices into a 3x3 filter


cdef inline bint is_abandoned(const WinogradArgs* job) noexcept nogil:
    return load_relaxed(&job.direct_budget) < 0


cdef inline void request_fallback(WinogradArgs* job) noexcept nogil:
    add_relaxed(&job.direct_budget, -1 - max(load_relaxed(&job.direct_budget), 0))


cdef inline void check_finite(WinogradArgs* job, vfloat checksum) noexcept nogil:
    """The transforms spread an infinity or a NaN to windows that do not contain it."""
    cdef float total = reduce_vectors(SUM, <const float*>NULL, &checksum, 1)
    if total - total != 0:
        request_fallback(job)


cdef inline const float* get_bias_block(const WinogradArgs* job, Range outputs) noexcept nogil:
    return job.bias + outputs.start if job.bias else <const float*>&ZERO_PIXEL[0]


cdef inline void merge_filter_norms(
    FilterNorms* norms, const float* maxima, const float* sums,
) noexcept nogil:
    for i in range(<Py_ssize_t>OUTPUT_BLOCK):
        norms.maxima[i] = max(norms.maxima[i], maxima[i])
        norms.sums[i] += sums[i]


cdef inline void choose_screening_factors(float* factors, const FilterNorms* norms) noexcept nogil:
    """Results below `factors` times their error scale are verified.

    If one weight dominates a filter, a small result means small terms, not their cancellation.
    """
    for i in range(<Py_ssize_t>OUTPUT_BLOCK):
        factors[i] = <float>1 / <int>(
            WINDOW_RATIO if 2 * norms.maxima[i] > norms.sums[i] else SCREENING_RATIO)


cdef void locate_window(
    WindowPixels* window, const WinogradArgs* job, Py_ssize_t image, Py_ssize_t row,
    Py_ssize_t column,
) noexcept nogil:
    """Find the window of one pixel of y. A window of zeros gets no pixels."""
    cdef Py_ssize_t i, j, channels = job.x.channels
    cdef const float* pixel
    cdef bint has_nonzero = False
    window.count = 0
    for tap in range(9):
        i, j = row + tap // 3 - job.pad_top, column + tap % 3 - job.pad_left
        if 0 <= i < job.x.height and 0 <= j < job.x.width:
            pixel = job.x.data + ((image * job.x.height + i) * job.x.width + j) * channels
            window.pixels[window.count] = pixel
            window.taps[window.count] = 8 - tap if job.is_transposed else tap
            window.count += 1
            for c in range(0 if has_nonzero else channels):
                has_nonzero |= pixel[c] != 0
    if not has_nonzero:
        window.count = 0


cdef bint recompute_if_inaccurate(
    float* result, const WinogradArgs* job, const WindowPixels* window, Py_ssize_t output,
    float error_scale, long long* cost,
) noexcept nogil:
    """Sum the direct terms until their magnitudes account for `error_scale`, or else store the sum.

    A result that is small by chance passes after a few terms.
    """
    cdef Py_ssize_t stride = 9 * job.y.channels if job.is_transposed else 9
    cdef const float* weights = job.weights + output * (
        9 if job.is_transposed else 9 * job.x.channels)
    cdef double total = job.bias[output] if job.bias else 0, term
    cdef double magnitude = libm.fabs(total)
    for c in range(job.x.channels if window.count else 0):
        for i in range(window.count):
            term = <double>window.pixels[i][c] * weights[c * stride + window.taps[i]]
            total, magnitude = total + term, magnitude + libm.fabs(term)
        cost[0] += window.count
        if magnitude * <int>WINDOW_RATIO >= error_scale:
            return False
    result[0] = <float>total
    return window.count > 0


cdef void correct_tile(
    WinogradArgs* job, Py_ssize_t tile, Range outputs, float** pixels, const float* error_scales,
    const float* screening_factors, const float* margins,
) noexcept nogil:
    """Verify the screened results. If one is inaccurate, verify all others that may be."""
    cdef Py_ssize_t tile_row = tile // job.tile_columns, image = tile_row // job.tile_rows
    cdef Py_ssize_t top = tile_row % job.tile_rows * OUTPUT_TILE_SIZE
    cdef Py_ssize_t left = tile % job.tile_columns * OUTPUT_TILE_SIZE
    cdef const float* bias = get_bias_block(job, outputs)
    cdef WindowPixels windows[16]
    cdef unsigned located_mask = 0
    cdef bint is_inaccurate = False
    cdef long long cost = 0
    cdef float factor, limit
    cdef int p
    for is_second_pass in range(2):
        for channel in range(get_length(outputs)):
            if not (is_second_pass or margins[channel] < 0):
                continue
            factor = <float>1 / <int>WINDOW_RATIO if is_second_pass else screening_factors[channel]
            limit = factor * error_scales[channel] - fabsf(bias[channel])
            for p in range(16):
                if not fabsf(pixels[p][channel]) < limit or (p and pixels[p] == pixels[0]):
                    continue
                if not located_mask >> p & 1:
                    locate_window(&windows[p], job, image, top + p // 4, left + p % 4)
                    located_mask |= 1 << p
                is_inaccurate |= recompute_if_inaccurate(
                    &pixels[p][channel], job, &windows[p], outputs.start + channel,
                    error_scales[channel], &cost)
        if not is_inaccurate:
            break
    add_relaxed(&job.direct_budget, -cost)


cdef inline void check_tile_accuracy(
    WinogradArgs* job, Py_ssize_t tile, Range outputs, float** pixels, float* error_scales,
    const float* screening_factors, const FilterNorms* norms, vfloat tile_maximum,
) noexcept nogil:
    """Screen a tile of y for results far below their error scale, and correct those.

    `pixels` repeats its first address for pixels outside the image.
    """
    cdef Py_ssize_t n = get_length(outputs)
    cdef const float* bias = get_bias_block(job, outputs)
    cdef vfloat input_scale = splat_float(
        reduce_vectors(MAX, <const float*>NULL, &tile_maximum, 1) / <int>LARGEST_TERM_DIVISOR)
    cdef float margins[OUTPUT_BLOCK]
    cdef vfloat error_scale, smallest, margin, worst_margin = splat_float(0)
    cdef int p
    for index in range(count_blocks(n, FLOAT_LANES)):
        channel = get_first_channel(index, n)
        error_scale = lane_maxima((<vfloat*>(error_scales + channel))[0],
                                  input_scale * (<const vfloat*>&norms.maxima[channel])[0])
        (<vfloat*>(error_scales + channel))[0] = error_scale
        smallest = error_scale
        for p in range(16):
            smallest = lane_minima(
                smallest, float_lane_magnitudes((<const vfloat*>(pixels[p] + channel))[0]))
        margin = (smallest + float_lane_magnitudes((<const vfloat*>(bias + channel))[0])
                  - (<const vfloat*>(screening_factors + channel))[0] * error_scale)
        (<vfloat*>&margins[channel])[0] = margin
        worst_margin = lane_minima(worst_margin, margin)
    if reduce_vectors(MIN, <const float*>NULL, &worst_margin, 1) < 0 and not is_abandoned(job):
        correct_tile(job, tile, outputs, pixels, error_scales, screening_factors, margins)


cdef bint exceeds_median(
    float limit, const float* values, const float* error_scales, Py_ssize_t count,
) noexcept nogil:
    """Channels with an error scale of 0 are inactive, and do not count."""
    cdef int balance = 0
    for i in range(count):
        balance += <int>(error_scales[i] > 0) - 2 * <int>(values[i] >= limit)
    return limit > 0 and balance >= 0


cdef bint has_inaccurate_channel(
    const float* error_scales, const float* gradient_scales, Py_ssize_t count,
) noexcept nogil:
    """Whether an error scale is an outlier, or is far above its channel's gradient.

    The latter is harmless if it is small next to the median channel's gradient; otherwise the exact
    zeros of a rarely active channel would cause a fallback.
    """
    cdef float limit, largest = 0
    for i in range(count):
        limit, largest = error_scales[i] / <int>GRADIENT_RATIO, max(largest, error_scales[i])
        if gradient_scales[i] < limit and exceeds_median(
                limit, gradient_scales, error_scales, count):
            return True
    return exceeds_median(largest / <int>OUTLIER_RATIO, error_scales, error_scales, count)


cdef void check_gradient_accuracy(
    WinogradArgs* job, const float* staging, const float* error_scales, Py_ssize_t input_count,
    Py_ssize_t output_count,
) noexcept nogil:
    """Check a block of the weight gradient, whose row 9 * input + tap has all outputs.

    One weight's window is the whole batch, too long to verify. A fill in one operand, next to zeros
    in the other, affects whole channels, so this compares maxima over each channel instead.
    """
    cdef float input_errors[INPUT_BLOCK]
    cdef float input_gradients[INPUT_BLOCK]
    cdef float output_errors[OUTPUT_BLOCK]
    cdef float output_gradients[OUTPUT_BLOCK]
    cdef vfloat error, smallest, row_error, row_gradient
    cdef vfloat* maximum
    cdef const float* taps
    cdef int tap
    memset(output_errors, 0, sizeof(output_errors))
    memset(output_gradients, 0, sizeof(output_gradients))
    for row in range(input_count):
        row_error = row_gradient = splat_float(0)
        for index in range(count_blocks(output_count, FLOAT_LANES)):
            channel = get_first_channel(index, output_count)
            taps = staging + 9 * row * STAGING_STRIDE + channel
            error = smallest = (<const vfloat*>(error_scales + row * OUTPUT_BLOCK + channel))[0]
            for tap in range(9):
                smallest = lane_minima(smallest, float_lane_magnitudes(
                    (<const vfloat*>(taps + tap * STAGING_STRIDE))[0]))
            row_error = lane_maxima(row_error, error)
            row_gradient = lane_maxima(row_gradient, smallest)
            maximum = <vfloat*>&output_errors[channel]
            maximum[0] = lane_maxima(maximum[0], error)
            maximum = <vfloat*>&output_gradients[channel]
            maximum[0] = lane_maxima(maximum[0], smallest)
        input_errors[row] = reduce_vectors(MAX, <const float*>NULL, &row_error, 1)
        input_gradients[row] = reduce_vectors(MAX, <const float*>NULL, &row_gradient, 1)
    if (has_inaccurate_channel(input_errors, input_gradients, input_count)
            or has_inaccurate_channel(output_errors, output_gradients, output_count)):
        request_fallback(job)
