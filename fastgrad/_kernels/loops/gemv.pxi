# Matrix-vector products, for which the GEMM microkernel would use few of its lanes or registers.

cdef enum:
    DOT_ROWS = 4  # rows of `a` in one call of `dot_microkernel`
    AXPY_ROWS = 8  # rows of `b` in one call of `axpy_microkernel`


cdef inline void dot_microkernel(
    real[::1] y, const real[:, ::1] a, Py_ssize_t row, const real[::1] x, vector* template,
    int row_count,
) noexcept nogil:
    """y[:row_count] = a[row:row + row_count] @ x."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), k = x.shape[0]
    cdef vector accumulators[DOT_ROWS]
    cdef int i
    for i in range(row_count):
        splat(&accumulators[i], <real>0)
    for j in range(k // lanes):
        for i in range(row_count):
            accumulators[i] += (<const vector*>&a[row + i, 0])[j] * (<const vector*>&x[0])[j]
    for i in range(row_count):
        y[i] = reduce_vectors(SUM, &x[0], &accumulators[i], 1)
        for j in range(k // lanes * lanes, k):
            y[i] += a[row + i, j] * x[j]


cdef inline void store_dot_product(
    const GemmArgs* args, Py_ssize_t row, Py_ssize_t column, real value, bint is_first_block,
) noexcept nogil:
    cdef real[::1] c_row = borrow_1d(<real*>args.c.data + get_row_offset(&args.c, row), args.n)
    cdef const real[::1] bias = borrow_1d(<const real*>args.bias, args.n if args.bias else 0)
    if args.accumulate or not is_first_block:
        c_row[column] += value
    else:
        c_row[column] = value + bias[column] if args.bias else value


cdef void gemv_column(
    const GemmArgs* args, Range rows, Py_ssize_t column, Range k_range, bint is_first_block,
    real* scratch,
) noexcept nogil:
    """Compute one column of c as dot products. `a` has contiguous rows."""
    cdef Py_ssize_t k = get_length(k_range), i = rows.start, row_count
    cdef const real[:, ::1] a = borrow_2d(
        <const real*>args.a.data + k_range.start, args.m, k, args.a.row_stride)
    cdef const real[:, :] b = borrow_strided_2d(
        <const real*>args.b.data, args.k, args.n, args.b.row_stride, args.b.column_stride)
    cdef const real* x_data = &b[k_range.start, column]
    if args.b.row_stride != 1:
        copy_rows(scratch, 0, x_data, 1, k, 0, args.b.row_stride)
        x_data = scratch
    cdef const real[::1] x = borrow_1d(x_data, k)
    cdef real buffer[DOT_ROWS]
    cdef real[::1] y = borrow_1d(&buffer[0], DOT_ROWS)
    while i < rows.stop:
        row_count = DOT_ROWS if i + DOT_ROWS <= rows.stop else 1
        if real is float:
            if row_count == DOT_ROWS:
                dot_microkernel[float, vfloat](y, a, i, x, NULL, DOT_ROWS)
            else:
                dot_microkernel[float, vfloat](y, a, i, x, NULL, 1)
        elif row_count == DOT_ROWS:
            dot_microkernel[double, vdouble](y, a, i, x, NULL, DOT_ROWS)
        else:
            dot_microkernel[double, vdouble](y, a, i, x, NULL, 1)
        for r in range(row_count):
            store_dot_product(args, i + r, column, y[r], is_first_block)
        i += row_count


cdef inline void axpy_microkernel(
    real[::1] y, const real[:, :] x, const real[:, ::1] b, Py_ssize_t row, vector* template,
    int row_count,
) noexcept nogil:
    """y += x[0, row:row + row_count] @ b[row:row + row_count]."""
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), n = y.shape[0]
    cdef vector factors[AXPY_ROWS]
    cdef vector total
    cdef int i
    for i in range(row_count):
        splat(&factors[i], x[0, row + i])
    for j in range(n // lanes):
        total = (<vector*>&y[0])[j]
        for i in range(row_count):
            total += factors[i] * (<const vector*>&b[row + i, 0])[j]
        (<vector*>&y[0])[j] = total
    for j in range(n // lanes * lanes, n):
        for i in range(row_count):
            y[j] += x[0, row + i] * b[row + i, j]


cdef void gemv_row(
    const GemmArgs* args, Range columns, Range k_range, bint is_first_block, real* scratch,
) noexcept nogil:
    """Compute the single row of c as a sum of b's rows, which reads `b` sequentially."""
    cdef Py_ssize_t n = get_length(columns), p = k_range.start, row_count
    cdef const real[:, :] x = borrow_strided_2d(
        <const real*>args.a.data + get_row_offset(&args.a, 0), 1, args.k, 0, args.a.column_stride)
    cdef const real[:, ::1] b = borrow_2d(
        <const real*>args.b.data + columns.start, args.k, n, args.b.row_stride)
    cdef real[::1] y = borrow_1d(scratch, n)
    memset(scratch, 0, n * sizeof(real))
    while p < k_range.stop:
        row_count = AXPY_ROWS if p + AXPY_ROWS <= k_range.stop else 1
        if real is float:
            if row_count == AXPY_ROWS:
                axpy_microkernel[float, vfloat](y, x, b, p, NULL, AXPY_ROWS)
            else:
                axpy_microkernel[float, vfloat](y, x, b, p, NULL, 1)
        elif row_count == AXPY_ROWS:
            axpy_microkernel[double, vdouble](y, x, b, p, NULL, AXPY_ROWS)
        else:
            axpy_microkernel[double, vdouble](y, x, b, p, NULL, 1)
        p += row_count
    cdef Py_ssize_t c_offset = get_row_offset(&args.c, 0)
    cdef MicrokernelArgs tile
    tile.c, tile.c_rows, tile.bias = args.c.data, &c_offset, args.bias
    tile.accumulate = args.accumulate or not is_first_block
    store_tile_row(&tile, 0, columns.start, <const real*>scratch, n)
