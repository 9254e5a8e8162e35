# Tiled attention with an online softmax: a block of queries against one block of keys at a time.
# Scores are stored key-major, so each query has a vector lane and needs no horizontal reduction.

from fastgrad._kernels.loops.abi cimport GEMM_SCRATCH_BYTES
from fastgrad._kernels.loops.attention_abi cimport (
    KEY_BLOCK, QUERY_BLOCK, QUERY_LANES, AttentionHead)

cdef struct ScoreBlock:
    Py_ssize_t first_query
    Py_ssize_t queries
    Py_ssize_t width  # `queries`, rounded up to whole groups of lanes
    Py_ssize_t first_key
    Py_ssize_t keys
    bint is_causal
    bint is_masked  # whether the mask hides any of its scores


cdef inline MatrixView offset_rows(MatrixView x, Py_ssize_t row, real* dtype_tag) noexcept nogil:
    x.data += row * x.row_stride * <Py_ssize_t>sizeof(real)
    return x


cdef inline MatrixView transpose_view(MatrixView x) noexcept nogil:
    x.row_stride, x.column_stride = x.column_stride, x.row_stride
    return x


cdef inline MatrixView view_scores(const ScoreBlock* block, real* scores) noexcept nogil:
    return MatrixView(<char*>scores, block.width, 1, NULL, NULL)


cdef inline TriangularMask get_causal_mask(
    const ScoreBlock* block, Triangle triangle,
) noexcept nogil:
    """Causal scores are lower triangular if query-major, and upper triangular if key-major."""
    cdef Py_ssize_t diagonal = block.first_query - block.first_key
    return TriangularMask(triangle if block.is_causal else NO_TRIANGLE,
                          diagonal if triangle == LOWER_A else -diagonal)


cdef void multiply_triangular(
    MatrixView c, MatrixView a, MatrixView b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k,
    bint accumulate, TriangularMask triangle, real* scratch,
) noexcept nogil:
    cdef GemmArgs args
    args.a, args.b, args.c, args.accumulate = a, b, c, accumulate
    args.m, args.n, args.k, args.bias = m, n, k, NULL
    gemm_triangular(&args, Range(0, m), Range(0, n), Range(0, k), triangle, scratch)


cdef inline ScoreBlock init_score_block(
    Py_ssize_t first, Py_ssize_t count, bint is_causal,
) noexcept nogil:
    cdef Py_ssize_t width = count_blocks(count, QUERY_LANES) * QUERY_LANES
    return ScoreBlock(first, count, width, 0, 0, is_causal, False)


cdef inline const unsigned char* get_block_mask(
    const AttentionHead* head, const ScoreBlock* block,
) noexcept nogil:
    return (<const unsigned char*>head.mask.data + block.first_query * head.mask.row_stride
            + block.first_key * head.mask.column_stride)


cdef bint advance_key_block(const AttentionHead* head, ScoreBlock* block) noexcept nogil:
    """Advance to the next block that has a visible score, or return False at the end."""
    cdef Py_ssize_t stop = head.keys, stride = head.mask.column_stride
    cdef const unsigned char* row
    cdef unsigned char minimum, maximum
    if head.is_causal:
        stop = min(stop, block.first_query + block.queries)
    while True:
        block.first_key += block.keys
        block.keys = min(<Py_ssize_t>KEY_BLOCK, stop - block.first_key)
        if block.keys == 0 or head.mask.data == NULL:
            return block.keys != 0
        minimum, maximum = 1, 0
        for i in range(block.queries if head.mask.row_stride else 1):
            row = get_block_mask(head, block) + i * head.mask.row_stride
            for j in range(block.keys):
                minimum, maximum = min(minimum, row[j * stride]), max(maximum, row[j * stride])
        block.is_masked = minimum == 0
        if maximum:
            return True


cdef void compute_dot_products(
    real* products, const ScoreBlock* block, MatrixView keys, MatrixView queries, Py_ssize_t size,
    real* scratch,
) noexcept nogil:
    """products = keys @ queries.T, for the rows of this block."""
    if block.queries != block.width:
        memset(products, 0, block.keys * block.width * sizeof(real))
    multiply_triangular(view_scores(block, products), offset_rows(keys, block.first_key, products),
                        transpose_view(offset_rows(queries, block.first_query, products)),
                        block.keys, block.queries, size, False, get_causal_mask(block, UPPER_C),
                        scratch)


cdef void fill_hidden_scores(
    real* scores, real fill, const AttentionHead* head, const ScoreBlock* block, real* scratch,
) noexcept nogil:
    cdef Py_ssize_t width = block.width, size = block.keys * width
    cdef real* visible = scratch
    cdef real* row
    cdef Py_ssize_t first
    cdef int hidden_lanes, lane
    if block.is_masked:
        memset(visible, 0, size * sizeof(real))
        copy_mask(visible + size, block.keys, get_block_mask(head, block), block.queries,
                  block.keys, head.mask.row_stride, head.mask.column_stride)
        copy_matrix(visible, width, visible + size, block.keys, block.queries, 1, block.keys)
        for i in range(size):
            scores[i] = fill if visible[i] == 0 else scores[i]
    if head.is_causal:
        for group in range(width // QUERY_LANES):
            first = block.first_query + group * QUERY_LANES - block.first_key
            for key in range(max(first + 1, 0), block.keys):
                row, hidden_lanes = scores + key * width + group * QUERY_LANES, key - first
                for lane in range(QUERY_LANES):
                    row[lane] = fill if lane < hidden_lanes else row[lane]


cdef void compute_scores(
    real* scores, const AttentionHead* head, const ScoreBlock* block, real* scratch,
) noexcept nogil:
    """Compute the scores before scaling, with -inf where a key is hidden."""
    compute_dot_products(scores, block, head.k, head.q, head.key_size, scratch)
    fill_hidden_scores(scores, <real>-libm.INFINITY, head, block, scratch)


cdef inline bint has_hidden_scores(const ScoreBlock* block) noexcept nogil:
    return block.is_masked or (
        block.is_causal and block.first_key + block.keys - 1 > block.first_query)


cdef void multiply_visible_scores(
    MatrixView c, const real* scores, MatrixView b, Py_ssize_t n, bint is_query_major,
    bint accumulate, const AttentionHead* head, const ScoreBlock* block,
) noexcept nogil:
    """`multiply_scores` without the terms of hidden scores, where GEMM would compute 0 * NaN."""
    cdef const unsigned char* mask = get_block_mask(head, block)
    cdef Py_ssize_t diagonal = block.first_query - block.first_key
    cdef real* target
    cdef const real* source
    cdef real score
    if not accumulate:
        clear_rows(<real*>c.data, c.row_stride, block.queries if is_query_major else block.keys, n)
    for key in range(block.keys):
        for query in range(max(key - diagonal, 0) if block.is_causal else 0, block.queries):
            if block.is_masked and not mask[
                    query * head.mask.row_stride + key * head.mask.column_stride]:
                continue
            target = <real*>c.data + (query if is_query_major else key) * c.row_stride
            source = <const real*>b.data + (key if is_query_major else query) * b.row_stride
            score = scores[key * block.width + query]
            for j in range(n):
                target[j] += score * source[j * b.column_stride]


cdef void multiply_scores(
    MatrixView c, real* scores, MatrixView b, Py_ssize_t n, bint is_query_major, bint accumulate,
    const AttentionHead* head, const ScoreBlock* block, real* scratch,
) noexcept nogil:
    """c = scores @ b, or else +=. c has n columns, and a row for each query or for each key."""
    if head.skips_hidden and has_hidden_scores(block):
        multiply_visible_scores(c, scores, b, n, is_query_major, accumulate, head, block)
    elif is_query_major:
        multiply_triangular(c, transpose_view(view_scores(block, scores)), b, block.queries, n,
                            block.keys, accumulate, get_causal_mask(block, LOWER_A), scratch)
    else:
        multiply_triangular(c, view_scores(block, scores), b, block.keys, n, block.queries,
                            accumulate, get_causal_mask(block, UPPER_A), scratch)


cdef inline bint are_all_finite(const real* x, Py_ssize_t n, Py_ssize_t stride) noexcept nogil:
    cdef int nonfinite_count = 0
    for i in range(n):
        nonfinite_count += x[i * stride] - x[i * stride] != 0
    return nonfinite_count == 0


cdef bint is_product_finite(
    MatrixView c, Py_ssize_t rows, Py_ssize_t n, Py_ssize_t dense_row, const real* dtype_tag,
) noexcept nogil:
    """Check a result of `multiply_scores` in O(rows + n).

    A non-finite score reaches every column of its row. A non-finite value of b reaches
    `dense_row`, the row in which the causal triangle skips the fewest terms.
    """
    return (are_all_finite(<const real*>c.data + dense_row * c.row_stride, n, 1)
            and are_all_finite(<const real*>c.data, rows, c.row_stride))


cdef inline real get_finite_maximum(real maximum) noexcept nogil:
    """Replace -inf by 0, so that a query without visible keys gets 0 and not NaN."""
    return <real>0 if maximum == <real>-libm.INFINITY else maximum


cdef void update_online_softmax(
    real* scores, const ScoreBlock* block, real scale, real* maxima, real* sums, real* corrections,
) noexcept nogil:
    """Exponentiate `scores` in place, and update the running `maxima` and `sums`.

    `corrections` receives the factors that rescale earlier blocks to the new maxima.
    """
    cdef real maximum[QUERY_LANES]
    cdef real total[QUERY_LANES]
    cdef real* row
    cdef real weight
    cdef Py_ssize_t keys = block.keys, width = block.width
    memcpy(maximum, maxima, sizeof(maximum))
    for key in range(keys):
        row = scores + key * width
        for lane in range(QUERY_LANES):
            maximum[lane] = row[lane] if row[lane] > maximum[lane] else maximum[lane]
    for lane in range(QUERY_LANES):
        corrections[lane] = exp_of_logit((maxima[lane] - get_finite_maximum(maximum[lane])) * scale)
        maxima[lane] = maximum[lane]
        maximum[lane], total[lane] = get_finite_maximum(maximum[lane]), 0
    for key in range(keys):
        row = scores + key * width
        for lane in range(QUERY_LANES):
            weight = exp_of_logit((row[lane] - maximum[lane]) * scale)
            row[lane] = weight
            total[lane] += weight
    for lane in range(QUERY_LANES):
        sums[lane] = sums[lane] * corrections[lane] + total[lane]


cdef void scale_token_rows(
    MatrixView x, Py_ssize_t rows, Py_ssize_t columns, const real* factors,
) noexcept nogil:
    cdef real* row
    cdef real factor
    for i in range(rows):
        row, factor = <real*>x.data + i * x.row_stride, factors[i]
        for j in range(columns):
            row[j] *= factor


cdef bint attention_forward(
    const AttentionHead* head, Py_ssize_t first, Py_ssize_t count, real* scratch,
) noexcept nogil:
    cdef real maxima[QUERY_BLOCK]
    cdef real sums[QUERY_BLOCK]
    cdef real factors[QUERY_BLOCK]
    cdef real* scores = (<real*>head.exponentials + first * head.keys if head.exponentials
                         else scratch + GEMM_SCRATCH_BYTES // sizeof(real))
    cdef real* statistics = <real*>head.statistics + first
    cdef MatrixView y = offset_rows(head.y, first, scratch)
    cdef ScoreBlock block = init_score_block(first, count, head.is_causal)
    cdef bint accumulate = False
    cdef Py_ssize_t i
    for i in range(QUERY_BLOCK):
        maxima[i], sums[i] = -libm.INFINITY, 0
    while advance_key_block(head, &block):
        compute_scores(scores, head, &block, scratch)
        for group in range(block.width // QUERY_LANES):
            i = group * QUERY_LANES
            update_online_softmax(scores + i, &block, <real>head.scale, &maxima[i], &sums[i],
                                  &factors[i])
        if accumulate:
            scale_token_rows(y, count, head.value_size, &factors[0])
        multiply_scores(y, scores, offset_rows(head.v, block.first_key, scratch), head.value_size,
                        True, accumulate, head, &block, scratch)
        if not head.skips_hidden and has_hidden_scores(&block) and not are_all_finite(
                <real*>y.data + (count - 1) * y.row_stride, head.value_size, 1):
            return False
        accumulate = True
    for i in range(count):
        factors[i] = <real>0 if sums[i] == 0 else <real>1 / sums[i]
        statistics[i], statistics[head.queries + i] = get_finite_maximum(maxima[i]), factors[i]
    if accumulate:
        scale_token_rows(y, count, head.value_size, &factors[0])
    else:
        clear_rows(<real*>y.data, y.row_stride, count, head.value_size)
    return True


cdef void compute_score_gradients(
    real* scores, real* gradients, const ScoreBlock* block, real scale, const real* statistics,
) noexcept nogil:
    """In place, convert `scores` to weights, and weight `gradients` to score gradients."""
    cdef real saved[3][QUERY_LANES]  # maxima, inverse sums, and y . gy
    cdef real weight
    cdef Py_ssize_t index, keys = block.keys, width = block.width
    for i in range(3):
        memcpy(saved[i], statistics + i * QUERY_BLOCK, sizeof(saved[i]))
    for key in range(keys):
        for lane in range(QUERY_LANES):
            index = key * width + lane
            weight = exp_of_logit((scores[index] - saved[0][lane]) * scale) * saved[1][lane]
            gradients[index] = weight * scale * (gradients[index] - saved[2][lane])
            scores[index] = weight


cdef void compute_saved_score_gradients(
    real* weights, real* gradients, const real* exponentials, const ScoreBlock* block, real scale,
    const real* inverse_sums,
) noexcept nogil:
    """`compute_score_gradients` for a head with one key block, whose exponentials were saved."""
    cdef real factors[QUERY_LANES]
    cdef real means[QUERY_LANES]
    cdef Py_ssize_t index, keys = block.keys, width = block.width
    memcpy(factors, inverse_sums, sizeof(factors))
    memset(means, 0, sizeof(means))
    for key in range(keys):
        for lane in range(QUERY_LANES):
            weights[key * width + lane] = exponentials[key * width + lane] * factors[lane]
    for key in range(keys):
        for lane in range(QUERY_LANES):
            means[lane] += weights[key * width + lane] * gradients[key * width + lane]
    for key in range(keys):
        for lane in range(QUERY_LANES):
            index = key * width + lane
            gradients[index] = weights[index] * scale * (gradients[index] - means[lane])


cdef void dot_token_rows(
    real* dots, MatrixView y, MatrixView gy, Py_ssize_t rows, Py_ssize_t size, real* scratch,
) noexcept nogil:
    """The dot product of each row of y, which is contiguous, with that of gy."""
    cdef real* terms = scratch + QUERY_BLOCK * KEY_BLOCK
    cdef const real* row
    cdef Py_ssize_t n, offset = 0
    while offset < size:
        n = min(<Py_ssize_t>KEY_BLOCK, size - offset)
        copy_rows(terms, n, <const real*>gy.data + offset * gy.column_stride, rows, n,
                  gy.row_stride, gy.column_stride)
        for i in range(rows):
            row = <const real*>y.data + i * y.row_stride + offset
            for j in range(n):
                terms[i * n + j] *= row[j]
        copy_matrix(scratch, rows, terms, n, rows, 1, n)
        reduce_columns(SUM, dots, scratch, n, rows, False)
        offset += n


cdef void clear_key_gradients(
    const AttentionHead* head, Py_ssize_t start, Py_ssize_t stop, real* dtype_tag,
) noexcept nogil:
    """Initialize gk and gv for the keys that this block of queries skips."""
    if not head.accumulate:
        clear_rows(<real*>offset_rows(head.gk, start, dtype_tag).data, head.gk.row_stride,
                   stop - start, head.key_size)
        clear_rows(<real*>offset_rows(head.gv, start, dtype_tag).data, head.gv.row_stride,
                   stop - start, head.value_size)


cdef bint attention_backward(
    const AttentionHead* head, Py_ssize_t first, Py_ssize_t count, real* scratch,
) noexcept nogil:
    cdef real statistics[3 * QUERY_BLOCK]
    cdef real* scores = scratch + GEMM_SCRATCH_BYTES // sizeof(real)
    cdef real* gradients = scores + KEY_BLOCK * QUERY_BLOCK
    cdef MatrixView gq = offset_rows(head.gq, first, scratch)
    cdef MatrixView gk, gy = offset_rows(head.gy, first, scratch)
    cdef ScoreBlock block = init_score_block(first, count, head.is_causal)
    cdef bint accumulate = False
    cdef Py_ssize_t i, next_key = 0
    if not head.exponentials or count != block.width:
        memset(statistics, 0, sizeof(statistics))
    copy_rows(&statistics[0], QUERY_BLOCK, <const real*>head.statistics + first, 2, count,
              head.queries, 1)
    if not head.exponentials:
        dot_token_rows(&statistics[2 * QUERY_BLOCK], offset_rows(head.y, first, scratch), gy, count,
                       head.value_size, scratch)
    while advance_key_block(head, &block):
        if not head.exponentials:
            compute_scores(scores, head, &block, scratch)
        compute_dot_products(gradients, &block, head.v, head.gy, head.value_size, scratch)
        if head.skips_hidden:
            fill_hidden_scores(gradients, <real>0, head, &block, scratch)
        for group in range(block.width // QUERY_LANES):
            i = group * QUERY_LANES
            if head.exponentials:
                compute_saved_score_gradients(
                    scores + i, gradients + i, <real*>head.exponentials + first * head.keys + i,
                    &block, <real>head.scale, &statistics[QUERY_BLOCK + i])
            else:
                compute_score_gradients(scores + i, gradients + i, &block, <real>head.scale,
                                        &statistics[i])
        clear_key_gradients(head, next_key, block.first_key, scratch)
        next_key = block.first_key + block.keys
        gk = offset_rows(head.gk, block.first_key, scratch)
        multiply_scores(offset_rows(head.gv, block.first_key, scratch), scores, gy, head.value_size,
                        False, head.accumulate, head, &block, scratch)
        multiply_scores(gk, gradients, offset_rows(head.q, first, scratch), head.key_size, False,
                        head.accumulate, head, &block, scratch)
        multiply_scores(gq, gradients, offset_rows(head.k, block.first_key, scratch), head.key_size,
                        True, accumulate, head, &block, scratch)
        # Whatever makes gv non-finite also reaches gk.
        if not head.skips_hidden and has_hidden_scores(&block) and not (
                is_product_finite(gq, count, head.key_size, count - 1, scratch)
                and is_product_finite(gk, block.keys, head.key_size, 0, scratch)):
            return False
        accumulate = True
    clear_key_gradients(head, next_key, head.keys, scratch)
    if not accumulate:
        clear_rows(<real*>gq.data, gq.row_stride, count, head.key_size)
    return True


register("attention_forward", <void*>attention_forward[float], <void*>attention_forward[double])
register("attention_backward", <void*>attention_backward[float], <void*>attention_backward[double])
