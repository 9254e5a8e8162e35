# The GEMM microkernel: an MR x NR tile of c accumulates in registers over a micro-panel of b.
# It reads `a` through offset tables, so a strided matrix and an implicit im2col cost the same.

cdef extern from * nogil:
    """
    #define NR_VECTORS (VECTOR_BYTES == 64 ? 4 : 2)  /* AVX-512 has twice the registers */
    #define keep_in_register(p) __asm__("" : "+r"(p))
    """
    enum: NR_VECTORS
    void keep_in_register(const void* pointer)

cdef enum:
    NR_BYTES = NR_VECTORS * VECTOR_BYTES
    MR_MAX = 8  # for a tile one vector wide: two FMA units of latency 4 need 8 accumulators
    EDGE_ROW_STRIDE = (VECTOR_BYTES + NR_BYTES) >> 2  # of the buffer that receives an edge tile

cdef char ZERO_BIAS[VECTOR_BYTES + NR_BYTES]  # an overlapping load may start in the first vector

cdef struct MicrokernelArgs:
    Py_ssize_t k
    const char* a
    const Py_ssize_t* a_rows  # element offsets, as are `a_columns` and `c_rows`
    const Py_ssize_t* a_columns
    Py_ssize_t b_stride
    Py_ssize_t panel_count  # micro-panels of b in this call; their tiles are adjacent in c
    Py_ssize_t panel_stride
    char* c
    const Py_ssize_t* c_rows
    const char* bias
    bint accumulate
    # Columns by which the last vector overlaps the previous one, so that it ends with c's row.
    Py_ssize_t overlap


cdef inline Py_ssize_t get_length(Range indices) noexcept nogil:
    return indices.stop - indices.start


cdef inline void fill_offsets(
    Py_ssize_t* offsets, Py_ssize_t count, Py_ssize_t stride,
) noexcept nogil:
    for i in range(count):
        offsets[i] = i * stride


cdef inline void prefetch_rows(
    const char* matrix, Py_ssize_t stride_bytes, Py_ssize_t row_count, Py_ssize_t row_bytes,
    Py_ssize_t part, Py_ssize_t part_count,
) noexcept nogil:
    """Prefetch one of `part_count` parts of the rows; callers interleave parts with tiles."""
    cdef Py_ssize_t part_rows = count_blocks(row_count, part_count)
    for i in range(part * part_rows, min(part * part_rows + part_rows, row_count)):
        for line in range(row_bytes // CACHE_LINE + 1):
            prefetch(matrix + i * stride_bytes + line * CACHE_LINE)


cdef inline void gemm_microkernel(
    const MicrokernelArgs* tile, Py_ssize_t column, const real* b, vector* template, int mr,
    int vector_count,
) noexcept nogil:
    cdef vector accumulators[MR_MAX][NR_VECTORS]
    cdef vector b_row[NR_VECTORS]
    cdef vector a_element
    cdef real* c
    cdef const real* addend
    cdef const real* a[MR_MAX]
    cdef const Py_ssize_t* a_columns_end = tile.a_columns + tile.k
    cdef Py_ssize_t offset, p = -tile.k, b_stride = tile.b_stride
    keep_in_register(a_columns_end)
    cdef int i, j
    for i in range(mr):
        a[i] = <const real*>tile.a + tile.a_rows[i]
        keep_in_register(a[i])  # otherwise GCC recomputes the address in every iteration
        for j in range(vector_count):
            splat(&accumulators[i][j], <real>0)
    while True:  # k >= 1, and a do-while loop keeps the accumulators off the stack
        offset = a_columns_end[p]
        for j in range(vector_count):
            b_row[j] = (<const vector*>b)[j]
        b += b_stride
        for i in range(mr):
            splat(&a_element, a[i][offset])
            for j in range(vector_count):
                accumulators[i][j] += a_element * b_row[j]
        p += 1
        if p == 0:
            break
    # The epilogue is branch-free, so that it unrolls without spilling the accumulators.
    cdef const real* bias = (
        <const real*>tile.bias + column if tile.bias else <const real*>&ZERO_BIAS[VECTOR_BYTES])
    cdef bint accumulate = tile.accumulate
    cdef real* c_origin = <real*>tile.c + column
    cdef const Py_ssize_t* c_rows = tile.c_rows
    cdef Py_ssize_t overlap
    for i in range(mr):
        c = c_origin + c_rows[i]
        addend = c if accumulate else <real*>bias
        for j in range(vector_count):
            overlap = tile.overlap if j == vector_count - 1 else 0
            (<vector*>(c - overlap))[j] = (
                accumulators[i][j] + (<const vector*>(addend - overlap))[j])


cdef inline void run_panels(
    const MicrokernelArgs* tile, Py_ssize_t column, const real* b, vector* template, int mr,
    int vector_count,
) noexcept nogil:
    """`mr` and `vector_count` are constants at each call site, so the loops over them unroll.

    GCC unrolls only inner loops early enough to keep their arrays in registers.
    """
    cdef MicrokernelArgs local = tile[0]  # a copy that cannot alias c
    for panel in range(local.panel_count):
        gemm_microkernel(&local, column + panel * (NR_BYTES // sizeof(real)),
                         b + panel * local.panel_stride, template, mr, vector_count)


cdef inline Py_ssize_t choose_tile_rows(
    Py_ssize_t remaining_rows, bint is_one_vector_wide,
) noexcept nogil:
    if is_one_vector_wide and remaining_rows >= MR_MAX:
        return MR_MAX
    if MR < remaining_rows < MR + 4:  # a last tile of fewer than 4 rows would stall the FMA units
        return (remaining_rows + 1) // 2
    return min(remaining_rows, <Py_ssize_t>MR)


cdef inline void dispatch_tile_rows(
    const MicrokernelArgs* tile, Py_ssize_t column, const real* b, vector* template, Py_ssize_t mr,
    int vector_count,
) noexcept nogil:
    if mr == MR:
        run_panels(tile, column, b, template, MR, vector_count)
    elif vector_count == 1 and mr == MR_MAX:
        run_panels(tile, column, b, template, MR_MAX, 1)
    elif mr == 5:
        run_panels(tile, column, b, template, 5, vector_count)
    elif mr == 4:
        run_panels(tile, column, b, template, 4, vector_count)
    elif mr == 3:
        run_panels(tile, column, b, template, 3, vector_count)
    elif mr == 2:
        run_panels(tile, column, b, template, 2, vector_count)
    else:
        run_panels(tile, column, b, template, 1, vector_count)


cdef inline void dispatch_tile_vectors(
    const MicrokernelArgs* tile, Py_ssize_t column, const real* b, vector* template, Py_ssize_t mr,
    Py_ssize_t vector_count,
) noexcept nogil:
    if NR_VECTORS >= 4 and vector_count == 4:
        dispatch_tile_rows(tile, column, b, template, mr, 4)
    elif NR_VECTORS >= 3 and vector_count == 3:
        dispatch_tile_rows(tile, column, b, template, mr, 3)
    elif vector_count == 2:
        dispatch_tile_rows(tile, column, b, template, mr, 2)
    else:
        dispatch_tile_rows(tile, column, b, template, mr, 1)


cdef void run_microkernel(
    const MicrokernelArgs* tile, Py_ssize_t column, const real* b, Py_ssize_t mr,
    Py_ssize_t vector_count,
) noexcept nogil:
    """`mr` must come from `choose_tile_rows`."""
    if real is float:
        dispatch_tile_vectors(tile, column, b, <vfloat*>NULL, mr, vector_count)
    else:
        dispatch_tile_vectors(tile, column, b, <vdouble*>NULL, mr, vector_count)


cdef inline void store_accumulators(
    real* c, const vector* accumulators, const real* addend, Py_ssize_t n,
) noexcept nogil:
    cdef size_t full_vectors = n * sizeof(real) // VECTOR_BYTES
    cdef size_t tail_bytes = n * sizeof(real) % VECTOR_BYTES
    cdef vector tail
    splat(&tail, <real>0)
    for j in range(full_vectors):
        (<vector*>c)[j] = accumulators[j] + ((<const vector*>addend)[j] if addend else tail)
    if tail_bytes:
        if addend:
            load_part(&tail, <const vector*>addend + full_vectors, tail_bytes)
        tail += accumulators[full_vectors]
        store_part(<vector*>c + full_vectors, &tail, tail_bytes)


cdef inline void store_tile_row(
    const MicrokernelArgs* tile, Py_ssize_t row, Py_ssize_t column, const real* accumulators,
    Py_ssize_t n,
) noexcept nogil:
    """The epilogue for `n` columns of one row. `accumulators` must be readable in full vectors."""
    cdef real* c = <real*>tile.c + tile.c_rows[row] + column
    cdef const real* addend = (
        c if tile.accumulate else <real*>tile.bias + column if tile.bias else NULL)
    if real is float:
        store_accumulators(c, <const vfloat*>accumulators, addend, n)
    else:
        store_accumulators(c, <const vdouble*>accumulators, addend, n)


cdef Py_ssize_t EDGE_ROW_OFFSETS[MR_MAX]
fill_offsets(EDGE_ROW_OFFSETS, MR_MAX, EDGE_ROW_STRIDE)


cdef void run_edge_microkernel(
    const MicrokernelArgs* tile, Py_ssize_t column, const real* b, Py_ssize_t mr, Py_ssize_t nr,
) noexcept nogil:
    """For a tile that ends inside a vector and must update each element of c exactly once."""
    cdef real buffer[MR_MAX * EDGE_ROW_STRIDE]
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real)
    cdef real* accumulators = &buffer[lanes]
    cdef MicrokernelArgs buffered_tile = MicrokernelArgs(
        tile.k, tile.a, tile.a_rows, tile.a_columns, tile.b_stride, 1, 0, <char*>accumulators,
        &EDGE_ROW_OFFSETS[0], NULL, False, tile.overlap)
    run_microkernel(&buffered_tile, 0, b, mr, count_blocks(nr, lanes))
    for i in range(mr):
        store_tile_row(tile, i, column, <const real*>accumulators + i * EDGE_ROW_STRIDE, nr)
