# Typed memoryviews borrowed from pointers. Acquiring a view from a Python object costs more than a
# small kernel; a borrowed view has no owner (`memview` is None), so it needs no reference count and
# no GIL, and the C compiler removes it once the loop that takes it is inlined. Pass views to
# `inline` functions only, never through the kernel table: each is 208 bytes.
# FASTGRAD_CHECKED=1 checks every index against the shape given here. Strides count elements.

cdef extern from * nogil:
    """
    #define borrow_view(pointer, length0, stride0, length1, stride1) ((__Pyx_memviewslice){ \
        .memview = (void*)Py_None, .data = (char*)(pointer), .shape = {length0, length1}, \
        .strides = {(stride0) * (Py_ssize_t)sizeof(*(pointer)), \
                    (stride1) * (Py_ssize_t)sizeof(*(pointer))}, .suboffsets = {-1, -1}})
    """
    # One macro, declared once for each result type: `ctypedef fused` cannot type a C macro.
    float[::1] borrow_float_1d "borrow_view"(const float*, ...) noexcept
    double[::1] borrow_double_1d "borrow_view"(const double*, ...) noexcept
    float[:, ::1] borrow_float_2d "borrow_view"(const float*, ...) noexcept
    double[:, ::1] borrow_double_2d "borrow_view"(const double*, ...) noexcept
    float[:, :] borrow_float_strided "borrow_view"(const float*, ...) noexcept
    double[:, :] borrow_double_strided "borrow_view"(const double*, ...) noexcept


cdef inline real[::1] borrow_1d(const real* data, Py_ssize_t length) noexcept nogil:
    """A contiguous view. Assign it to a `const real[::1]` unless the loop writes into it."""
    if real is float:
        return borrow_float_1d(data, length, 1, 0, 0)
    else:
        return borrow_double_1d(data, length, 1, 0, 0)


cdef inline real[:, ::1] borrow_2d(
    const real* data, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t row_stride,
) noexcept nogil:
    """A view whose rows are contiguous."""
    if real is float:
        return borrow_float_2d(data, rows, row_stride, columns, 1)
    else:
        return borrow_double_2d(data, rows, row_stride, columns, 1)


cdef inline real[:, :] borrow_strided_2d(
    const real* data, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t row_stride,
    Py_ssize_t column_stride,
) noexcept nogil:
    if real is float:
        return borrow_float_strided(data, rows, row_stride, columns, column_stride)
    else:
        return borrow_double_strided(data, rows, row_stride, columns, column_stride)
