# im2col and its transpose, col2im, on images in C order.

from fastgrad._kernels.loops.windows_abi cimport Im2colArgs, WindowAxis


cdef inline Range get_valid_outputs(const WindowAxis* axis, Py_ssize_t shift) noexcept nogil:
    """The output indices i for which input index `i * stride + shift` is inside the image."""
    return Range(count_blocks(max(-shift, 0), axis.stride),
                 min(count_blocks(max(axis.input_size - shift, 0), axis.stride), axis.output_size))


cdef inline void add_contiguous_row(real* total, const real* row, Py_ssize_t n) noexcept nogil:
    if real is float:
        add_columns(total, row, <vfloat*>NULL, 1, n)
    else:
        add_columns(total, row, <vdouble*>NULL, 1, n)


cdef void im2col(
    const Im2colArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """An item is one channel of one image."""
    cdef const WindowAxis* height = &job.height
    cdef const WindowAxis* width = &job.width
    cdef Py_ssize_t tap_count = height.kernel_size * width.kernel_size
    cdef Py_ssize_t window_count = height.output_size * width.output_size
    cdef Py_ssize_t row_stride = height.stride * width.input_size, stride = width.stride
    cdef Py_ssize_t top, left, m, n
    cdef Range rows, columns
    cdef real* image
    cdef real* pixels
    cdef real* patch
    for item in range(start, stop):
        image = <real*>job.images + item * height.input_size * width.input_size
        if job.is_transposed:
            memset(image, 0, height.input_size * width.input_size * sizeof(real))
        for tap in range(tap_count):
            top = tap // width.kernel_size * height.dilation - height.pad
            left = tap % width.kernel_size * width.dilation - width.pad
            rows, columns = get_valid_outputs(height, top), get_valid_outputs(width, left)
            m, n = get_length(rows), get_length(columns)
            patch = <real*>job.patches + (item * tap_count + tap) * window_count
            if not job.is_transposed and (m < height.output_size or n < width.output_size):
                memset(patch, 0, window_count * sizeof(real))
            if m <= 0 or n <= 0:
                continue
            patch += rows.start * width.output_size + columns.start
            pixels = image + (
                top * width.input_size + left + rows.start * row_stride + columns.start * stride)
            if not job.is_transposed:
                copy_rows(patch, width.output_size, pixels, m, n, row_stride, stride)
                continue
            for i in range(m):
                if stride == 1:
                    add_contiguous_row(pixels + i * row_stride, patch + i * width.output_size, n)
                else:
                    for j in range(n):
                        pixels[i * row_stride + j * stride] += patch[i * width.output_size + j]


register("im2col", <void*>im2col[float], <void*>im2col[double])
