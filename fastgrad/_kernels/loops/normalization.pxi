# Batch, layer and RMS normalization. One pass computes both moments about a pivot. Cancellation
# matters only if the pivot is far from the mean; a second pass then uses the mean as the pivot.

from fastgrad._kernels.loops.normalization_abi cimport NormalizationArgs, is_pivot_near_mean


cdef inline Py_ssize_t get_chunk_start(
    const NormalizationArgs* job, Py_ssize_t chunk,
) noexcept nogil:
    return min(chunk * job.chunk_rows * job.width, job.size)


cdef inline real* clear_partial_sums(
    const NormalizationArgs* job, int moment, Py_ssize_t chunk, const real* dtype_tag,
) noexcept nogil:
    return <real*>memset(
        <real*>job.sums[moment] + chunk * job.width, 0, job.width * sizeof(real))


cdef void compute_column_moments(
    const NormalizationArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """Each chunk's sums of g and g * (x - pivot), where g is gy or else x - pivot."""
    cdef const real* pivot = <const real*>job.pivot
    cdef const real* x
    cdef const real* gy
    cdef real* first
    cdef real* second
    cdef real d, g
    cdef Py_ssize_t n, index, end
    for chunk in range(start, stop):
        first = clear_partial_sums(job, 0, chunk, pivot)
        second = clear_partial_sums(job, 1, chunk, pivot)
        index, end = get_chunk_start(job, chunk), get_chunk_start(job, chunk + 1)
        while index < end:
            n, x = min(job.width, end - index), <const real*>job.x + index
            if job.gy:
                gy = <const real*>job.gy + index
                for j in range(n):
                    d, g = x[j] - pivot[j], gy[j]
                    first[j] += g
                    second[j] += g * d
            else:
                for j in range(n):
                    d = x[j] - pivot[j]
                    first[j] += d
                    second[j] += d * d
            index += n


cdef void rescale_columns(
    const NormalizationArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """out = (x - pivot) * scale + offset, plus gy * gy_scale where there is a gy."""
    cdef const real* pivot = <const real*>job.pivot
    cdef const real* scale = <const real*>job.scale
    cdef const real* offset = <const real*>job.offset
    cdef const real* gy_scale = <const real*>job.gy_scale
    cdef const real* x
    cdef const real* gy
    cdef real* out
    cdef Py_ssize_t n, index = get_chunk_start(job, start), end = get_chunk_start(job, stop)
    while index < end:
        n, x, out = min(job.width, end - index), <const real*>job.x + index, <real*>job.out + index
        if job.gy:
            gy = <const real*>job.gy + index
            for j in range(n):
                out[j] = (x[j] - pivot[j]) * scale[j] + offset[j] + gy[j] * gy_scale[j]
        else:
            for j in range(n):
                out[j] = (x[j] - pivot[j]) * scale[j] + offset[j]
        index += n


cdef inline void add_quads(real* lanes, const quad* quads) noexcept nogil:
    cdef quad total = quads[0]
    for i in range(1, VECTOR_BYTES // sizeof(quad)):
        total += quads[i]
    memcpy(lanes, &total, sizeof(quad))


cdef inline real sum_vector_lanes(const vector* total, real dtype_tag) noexcept nogil:
    cdef real lanes[VECTOR_BYTES >> 2]
    memcpy(lanes, total, VECTOR_BYTES)
    if VECTOR_BYTES < 4 * sizeof(real):
        return lanes[0] + lanes[1]
    if real is float:
        add_quads(lanes, <const quad_float*>lanes)
    else:
        add_quads(lanes, <const quad_double*>lanes)
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])


cdef inline void accumulate_vector_moments(
    const vector* x, const vector* gy, const vector* gamma, Py_ssize_t count, real pivot,
    double* sums,
) noexcept nogil:
    cdef vector running_mean, first, second, d, g
    cdef Py_ssize_t offset = 0
    splat(&running_mean, pivot)
    while offset < count:  # blocked, to bound the rounding error
        splat(&first, <real>0)
        second = first
        for j in range(offset, min(offset + 32, count)):
            d = x[j] - running_mean
            g = gy[j] * gamma[j] if gy else d
            first += g
            second += g * d
        sums[0] += sum_vector_lanes(&first, pivot)
        sums[1] += sum_vector_lanes(&second, pivot)
        offset += 32


cdef inline void compute_row_moments(
    const real* x, const real* gy, const real* gamma, Py_ssize_t n, real pivot, double* sums,
) noexcept nogil:
    """The sums of g and g * (x - pivot), where g is gy * gamma or else x - pivot."""
    cdef Py_ssize_t width = VECTOR_BYTES // sizeof(real)
    cdef real d, g
    sums[0] = sums[1] = 0
    if real is float:
        accumulate_vector_moments(<const vfloat*>x, <const vfloat*>gy, <const vfloat*>gamma,
                                  n // width, pivot, sums)
    else:
        accumulate_vector_moments(<const vdouble*>x, <const vdouble*>gy, <const vdouble*>gamma,
                                  n // width, pivot, sums)
    for j in range(n // width * width, n):
        d = x[j] - pivot
        g = gy[j] * gamma[j] if gy else d
        sums[0] += g
        sums[1] += g * d


cdef void compute_row_statistics(
    const NormalizationArgs* job, const real* x, Py_ssize_t rows, real* statistics,
) noexcept nogil:
    cdef double sums[2]
    cdef double shift = 0, mean_square = 0, inverse_count = 1.0 / job.width
    cdef real pivot
    for i in range(rows):
        pivot = 0
        for attempt in range(3):
            compute_row_moments(x + i * job.width, <const real*>NULL, <const real*>NULL, job.width,
                                pivot, sums)
            shift = sums[0] * inverse_count if job.is_centered else 0
            mean_square = sums[1] * inverse_count
            if attempt == 2 or is_pivot_near_mean(shift, mean_square):
                break
            pivot += <real>shift
        statistics[3 * i], statistics[3 * i + 1] = pivot, <real>shift
        statistics[3 * i + 2] = <real>1 / sqrt(<real>(mean_square - shift * shift + job.eps))


cdef void normalize_rows(
    const NormalizationArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    cdef const real* gamma = <const real*>job.scale
    cdef const real* beta = <const real*>job.offset
    cdef const real* x
    cdef real* y
    cdef real* statistics
    cdef real pivot, shift, inverse
    cdef Py_ssize_t rows, n = job.width
    cdef Py_ssize_t row = get_chunk_start(job, start) // n, end = get_chunk_start(job, stop) // n
    while row < end:
        # Several rows at once, so that their divisions and square roots are pipelined.
        rows, statistics = min(max(1, 2048 // n), end - row), <real*>job.statistics + 3 * row
        x, y = <const real*>job.x + row * n, <real*>job.out + row * n
        compute_row_statistics(job, x, rows, statistics)
        for i in range(rows):
            pivot, shift, inverse = statistics[3 * i], statistics[3 * i + 1], statistics[3 * i + 2]
            for j in range(n):
                y[j] = (x[j] - pivot - shift) * inverse * gamma[j] + beta[j]
            x, y = x + n, y + n
        row += rows


cdef void normalize_rows_backward(
    const NormalizationArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """Write x's gradient, and to `sums` each chunk's partial gradients of beta and gamma."""
    cdef const real* gamma = <const real*>job.scale
    cdef const real* x
    cdef const real* gy
    cdef const real* statistics
    cdef real* gx
    cdef real* gbeta
    cdef real* ggamma
    cdef double sums[2]
    cdef real pivot, shift, inverse, gradient_mean, x_coefficient, g, normalized
    cdef Py_ssize_t n = job.width
    cdef double inverse_count = 1.0 / n
    for chunk in range(start, stop):
        gbeta = clear_partial_sums(job, 0, chunk, gamma)
        ggamma = clear_partial_sums(job, 1, chunk, gamma)
        for row in range(get_chunk_start(job, chunk) // n, get_chunk_start(job, chunk + 1) // n):
            x, gy = <const real*>job.x + row * n, <const real*>job.gy + row * n
            gx, statistics = <real*>job.out + row * n, <const real*>job.statistics + 3 * row
            pivot, shift, inverse = statistics[0], statistics[1], statistics[2]
            compute_row_moments(x, gy, gamma, n, pivot, sums)
            gradient_mean = <real>(sums[0] * inverse_count if job.is_centered else 0)
            x_coefficient = <real>((sums[1] - shift * sums[0]) * inverse * inverse_count)
            # Two loops: GCC would not check so many pointers for aliasing in one.
            for j in range(n):
                normalized = (x[j] - pivot - shift) * inverse
                gx[j] = (gy[j] * gamma[j] - gradient_mean - normalized * x_coefficient) * inverse
            for j in range(n):
                g, normalized = gy[j], (x[j] - pivot - shift) * inverse
                gbeta[j] += g
                ggamma[j] += g * normalized


register("compute_column_moments", <void*>compute_column_moments[float],
         <void*>compute_column_moments[double])
register("rescale_columns", <void*>rescale_columns[float], <void*>rescale_columns[double])
register("normalize_rows", <void*>normalize_rows[float], <void*>normalize_rows[double])
register("normalize_rows_backward", <void*>normalize_rows_backward[float],
         <void*>normalize_rows_backward[double])
