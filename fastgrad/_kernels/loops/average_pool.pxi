# Sums over rectangular windows, vectorized over channels: average pooling and its gradient.

from fastgrad._kernels.loops.windows_abi cimport WindowSumArgs


cdef inline void sum_window_row(
    const WindowSumArgs* job, real* output, const real* image, Range rows, size_t load_size,
    int vector_count, vector* template,
) noexcept nogil:
    """`load_size` is VECTOR_BYTES, or the bytes in a pixel that is smaller than a vector."""
    cdef Py_ssize_t channels = job.channels, row_stride = job.input_width * channels, c
    cdef Py_ssize_t block_size = vector_count * load_size // sizeof(real)
    cdef Py_ssize_t block_count = count_blocks(channels, block_size)
    cdef vector partial_sums[4]
    cdef vector totals[4]
    cdef vector pixel, scale, zero
    cdef Range columns
    cdef int k
    splat(&scale, <real>job.scale)
    splat(&zero, <real>0)
    for column in range(job.output_width):
        columns = job.column_ranges[column]
        for block in range(block_count):
            c = min(block * block_size, channels - block_size)  # the last block overlaps
            for k in range(vector_count):
                totals[k] = partial_sums[k] = zero
            for i in range(rows.start, rows.stop):
                for j in range(columns.start, columns.stop):
                    for k in range(vector_count):
                        if load_size == VECTOR_BYTES:
                            pixel = (<const vector*>(image + i * row_stride + j * channels + c))[k]
                        else:
                            load_part(&pixel, image + i * row_stride + j * channels, load_size)
                        partial_sums[k] += pixel * scale
                    if j & 255 == 255 or j + 1 == columns.stop:  # blocked sums round less
                        for k in range(vector_count):
                            totals[k], partial_sums[k] = totals[k] + partial_sums[k], zero
            for k in range(vector_count):
                if load_size == VECTOR_BYTES:
                    (<vector*>(output + column * channels + c))[k] = totals[k]
                else:
                    store_part(output + column * channels, &totals[k], load_size)


cdef inline void sum_window_rows(
    const WindowSumArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch, vector* template,
) noexcept nogil:
    cdef Py_ssize_t image_size = job.input_height * job.input_width * job.channels
    cdef size_t pixel_bytes = job.channels * sizeof(real)
    cdef const real* image
    cdef real* output
    for item in range(start, stop):
        image = <const real*>job.input + item // job.output_height * image_size
        output = <real*>job.output + item * job.output_width * job.channels
        rows = job.row_ranges[item % job.output_height]
        if pixel_bytes >= 4 * VECTOR_BYTES:
            sum_window_row(job, output, image, rows, VECTOR_BYTES, 4, template)
        elif pixel_bytes >= VECTOR_BYTES:
            sum_window_row(job, output, image, rows, VECTOR_BYTES, 1, template)
        else:
            sum_window_row(job, output, image, rows, pixel_bytes, 1, template)


cdef void sum_windows(
    const WindowSumArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """An item is a row of the output."""
    if real is float:
        sum_window_rows(job, start, stop, scratch, <vfloat*>NULL)
    else:
        sum_window_rows(job, start, stop, scratch, <vdouble*>NULL)


register("sum_windows", <void*>sum_windows[float], <void*>sum_windows[double])
