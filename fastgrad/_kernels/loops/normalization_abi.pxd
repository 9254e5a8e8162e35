# Contiguous values as rows of `width`, the last of which may be short. A work item is a chunk
# of `chunk_rows` rows, and has a row of its own in each of `sums`.
cdef struct NormalizationArgs:
    Py_ssize_t size
    Py_ssize_t width
    Py_ssize_t chunk_rows
    const void* x
    const void* gy
    void* out
    void* sums[2]
    # Each of these has one value per column.
    const void* pivot
    const void* scale
    const void* offset
    const void* gy_scale
    # For loops that normalize each row.
    void* statistics  # per row: pivot, mean - pivot, and 1 / standard deviation
    double eps
    bint is_centered


cdef inline bint is_pivot_near_mean(double shift, double mean_square) noexcept nogil:
    """Whether moments about a pivot, `shift` from the mean, give an accurate variance."""
    return 1.25 * shift * shift <= mean_square and mean_square - mean_square == 0
