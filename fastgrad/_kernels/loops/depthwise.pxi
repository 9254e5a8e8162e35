# Depthwise convolution: a GEMM in which column j of c reads `a` at an extra offset of j elements.

cdef enum:
    DEPTHWISE_MR = 4
    DEPTHWISE_KC = 64


cdef inline void depthwise_microkernel(
    const MicrokernelArgs* tile, const real* b, const Py_ssize_t* b_rows, Py_ssize_t column,
    vector* results,
) noexcept nogil:
    cdef const real* a[DEPTHWISE_MR]
    cdef vector accumulators[DEPTHWISE_MR]
    cdef vector weight
    cdef int i
    for i in range(DEPTHWISE_MR):
        a[i] = <const real*>tile.a + tile.a_rows[i] + column
        accumulators[i] = (<const vector*>(a[i] + tile.a_columns[0]))[0] * (
            <const vector*>(b + b_rows[0] + column))[0]
    for k in range(1, tile.k):
        weight = (<const vector*>(b + b_rows[k] + column))[0]
        for i in range(DEPTHWISE_MR):
            accumulators[i] += (<const vector*>(a[i] + tile.a_columns[k]))[0] * weight
    for i in range(DEPTHWISE_MR):
        results[i] = accumulators[i]


cdef inline void run_depthwise_vectors(
    const MicrokernelArgs* tile, const real* b, const Py_ssize_t* b_rows, Py_ssize_t mr,
    Range columns, vector* template,
) noexcept nogil:
    cdef Py_ssize_t lanes = sizeof(vector) // sizeof(real), column = columns.start, overlap
    cdef vector results[DEPTHWISE_MR + 1]  # `store_part` may read a full vector
    cdef vector* c
    while column < columns.stop:
        overlap = max(column + lanes - columns.stop, 0)  # of the last vector with the previous one
        depthwise_microkernel(tile, b, b_rows, column - overlap, &results[0])
        for i in range(mr):
            c = <vector*>(<real*>tile.c + tile.c_rows[i] + column - overlap)
            if tile.accumulate:
                results[i] += c[0]
            elif tile.bias:
                results[i] += (<const vector*>(<const real*>tile.bias + column - overlap))[0]
            if overlap and (tile.accumulate or column == columns.start):
                store_part(<real*>c + overlap, <const real*>&results[i] + overlap,
                           (lanes - overlap) * sizeof(real))
            else:
                c[0] = results[i]
        column += lanes


cdef void run_depthwise_scalars(
    const MicrokernelArgs* tile, const real* b, const Py_ssize_t* b_rows, Py_ssize_t mr,
    Range columns,
) noexcept nogil:
    cdef real results[VECTOR_BYTES >> 2]
    cdef real total
    for i in range(mr):
        for j in range(columns.start, columns.stop):
            total = 0
            for k in range(tile.k):
                total += (<real*>tile.a)[tile.a_rows[i] + tile.a_columns[k] + j] * b[b_rows[k] + j]
            results[j] = total
        store_tile_row(
            tile, i, columns.start, <const real*>results + columns.start, get_length(columns))


cdef void depthwise_gemm(
    const GemmArgs* args, Range rows, Range columns, Range k_range, real* scratch,
) noexcept nogil:
    """A GemmLoop for an `a` with both offset tables and a `b` with contiguous rows."""
    cdef Py_ssize_t a_rows[DEPTHWISE_MR]
    cdef Py_ssize_t c_rows[DEPTHWISE_MR]
    cdef Py_ssize_t b_rows[DEPTHWISE_KC]
    cdef const real* b = <const real*>args.b.data
    cdef Py_ssize_t i, mr, k = k_range.start
    cdef MicrokernelArgs tile
    tile.a, tile.a_rows, tile.c, tile.c_rows = args.a.data, a_rows, args.c.data, c_rows
    tile.bias, tile.accumulate = args.bias, args.accumulate
    while k < k_range.stop:
        tile.k = min(<Py_ssize_t>DEPTHWISE_KC, k_range.stop - k)
        tile.a_columns, i = args.a.column_offsets + k, rows.start
        for j in range(tile.k):
            b_rows[j] = get_row_offset(&args.b, k + j)
        while i < rows.stop:
            mr = min(<Py_ssize_t>DEPTHWISE_MR, rows.stop - i)
            for j in range(DEPTHWISE_MR):  # an edge tile repeats its last row
                a_rows[j] = args.a.row_offsets[i + min(j, mr - 1)]
                c_rows[j] = get_row_offset(&args.c, i + min(j, mr - 1))
            if args.n * sizeof(real) < VECTOR_BYTES:
                run_depthwise_scalars(&tile, b, b_rows, mr, columns)
            elif real is float:
                run_depthwise_vectors(&tile, b, b_rows, mr, columns, <vfloat*>NULL)
            else:
                run_depthwise_vectors(&tile, b, b_rows, mr, columns, <vdouble*>NULL)
            i += mr
        k, tile.accumulate = k + tile.k, True


register("depthwise_gemm", <void*>depthwise_gemm[float], <void*>depthwise_gemm[double])
