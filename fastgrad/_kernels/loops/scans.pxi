# Cumulative sums and products. Each work item is one row, or a block of adjacent columns.

cdef enum:
    SCAN_ROWS = 4  # scanned together, to hide the latency of each dependency chain


cdef inline double scan_step(double accumulator, double x, bint is_product) noexcept nogil:
    return accumulator * x if is_product else accumulator + x


cdef inline void scan_rows(
    const AxisArgs* job, const real* x, real* y, int rows, bint is_product,
) noexcept nogil:
    cdef Py_ssize_t index, length = job.length, count = job.count
    cdef double accumulators[SCAN_ROWS]
    cdef int row
    for row in range(rows):
        accumulators[row] = 1 if is_product else -0.0
    for i in range(length):
        index = length - 1 - i if job.reverse else i
        for row in range(rows):
            accumulators[row] = scan_step(accumulators[row], x[row * length + index], is_product)
            y[row * count + min(index, count - 1)] = <real>accumulators[row]


cdef inline void scan_blocks(
    const AxisArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch, bint is_product,
) noexcept nogil:
    """If `count` is 1, only the final value is stored, which makes the scan a reduction."""
    cdef Py_ssize_t index, first_column, columns, inner = job.inner
    cdef const real* x
    cdef real* y
    cdef double* accumulators = <double*>scratch
    while start < stop:
        first_column = inner * (start % job.block_count) // job.block_count
        columns = inner * (start % job.block_count + 1) // job.block_count - first_column
        x = <const real*>job.x + start // job.block_count * job.length * inner + first_column
        y = <real*>job.y + start // job.block_count * job.count * inner + first_column
        if inner == 1 and start + SCAN_ROWS <= stop:
            scan_rows(job, x, y, SCAN_ROWS, is_product)
            start += SCAN_ROWS - 1
        elif inner == 1:
            scan_rows(job, x, y, 1, is_product)
        else:
            for j in range(columns):
                accumulators[j] = 1 if is_product else -0.0
            for i in range(job.length):
                index = job.length - 1 - i if job.reverse else i
                for j in range(columns):
                    accumulators[j] = scan_step(accumulators[j], x[index * inner + j], is_product)
                    y[min(index, job.count - 1) * inner + j] = <real>accumulators[j]
        start += 1


cdef void cumulative_sum(
    const AxisArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    scan_blocks(job, start, stop, scratch, False)


cdef void cumulative_product(
    const AxisArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    scan_blocks(job, start, stop, scratch, True)


register("cumsum", <void*>cumulative_sum[float], <void*>cumulative_sum[double])
register("cumprod", <void*>cumulative_product[float], <void*>cumulative_product[double])
