# Argmax, argmin and top-k. Each work item is one row, or a block of adjacent columns.

cdef enum:
    SEARCH_BLOCK = 1024


cdef inline bint is_new_extreme(real x, real best, real sign) noexcept nogil:
    """Whether x replaces `best`. The first NaN is the extreme, as in NumPy."""
    return (not x * sign <= best * sign) & (best == best)


cdef Py_ssize_t find_row_extreme(const real* x, Py_ssize_t n, bint is_minimum) noexcept nogil:
    """Find the block that has the extreme by a vectorized reduction, then search that block."""
    cdef Py_ssize_t first = 0, offset = 0
    cdef real block_best, best = x[0]
    while offset < n:
        reduce_rows(MIN if is_minimum else MAX, &block_best, x + offset, 1,
                    min(n - offset, SEARCH_BLOCK), True)
        if is_new_extreme(block_best, best, <real>(-1 if is_minimum else 1)):
            best, first = block_best, offset
        offset += SEARCH_BLOCK
    x += first
    cdef int slot, match, earliest = SEARCH_BLOCK
    for slot in range(<int>min(n - first, SEARCH_BLOCK)):
        match = slot | SEARCH_BLOCK * ((x[slot] != best) & (x[slot] == x[slot]))
        earliest = min(earliest, match)
    return first + earliest


cdef void find_extreme_indices(
    const AxisArgs* job, Py_ssize_t start, Py_ssize_t stop, real* best,
) noexcept nogil:
    cdef Py_ssize_t first_column, columns, inner = job.inner
    cdef real sign = -1 if job.reverse else 1
    cdef const real* x
    cdef Py_ssize_t* indices
    cdef bint is_better
    if inner == 1:
        for item in range(start, stop):
            (<Py_ssize_t*>job.y)[item] = find_row_extreme(
                <const real*>job.x + item * job.length, job.length, job.reverse)
        return
    for item in range(start, stop):
        first_column = inner * (item % job.block_count) // job.block_count
        columns = inner * (item % job.block_count + 1) // job.block_count - first_column
        x = <const real*>job.x + item // job.block_count * job.length * inner + first_column
        indices = <Py_ssize_t*>job.y + item // job.block_count * inner + first_column
        memcpy(best, x, columns * sizeof(real))
        memset(indices, 0, columns * sizeof(Py_ssize_t))
        for i in range(1, job.length):
            x += inner
            for j in range(columns):
                is_better = is_new_extreme(x[j], best[j], sign)
                indices[j] = i if is_better else indices[j]
                best[j] = x[j] if is_better else best[j]


cdef void find_top_k_indices(
    const AxisArgs* job, Py_ssize_t start, Py_ssize_t stop, real* best,
) noexcept nogil:
    """Insertion sort of the `count` largest. Most elements cost one comparison, with the k-th."""
    cdef Py_ssize_t slot, last = job.count - 1
    cdef const real* x
    cdef Py_ssize_t* indices
    for item in range(start, stop):
        x, indices = <const real*>job.x + item * job.length, <Py_ssize_t*>job.y
        indices += item * job.count
        for i in range(job.length):
            if i > last and (x[i] <= best[last] or best[last] != best[last]):
                continue
            slot = min(i, last)
            while slot and is_new_extreme(x[i], best[slot - 1], <real>1):
                best[slot], indices[slot] = best[slot - 1], indices[slot - 1]
                slot -= 1
            best[slot], indices[slot] = x[i], i


register("top_k", <void*>find_top_k_indices[float], <void*>find_top_k_indices[double])
register("argmax", <void*>find_extreme_indices[float], <void*>find_extreme_indices[double])
