# Sums, maxima and minima of the rows or columns of a contiguous matrix.
# A `template` parameter only selects the specialization of a fused type.

cdef extern from * nogil:
    """
    #define by_lanes(bits, op, a, b) (sizeof(a[0]) == 4 \
        ? (__typeof__(a))_mm##bits##_##op##_ps((__m##bits)a, (__m##bits)b) \
        : (__typeof__(a))_mm##bits##_##op##_pd((__m##bits##d)a, (__m##bits##d)b))
    #if defined(__AVX512F__)
    #define lane_maxima(a, b) by_lanes(512, max, a, b)
    #define lane_minima(a, b) by_lanes(512, min, a, b)
    #elif defined(__AVX2__) && VECTOR_BYTES == 32
    #define lane_maxima(a, b) by_lanes(256, max, a, b)
    #define lane_minima(a, b) by_lanes(256, min, a, b)
    #else
    #define lane_maxima(a, b) blend(a > b, a, b)
    #define lane_minima(a, b) blend(a < b, a, b)
    #endif
    """
    double lane_maxima(double a, double b)
    double lane_minima(double a, double b)

cdef enum:
    MAX_REGISTER_COLUMNS = 256  # columns; longer rows are faster to read sequentially


cdef inline real combine(ReduceOp op, real a, real b) noexcept nogil:
    if op == SUM:
        return a + b
    return greater_or_nan(a, b) if op == MAX else lesser_or_nan(a, b)


cdef inline real combine_fast(ReduceOp op, real a, real b) noexcept nogil:
    """`combine` as a single instruction, which may drop a NaN."""
    if op == SUM:
        return a + b
    if op == MAX:
        return a if a > b else b
    return a if a < b else b


cdef inline void combine_lanes(ReduceOp op, vector* total, const vector* other) noexcept nogil:
    cdef vector a = total[0], b = other[0]
    if op == SUM:
        total[0] = a + b
    elif op == MAX:
        total[0] = lane_maxima(a, b)
    else:
        total[0] = lane_minima(a, b)


cdef inline real reduce_lanes(
    ReduceOp op, const real* template, const vector* totals,
) noexcept nogil:
    cdef real lanes[VECTOR_BYTES >> 2]
    cdef int width = VECTOR_BYTES // sizeof(real)
    memcpy(lanes, totals, VECTOR_BYTES)
    for j in range(width >> 1):
        lanes[j] = combine_fast(op, lanes[j], lanes[j + (width >> 1)])
    for j in range(width >> 2):
        lanes[j] = combine_fast(op, lanes[j], lanes[j + (width >> 2)])
    for j in range(width >> 3):
        lanes[j] = combine_fast(op, lanes[j], lanes[j + (width >> 3)])
    return combine_fast(op, lanes[0], lanes[1]) if width == 16 else lanes[0]


cdef inline void reduce_with_checksum(
    ReduceOp op, vector* total, vector* checksum, const vector* vectors, Py_ssize_t count,
) noexcept nogil:
    """Reduce count >= 1 vectors into `total`, and sum them into `checksum` to detect NaN."""
    cdef vector totals[4]
    cdef vector checksums[4]
    cdef Py_ssize_t index = 1
    totals[0] = checksums[0] = vectors[0]
    if count >= 4:
        for j in range(1, 4):
            totals[j] = checksums[j] = vectors[j]
        index = 4
        while index + 4 <= count:
            for j in range(4):
                combine_lanes(op, &totals[j], vectors + index + j)
                combine_lanes(SUM, &checksums[j], vectors + index + j)
            index += 4
        combine_lanes(op, &totals[0], &totals[1])
        combine_lanes(op, &totals[2], &totals[3])
        combine_lanes(op, &totals[0], &totals[2])
        checksums[0] = (checksums[0] + checksums[1]) + (checksums[2] + checksums[3])
    for i in range(index, count):
        combine_lanes(op, &totals[0], vectors + i)
        combine_lanes(SUM, &checksums[0], vectors + i)
    total[0], checksum[0] = totals[0], checksums[0]


cdef inline real reduce_vectors(
    ReduceOp op, const real* template, const vector* vectors, Py_ssize_t count,
) noexcept nogil:
    """Reduce all lanes of count >= 1 vectors. Only SUM always propagates NaN."""
    cdef vector total, checksum
    reduce_with_checksum(op, &total, &checksum, vectors, count)
    return reduce_lanes(op, template, &total)


cdef real find_nan(real default, const real* row, Py_ssize_t n) noexcept nogil:
    """The first NaN, or `default` if the checksum was NaN only because of inf - inf."""
    cdef const real[::1] x = borrow_1d(row, n)
    for i in range(n):
        if x[i] != x[i]:
            return x[i]
    return default


cdef inline real reduce_long_row(
    ReduceOp op, const real[::1] x, const vector* vectors,
) noexcept nogil:
    cdef Py_ssize_t n = x.shape[0], width = VECTOR_BYTES // sizeof(real)
    cdef vector totals, checksums
    cdef real total, checksum
    reduce_with_checksum(op, &totals, &checksums, vectors, n // width)
    if op == SUM:
        total = reduce_lanes(SUM, &x[0], &totals)
        for i in range(n // width * width, n):
            total += x[i]
        return total
    vectors = <const vector*>&x[n - width]  # elements that are read twice do not change an extremum
    combine_lanes(op, &totals, vectors)
    combine_lanes(SUM, &checksums, vectors)
    total, checksum = reduce_lanes(op, &x[0], &totals), reduce_lanes(SUM, &x[0], &checksums)
    return total if checksum == checksum else find_nan(total, &x[0], n)


cdef inline real reduce_row(ReduceOp op, const real[::1] x) noexcept nogil:
    """Reduce a non-empty row. The rounding error grows with its length: see `row_sum`."""
    cdef Py_ssize_t n = x.shape[0]
    if n >= <Py_ssize_t>(VECTOR_BYTES // sizeof(real)):
        if real is float:
            return reduce_long_row(op, x, <const vfloat*>&x[0])
        else:
            return reduce_long_row(op, x, <const vdouble*>&x[0])
    cdef real total = x[0], checksum = x[0]
    for i in range(1, n):
        total = combine_fast(op, total, x[i])
        checksum += x[i]
    return total if op == SUM or checksum == checksum else find_nan(total, &x[0], n)


cdef real row_sum(const real* x, Py_ssize_t n) noexcept nogil:
    """Sum n >= 1 elements in blocks, whose sums are accumulated in double precision."""
    cdef double total = 0
    while n > 1024:
        total += reduce_row[real](SUM, borrow_1d(x, 1024))
        x += 1024
        n -= 1024
    return <real>(total + reduce_row[real](SUM, borrow_1d(x, n)))


cdef real row_max(const real* x, Py_ssize_t n) noexcept nogil:
    return reduce_row[real](MAX, borrow_1d(x, n))


cdef void reduce_rows(
    ReduceOp op, real* output, const real* source, Py_ssize_t rows, Py_ssize_t columns,
    bint overwrite,
) noexcept nogil:
    cdef real[::1] y = borrow_1d(output, rows)
    cdef const real[:, ::1] x = borrow_2d(source, rows, columns, columns)
    for i in range(rows):
        if op == SUM:
            y[i] = reduce_row(SUM, x[i])
        elif op == MAX:
            y[i] = reduce_row(MAX, x[i])
        else:
            y[i] = reduce_row(MIN, x[i])


cdef inline void reduce_into(
    ReduceOp op, real* output, const real* source, Py_ssize_t n,
) noexcept nogil:
    cdef real[::1] y = borrow_1d(output, n)
    cdef const real[::1] x = borrow_1d(source, n)
    for j in range(n):
        y[j] = combine(op, y[j], x[j])


cdef inline void add_columns(
    real* output, const real* source, vector* template, Py_ssize_t rows, Py_ssize_t columns,
) noexcept nogil:
    """Add the column sums to `output`, keeping the accumulators in registers."""
    cdef real[::1] y = borrow_1d(output, columns)
    cdef const real[:, ::1] x = borrow_2d(source, rows, columns, columns)
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), j = 0
    cdef size_t tail_bytes = columns % lanes * sizeof(real)
    cdef vector totals[4]
    cdef vector part
    while j + 4 * lanes <= columns:
        for k in range(4):
            totals[k] = (<vector*>&y[j])[k]
        for i in range(rows):
            for k in range(4):
                totals[k] += (<const vector*>&x[i, j])[k]
        for k in range(4):
            (<vector*>&y[j])[k] = totals[k]
        j += 4 * lanes
    while j + lanes <= columns:
        part = (<vector*>&y[j])[0]
        for i in range(rows):
            part += (<const vector*>&x[i, j])[0]
        (<vector*>&y[j])[0] = part
        j += lanes
    if tail_bytes:
        load_part(totals, &y[j], tail_bytes)
        for i in range(rows):
            load_part(&part, &x[i, j], tail_bytes)
            totals[0] += part
        store_part(&y[j], totals, tail_bytes)


cdef void reduce_columns(
    ReduceOp op, real* out, const real* x, Py_ssize_t rows, Py_ssize_t columns, bint overwrite,
) noexcept nogil:
    """Reduce each column into `out`, whose previous values count unless `overwrite` is set."""
    if overwrite:
        memcpy(out, x, columns * sizeof(real))
    if op == SUM and rows > 2 and columns <= MAX_REGISTER_COLUMNS:
        if real is float:
            add_columns(out, x + overwrite * columns, <vfloat*>NULL, rows - overwrite, columns)
        else:
            add_columns(out, x + overwrite * columns, <vdouble*>NULL, rows - overwrite, columns)
        return
    for i in range(<Py_ssize_t>overwrite, rows):
        if op == SUM:
            reduce_into(SUM, out, x + i * columns, columns)
        elif op == MAX:
            reduce_into(MAX, out, x + i * columns, columns)
        else:
            reduce_into(MIN, out, x + i * columns, columns)


register("reduce_rows", <void*>reduce_rows[float], <void*>reduce_rows[double])
register("reduce_columns", <void*>reduce_columns[float], <void*>reduce_columns[double])
