# Packing: copies of the GEMM operands in the order in which the microkernel reads them.

cdef enum:
    TRANSPOSE_ROWS = 64  # rows of a micro-panel that stay in L1 while a transposed b is packed


cdef inline Py_ssize_t get_row_offset(const MatrixView* matrix, Py_ssize_t i) noexcept nogil:
    return matrix.row_offsets[i] if matrix.row_offsets else i * matrix.row_stride


cdef inline void pack_strided_columns(
    real[:, ::1] panel, Py_ssize_t panel_column, const real[:, :] b, Py_ssize_t b_column,
    Py_ssize_t n,
) noexcept nogil:
    """Copy `n` columns of `b` into `panel`."""
    cdef Py_ssize_t p = 0, k = b.shape[0], itemsize = sizeof(real)
    while n and p < k:
        copy_matrix(&panel[p, panel_column], panel.shape[1], &b[p, b_column],
                    min(<Py_ssize_t>TRANSPOSE_ROWS, k - p), n, b.strides[0] // itemsize,
                    b.strides[1] // itemsize)
        p += TRANSPOSE_ROWS


cdef void pack_b(
    real* packed, const MatrixView* b, Range k_range, Range columns, bint has_overlap,
) noexcept nogil:
    """Pack a block of `b` as k x NR micro-panels, and an edge panel of only the vectors it needs.

    A last vector that the columns do not fill overlaps the previous columns if `has_overlap`, and
    is zero-padded otherwise.
    """
    cdef Py_ssize_t nr = NR_BYTES // sizeof(real), lanes = VECTOR_BYTES // sizeof(real)
    cdef Py_ssize_t k = get_length(k_range), panel_count = get_length(columns) // nr
    cdef Py_ssize_t edge_n = get_length(columns) % nr, edge_start = columns.stop - edge_n
    cdef Py_ssize_t edge_nr = count_blocks(edge_n, lanes) * lanes
    cdef real[:, ::1] panels = borrow_2d(packed, panel_count * k, nr, nr)
    cdef real[:, ::1] edge = borrow_2d(packed + panel_count * k * nr, k, edge_nr, edge_nr)
    cdef const real[::1] row
    if b.column_stride == 1 or b.row_offsets:
        for p in range(k):
            row = borrow_1d(
                <const real*>b.data + get_row_offset(b, k_range.start + p), columns.stop)
            for j in range(panel_count):
                copy_vectors(&panels[j * k + p, 0], &row[columns.start + j * nr], NR_VECTORS)
            for j in range(min(edge_n // lanes, NR_VECTORS - 1)):
                copy_vectors(&edge[p, j * lanes], &row[edge_start + j * lanes], 1)
            if has_overlap:
                copy_vectors(&edge[p, edge_nr - lanes], &row[columns.stop - lanes], 1)
            elif edge_n != edge_nr:
                load_part(&edge[p, edge_nr - lanes], &row[edge_start + edge_nr - lanes],
                          edge_n % lanes * sizeof(real))
        return
    cdef const real[:, :] block = borrow_strided_2d(
        <const real*>b.data + k_range.start * b.row_stride, k, columns.stop, b.row_stride,
        b.column_stride)
    for j in range(panel_count):
        pack_strided_columns[real](
            borrow_2d(&panels[j * k, 0], k, nr, nr), 0, block, columns.start + j * nr, nr)
    if has_overlap:
        edge_n = edge_nr - lanes
        pack_strided_columns[real](edge, edge_n, block, columns.stop - lanes, lanes)
    elif edge_n != edge_nr:
        memset(&edge[0, 0], 0, k * edge_nr * sizeof(real))
    pack_strided_columns[real](edge, 0, block, edge_start, edge_n)


cdef void pack_a(
    real* packed, const real* data, Py_ssize_t column_stride, Py_ssize_t m, Py_ssize_t k,
) noexcept nogil:
    """Pack an m x k block of a column-major `a` as k x MR micro-panels, which stay in L1."""
    cdef Py_ssize_t panel_count = m // MR
    cdef const real[:, ::1] a_transposed = borrow_2d(data, k, m, column_stride)
    cdef real[:, ::1] panels = borrow_2d(packed, count_blocks(m, MR) * k, MR, MR)
    for p in range(k):
        for i in range(panel_count):
            memcpy(&panels[i * k + p, 0], &a_transposed[p, i * MR], MR * sizeof(real))
    if m % MR:
        copy_rows(&panels[panel_count * k, 0], MR, &a_transposed[0, panel_count * MR], k, m % MR,
                  column_stride, 1)
