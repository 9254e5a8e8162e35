# Copies of a strided matrix into contiguous rows.


cdef inline void copy_vectors(real* target, const real* source, int count) noexcept nogil:
    """Copy `count` vectors. GCC's `memcpy` would split each AVX2 vector into two moves."""
    for i in range(count):
        if real is float:
            (<vfloat*>target)[i] = (<const vfloat*>source)[i]
        else:
            (<vdouble*>target)[i] = (<const vdouble*>source)[i]


cdef inline void transpose_quads(
    real* target, Py_ssize_t target_stride, const real* source, Py_ssize_t stride, quad* type_tag,
) noexcept nogil:
    cdef quad a = (<const quad*>source)[0]
    cdef quad b = (<const quad*>(source + stride))[0]
    cdef quad c = (<const quad*>(source + 2 * stride))[0]
    cdef quad d = (<const quad*>(source + 3 * stride))[0]
    cdef quad ab_low = mix(a, 0, 1, b, 0, 1), ab_high = mix(a, 2, 3, b, 2, 3)
    cdef quad cd_low = mix(c, 0, 1, d, 0, 1), cd_high = mix(c, 2, 3, d, 2, 3)
    (<quad*>target)[0] = mix(ab_low, 0, 2, cd_low, 0, 2)
    (<quad*>(target + target_stride))[0] = mix(ab_low, 1, 3, cd_low, 1, 3)
    (<quad*>(target + 2 * target_stride))[0] = mix(ab_high, 0, 2, cd_high, 0, 2)
    (<quad*>(target + 3 * target_stride))[0] = mix(ab_high, 1, 3, cd_high, 1, 3)


cdef inline void transpose_quad_pairs(
    float* target, Py_ssize_t target_stride, const float* source, Py_ssize_t stride,
) noexcept nogil:
    """`transpose_quads` in both halves of AVX2's vectors, for eight columns."""
    cdef vfloat a = load_halves(source, source + 4 * stride)
    cdef vfloat b = load_halves(source + stride, source + 5 * stride)
    cdef vfloat c = load_halves(source + 2 * stride, source + 6 * stride)
    cdef vfloat d = load_halves(source + 3 * stride, source + 7 * stride)
    cdef vfloat ab_low = mix_halves(a, 0, 1, b, 0, 1), ab_high = mix_halves(a, 2, 3, b, 2, 3)
    cdef vfloat cd_low = mix_halves(c, 0, 1, d, 0, 1), cd_high = mix_halves(c, 2, 3, d, 2, 3)
    (<vfloat*>target)[0] = mix_halves(ab_low, 0, 2, cd_low, 0, 2)
    (<vfloat*>(target + target_stride))[0] = mix_halves(ab_low, 1, 3, cd_low, 1, 3)
    (<vfloat*>(target + 2 * target_stride))[0] = mix_halves(ab_high, 0, 2, cd_high, 0, 2)
    (<vfloat*>(target + 3 * target_stride))[0] = mix_halves(ab_high, 1, 3, cd_high, 1, 3)


cdef inline void transpose_square(
    real* target, Py_ssize_t target_stride, const real* source, Py_ssize_t stride, vector* type_tag,
) noexcept nogil:
    """Transpose a square block of vectors by interleaving its halves log2(width) times."""
    cdef vector rows[VECTOR_BYTES >> 2]
    cdef vector merged[VECTOR_BYTES >> 2]
    cdef int i, width = VECTOR_BYTES // sizeof(real)
    for i in range(width):
        rows[i] = (<const vector*>(source + i * stride))[0]
    for _ in range(4 if width == 16 else 3):
        for i in range(width >> 1):
            if vector is vfloat:
                merged[2 * i] = zip_floats(rows[i], rows[i + 8], 0)
                merged[2 * i + 1] = zip_floats(rows[i], rows[i + 8], 8)
            else:
                merged[2 * i] = zip_doubles(rows[i], rows[i + 4], 0)
                merged[2 * i + 1] = zip_doubles(rows[i], rows[i + 4], 4)
        for i in range(width):
            rows[i] = merged[i]
    for i in range(width):
        (<vector*>(target + i * target_stride))[0] = rows[i]


cdef void copy_rows(
    real* target, Py_ssize_t target_stride, const real* source, Py_ssize_t rows,
    Py_ssize_t columns, Py_ssize_t row_stride, Py_ssize_t column_stride,
) noexcept nogil:
    cdef real value
    cdef char part[VECTOR_BYTES]
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), offset
    for i in range(rows):
        if column_stride == 1 and columns >= lanes:
            for j in range(count_blocks(columns, lanes)):
                offset = min(j * lanes, columns - lanes)  # the last vector overlaps
                copy_vectors(
                    target + i * target_stride + offset, source + i * row_stride + offset, 1)
        elif column_stride == 1:
            load_part(part, source + i * row_stride, columns * sizeof(real))
            store_part(target + i * target_stride, part, columns * sizeof(real))
        elif column_stride == 0:
            value = source[i * row_stride]
            for j in range(columns):
                target[i * target_stride + j] = value
        elif column_stride == -1:
            for j in range(columns):
                target[i * target_stride + j] = source[i * row_stride - j]
        else:
            for j in range(columns):
                target[i * target_stride + j] = source[i * row_stride + j * column_stride]


cdef void clear_rows(real* x, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t n) noexcept nogil:
    for i in range(rows):
        memset(x + i * stride, 0, n * sizeof(real))


cdef void copy_matrix(
    real* target, Py_ssize_t target_stride, const real* source, Py_ssize_t rows,
    Py_ssize_t columns, Py_ssize_t row_stride, Py_ssize_t column_stride,
) noexcept nogil:
    if row_stride != 1 or rows < 4 or columns < 4 or column_stride == 0:
        copy_rows(target, target_stride, source, rows, columns, row_stride, column_stride)
        return
    cdef Py_ssize_t i, j, width = VECTOR_BYTES // sizeof(real)
    if VECTOR_BYTES == 64 and rows >= width and columns >= width:  # needs a two-source permute
        for column in range(count_blocks(columns, width)):
            j = min(width * column, columns - width)  # the last block overlaps
            for row in range(count_blocks(rows, width)):
                i = min(width * row, rows - width)
                if real is float:
                    transpose_square(target + i * target_stride + j, target_stride,
                                     source + i + j * column_stride, column_stride, <vfloat*>NULL)
                else:
                    transpose_square(target + i * target_stride + j, target_stride,
                                     source + i + j * column_stride, column_stride, <vdouble*>NULL)
        return
    if real is float:
        if VECTOR_BYTES == 32 and columns >= 8:
            for column in range(count_blocks(columns, 8)):
                j = min(8 * column, columns - 8)
                for row in range(count_blocks(rows, 4)):
                    i = min(4 * row, rows - 4)
                    transpose_quad_pairs(target + i * target_stride + j, target_stride,
                                         source + i + j * column_stride, column_stride)
            return
    for quad_column in range(count_blocks(columns, 4)):
        j = min(4 * quad_column, columns - 4)
        for quad_row in range(count_blocks(rows, 4)):
            i = min(4 * quad_row, rows - 4)
            if real is float:
                transpose_quads(target + i * target_stride + j, target_stride,
                                source + i + j * column_stride, column_stride, <quad_float*>NULL)
            else:
                transpose_quads(target + i * target_stride + j, target_stride,
                                source + i + j * column_stride, column_stride, <quad_double*>NULL)


cdef void copy_mask(
    real* target, Py_ssize_t target_stride, const unsigned char* source, Py_ssize_t rows,
    Py_ssize_t columns, Py_ssize_t row_stride, Py_ssize_t column_stride,
) noexcept nogil:
    cdef unsigned char gathered[256]  # a strided comparison would compile to a branch
    cdef const unsigned char* flags
    cdef Py_ssize_t n, start, chunk_size = columns if column_stride == 1 else sizeof(gathered)
    for i in range(rows):
        start = 0
        while start < columns:
            n = min(chunk_size, columns - start)
            flags = source + i * row_stride + start * column_stride
            if column_stride != 1:
                for j in range(n):
                    gathered[j] = flags[j * column_stride]
                flags = gathered
            for j in range(n):
                target[i * target_stride + start + j] = flags[j] != 0
            start += n


register("copy_matrix", <void*>copy_matrix[float], <void*>copy_matrix[double])
register("copy_mask", <void*>copy_mask[float], <void*>copy_mask[double])
