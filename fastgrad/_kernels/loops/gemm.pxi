# GEMM in the BLIS loop structure: KC x NC blocks of b are packed into micro-panels, and the
# macro-kernel runs the microkernel over the MR x NR tiles of c.

cdef enum:
    KC = 256
    NC_BYTES = 1024  # a packed block of b then fills half of a small L2 cache
    MC = 8 * MR  # rows of a column-major `a` that are packed or prefetched at once
    SKINNY_KC = 32  # for m <= MR, where b is not packed: its rows are concurrent memory streams
    L1_BUDGET_BYTES = 1 << 14  # half of a small L1 cache
    UNCACHED_BYTES = 1 << 21  # larger operands are assumed to come from main memory

cdef enum Triangle:
    NO_TRIANGLE
    LOWER_A  # `a` is 0 to the right of the diagonal
    UPPER_A  # `a` is 0 to the left of the diagonal
    UPPER_C  # `c` to the left of the diagonal is unused, and may hold a partial sum

# The work that causal attention can skip.
cdef struct TriangularMask:
    Triangle triangle
    Py_ssize_t diagonal  # the column of the diagonal in row 0

cdef struct PrefetchBlock:
    const char* data
    Py_ssize_t stride_bytes
    Py_ssize_t row_count
    Py_ssize_t row_bytes


cdef inline PrefetchBlock get_prefetch_block(
    const MatrixView* b, Range k_range, Range columns, real* template,
) noexcept nogil:
    """The contiguous rows or columns of a block of `b`; none if neither is contiguous."""
    cdef Py_ssize_t itemsize = sizeof(real), k = get_length(k_range), n = get_length(columns)
    cdef const char* data = b.data + (
        k_range.start * b.row_stride + columns.start * b.column_stride) * itemsize
    if b.column_stride == 1:
        return PrefetchBlock(data, b.row_stride * itemsize, k, n * itemsize)
    return PrefetchBlock(
        data, b.column_stride * itemsize, n if b.row_stride == 1 else 0, k * itemsize)


cdef void gemm_macrokernel(
    const GemmArgs* args, Range rows, Range columns, Range k_range, bint is_first_block,
    bint is_skinny, PrefetchBlock next_block, TriangularMask mask, real* scratch,
) noexcept nogil:
    """Multiply `rows` of `a` by one block of `b`, while prefetching `next_block`."""
    cdef const MatrixView* a = &args.a
    cdef const MatrixView* b = &args.b
    cdef Py_ssize_t nr = NR_BYTES // sizeof(real), lanes = VECTOR_BYTES // sizeof(real)
    cdef Py_ssize_t n = get_length(columns), k = get_length(k_range)
    cdef Py_ssize_t full_panels = n // nr, edge_n = n % nr, panel_count = count_blocks(n, nr)

    # Do not pack a `b` that is read once, that already is one micro-panel, or that fits in L1.
    cdef bint is_b_packed = not (is_skinny or (
        b.column_stride == 1 and not b.row_offsets and b.row_stride == n and n % lanes == 0
        and (n <= nr or k * n * sizeof(real) <= L1_BUDGET_BYTES)))
    cdef const real* panel_data = scratch
    cdef const real* edge_data = scratch + full_panels * nr * k
    cdef Py_ssize_t panel_stride = nr * k, b_stride = nr
    cdef Py_ssize_t edge_stride = count_blocks(edge_n, lanes) * lanes
    cdef Py_ssize_t overlap = edge_stride - edge_n if n >= lanes else 0
    if is_b_packed:
        pack_b(scratch, b, k_range, columns, overlap)
    else:
        panel_data = <const real*>b.data + k_range.start * b.row_stride + columns.start
        panel_stride, b_stride = nr, b.row_stride
        if edge_n % lanes:
            edge_data = scratch
            pack_b(scratch, b, k_range, Range(columns.stop - edge_n, columns.stop), overlap)
        else:
            edge_data, edge_stride = panel_data + full_panels * nr, b_stride
    # Element [j, p] is the start of row p of micro-panel j.
    cdef const real[:, :] b_panels = borrow_strided_2d(
        panel_data, full_panels, k, panel_stride, b_stride)
    cdef const real[:, ::1] b_edge = borrow_2d(edge_data, k, edge_n, edge_stride)

    # The hardware prefetcher misses a column-major `a`. Packing it is profitable if many
    # micro-panels read it, or if its columns map to few cache sets.
    cdef bint is_a_strided = not (a.row_offsets or a.column_offsets)
    cdef bint has_large_stride = (
        a.row_stride == 1 and is_a_strided and not is_skinny and labs(a.column_stride) > MC)
    cdef bint is_a_packed = has_large_stride and full_panels > (
        4 if a.column_stride * sizeof(real) % 2048 else 1)
    cdef bint prefetch_a = has_large_stride and args.m * args.k * sizeof(real) > NC_BYTES * KC
    # It also misses the short rows of a tile, when `a` and `c` are too large for the cache.
    cdef bint prefetch_next_tile = (a.column_stride == 1 and is_a_strided and k >= 16
                                    and args.m * (args.k + args.n) * sizeof(real) > UNCACHED_BYTES)
    cdef bint has_prefetches = prefetch_next_tile or prefetch_a or next_block.row_count

    # An axis with an offset table has stride 0 here; the microkernel adds its offsets.
    cdef const real[:, :] a_block = borrow_strided_2d(
        <const real*>a.data + (0 if a.column_offsets else k_range.start * a.column_stride), args.m,
        k, 0 if a.row_offsets else a.row_stride, 0 if a.column_offsets else a.column_stride)
    cdef real[:, ::1] a_panels = borrow_2d(
        scratch + KC * NC_BYTES // sizeof(real), MC // MR, k * MR, k * MR)
    cdef real[:, ::1] c_block = borrow_2d(
        <real*>args.c.data + columns.start, args.m, n,
        0 if args.c.row_offsets else args.c.row_stride)
    cdef Py_ssize_t a_columns[KC]
    cdef Py_ssize_t a_rows[MR_MAX]
    cdef Py_ssize_t c_rows[MR_MAX]
    cdef const Py_ssize_t* column_offsets = a_columns
    if a.column_offsets:
        column_offsets = a.column_offsets + k_range.start
    else:
        fill_offsets(a_columns, k, MR if is_a_packed else a.column_stride)
    fill_offsets(a_rows, MR_MAX, a.row_stride)
    fill_offsets(c_rows, MR_MAX, args.c.row_stride)
    cdef MicrokernelArgs tile
    tile.a_rows, tile.c_rows, tile.panel_stride = a_rows, c_rows, panel_stride
    tile.accumulate = args.accumulate or not is_first_block
    tile.bias = args.bias + columns.start * sizeof(real) if args.bias else NULL

    cdef Py_ssize_t i = rows.start, j, mr, mc_row, k_start = 0, k_count = k, first_panel = 0
    cdef const real* next_a = NULL
    cdef const real* panel
    while i < rows.stop:
        mr = choose_tile_rows(min(rows.stop - i, MR) if is_a_packed else rows.stop - i, n <= lanes)
        mc_row = (i - rows.start) % MC
        if mc_row == 0:  # after the last MC rows come the first rows of the next block of k
            next_a = (&a_block[i + MC, 0] if i + MC < rows.stop
                      else &a_block[rows.start, 0] + k * a.column_stride)
        if is_a_packed:
            if mc_row == 0:
                pack_a(&a_panels[0, 0], &a_block[i, 0], a.column_stride,
                       min(<Py_ssize_t>MC, rows.stop - i), k)
            tile.a = <const char*>&a_panels[mc_row // MR, mc_row % MR]
        else:
            tile.a = <const char*>&a_block[i, 0]
        tile.c = <char*>&c_block[i, 0]
        if a.row_offsets:
            tile.a_rows = a.row_offsets + i
        if args.c.row_offsets:
            tile.c_rows = args.c.row_offsets + i
        if mask.triangle == LOWER_A:
            k_count = min(max(i + mr + mask.diagonal - k_range.start, 1), k)
        elif mask.triangle == UPPER_A:
            k_start = min(max(i + mask.diagonal - k_range.start, 0), k - 1)
            k_count = k - k_start
        elif mask.triangle == UPPER_C:
            first_panel = (i + mask.diagonal - columns.start) // nr
        tile.a_columns = column_offsets + k_start
        j = 0
        while j < panel_count:
            if prefetch_next_tile:
                prefetch_rows(tile.a + mr * a.row_stride * sizeof(real),
                              a.row_stride * sizeof(real), MR, k * sizeof(real), j, panel_count)
                prefetch_rows(
                    tile.c + j * NR_BYTES, args.c.row_stride * sizeof(real), mr, NR_BYTES, 0, 1)
            if prefetch_a:
                prefetch_rows(<const char*>next_a, a.column_stride * sizeof(real), k,
                              MC * sizeof(real), mc_row // MR * panel_count + j,
                              MC // MR * panel_count)
            if next_block.row_count:
                prefetch_rows(next_block.data, next_block.stride_bytes, next_block.row_count,
                              next_block.row_bytes, (i - rows.start) // MR * panel_count + j,
                              count_blocks(get_length(rows), MR) * panel_count)
            if j < full_panels:
                panel, tile.b_stride, tile.overlap = &b_panels[j, k_start], b_stride, 0
            else:
                panel, tile.b_stride, tile.overlap = &b_edge[k_start, 0], edge_stride, overlap
            tile.k = k_count if j >= first_panel else 1
            tile.panel_count = 1 if has_prefetches or j < first_panel else max(full_panels - j, 1)
            if j < full_panels and mr == MR:  # the common tile is inlined
                if real is float:
                    run_panels(&tile, j * nr, panel, <vfloat*>NULL, MR, NR_VECTORS)
                else:
                    run_panels(&tile, j * nr, panel, <vdouble*>NULL, MR, NR_VECTORS)
            elif j < full_panels or edge_n % lanes == 0 or (overlap and not tile.accumulate):
                run_microkernel(&tile, j * nr, panel, mr,
                                NR_VECTORS if j < full_panels else count_blocks(edge_n, lanes))
            else:
                run_edge_microkernel(&tile, j * nr, panel, mr, edge_n)
            j += tile.panel_count
        i += mr


cdef void gemm_triangular(
    const GemmArgs* args, Range rows, Range columns, Range k_range, TriangularMask mask,
    real* scratch,
) noexcept nogil:
    """Compute `rows` and `columns` of c over a non-empty `k_range`.

    Every choice that affects the summation order depends on `args`, never on `rows` or `columns`,
    so the result is bitwise equal for any partition among threads.
    """
    cdef bint is_strided = not (args.a.column_offsets or args.b.row_offsets)
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real)
    cdef Py_ssize_t max_gemv_n = min(lanes // 4, 2 + args.k // 256) if args.k >= 32 else 1
    cdef bint use_gemv_column = (
        args.n <= max(max_gemv_n, 1) and args.k >= 16 and args.a.column_stride == 1 and is_strided
        and not args.a.row_offsets)
    cdef bint is_skinny = args.m <= MR and args.b.column_stride == 1 and not args.b.row_offsets
    cdef bint use_gemv_row = (
        is_skinny and is_strided and args.m == 1 and args.n * sizeof(real) >= NC_BYTES)
    cdef Py_ssize_t k = get_length(k_range)
    cdef Py_ssize_t kc = (
        8 * KC if use_gemv_column else SKINNY_KC if is_skinny and not use_gemv_row else KC)
    cdef Py_ssize_t block_count = 1 if k <= kc else count_blocks(k, kc)
    cdef Py_ssize_t nc = (AXPY_ROWS if use_gemv_row else 1) * NC_BYTES // sizeof(real)
    cdef Range m_block, n_block, k_block = Range(k_range.start, k_range.start)
    # With few rows, each block of b is used briefly, and loading the next would dominate.
    cdef bint prefetch_b = (is_strided and not is_skinny and get_length(rows) <= 4 * KC
                            and args.k * args.n * sizeof(real) > UNCACHED_BYTES)
    cdef PrefetchBlock next_block = PrefetchBlock(NULL, 0, 0, 0)
    if prefetch_b and get_length(rows) <= KC and args.a.column_stride == 1:
        nc //= 2  # both blocks must fit in L2, and this `a` is cheap to read again
    if rows.start >= rows.stop:
        return
    for block in range(block_count):
        k_block.start, k_block.stop = k_block.stop, k_range.stop
        if block + 1 < block_count:
            k_block.stop = k_range.start + k * (block + 1) // block_count
        if use_gemv_column:
            m_block.start = rows.start
            while m_block.start < rows.stop:  # a block of rows stays in cache for all columns
                m_block.stop = min(m_block.start + (64 if args.n > 1 else rows.stop), rows.stop)
                for j in range(columns.start, columns.stop):
                    gemv_column(args, m_block, j, k_block, block == 0, scratch)
                m_block.start = m_block.stop
            continue
        n_block.start = columns.start
        while n_block.start < columns.stop:
            n_block.stop = min(n_block.start + nc, columns.stop)
            if use_gemv_row:
                gemv_row(args, n_block, k_block, block == 0, scratch)
            else:
                if prefetch_b and n_block.stop < columns.stop:
                    next_block = get_prefetch_block(
                        &args.b, k_block,
                        Range(n_block.stop, min(n_block.stop + nc, columns.stop)), scratch)
                elif prefetch_b:
                    next_block = get_prefetch_block(
                        &args.b,
                        Range(k_block.stop, min(k_block.stop + get_length(k_block), k_range.stop)),
                        Range(columns.start, min(columns.start + nc, columns.stop)), scratch)
                gemm_macrokernel(
                    args, rows, n_block, k_block, block == 0, is_skinny, next_block, mask, scratch)
            n_block.start = n_block.stop


cdef void gemm(
    const GemmArgs* args, Range rows, Range columns, Range k_range, real* scratch,
) noexcept nogil:
    gemm_triangular(args, rows, columns, k_range, TriangularMask(NO_TRIANGLE, 0), scratch)


register("gemm", <void*>gemm[float], <void*>gemm[double])
LANES = VECTOR_BYTES // sizeof(float), VECTOR_BYTES // sizeof(double)
