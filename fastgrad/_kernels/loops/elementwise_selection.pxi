# Kernels that select among their operands. elementwise.pxi describes their form.


cdef inline real select_nonzero(real condition, real a, real b) noexcept nogil:
    return a if condition != 0 else b


cdef unrolled map_where(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_ternary(select_nonzero[real], n, y, a, b, c)


register_map("where", 3, 0.1, map_where[float], map_where[double])


cdef inline real select_positive(real x, real a, real b) noexcept nogil:
    return a if x > 0 else b


cdef unrolled map_select_positive(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_ternary(select_positive[real], n, y, a, b, c)


register_map("select_positive", 3, 0.1, map_select_positive[float], map_select_positive[double])


cdef inline real select_equal(real a, real b, real value) noexcept nogil:
    return value if (a == b) | ((a != a) & (b != b)) else <real>0


cdef unrolled map_select_equal(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_ternary(select_equal[real], n, y, a, b, c)


register_map("select_equal", 3, 0.1, map_select_equal[float], map_select_equal[double])


cdef inline real greater_or_nan(real a, real b) noexcept nogil:
    return a if (a > b) | (a != a) else b


cdef unrolled map_maximum(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(greater_or_nan[real], n, y, a, b)


register_map("maximum", 2, 0.1, map_maximum[float], map_maximum[double])


cdef inline real lesser_or_nan(real a, real b) noexcept nogil:
    return a if (a < b) | (a != a) else b


cdef unrolled map_minimum(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(lesser_or_nan[real], n, y, a, b)


register_map("minimum", 2, 0.1, map_minimum[float], map_minimum[double])


cdef inline real maximum_backward(real gy, real a, real b) noexcept nogil:
    cdef real gradient = gy * (<real>0.5 if a == b else <real>1)
    return <real>0 if a < b else gradient


cdef unrolled map_maximum_backward(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_ternary(maximum_backward[real], n, y, a, b, c)


register_map("maximum_backward", 3, 0.1, map_maximum_backward[float], map_maximum_backward[double])


cdef inline real clip(real x, real low, real high) noexcept nogil:
    return lesser_or_nan(high, greater_or_nan(low, x))


cdef unrolled map_clip(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_ternary(clip[real], n, y, a, b, c)


register_map("clip", 3, 0.1, map_clip[float], map_clip[double])


cdef inline real in_range(real x, real low, real high) noexcept nogil:
    return <real>1 if (low <= x) & (x <= high) & (low < high) else <real>0


cdef unrolled map_in_range(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_ternary(in_range[real], n, y, a, b, c)


register_map("in_range", 3, 0.1, map_in_range[float], map_in_range[double])


cdef inline real nan_to_num(real x, real low, real high) noexcept nogil:
    cdef real replacement = low if x < 0 else high if x > 0 else <real>0
    return x if magnitude(x) < <real>libm.INFINITY else replacement


cdef unrolled map_nan_to_num(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_ternary(nan_to_num[real], n, y, a, b, c)


register_map("nan_to_num", 3, 0.1, map_nan_to_num[float], map_nan_to_num[double])


cdef inline real relu(real x) noexcept nogil:
    return <real>0 if x <= 0 else x


cdef unrolled map_relu(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(relu[real], n, y, a)


register_map("relu", 1, 0.1, map_relu[float], map_relu[double])


cdef inline real threshold_backward(real gy, real x) noexcept nogil:
    return <real>0 if x <= 0 else gy


cdef unrolled map_threshold_backward(
    Py_ssize_t n, real* y, real* a, real* b, real* c,
) noexcept nogil:
    map_binary(threshold_backward[real], n, y, a, b)


register_map("threshold_backward", 2, 0.1,
             map_threshold_backward[float], map_threshold_backward[double])


cdef inline real leaky_relu(real x, real slope) noexcept nogil:
    return x * (<real>1 if x > 0 else slope)


cdef unrolled map_leaky_relu(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(leaky_relu[real], n, y, a, b)


register_map("leaky_relu", 2, 0.1, map_leaky_relu[float], map_leaky_relu[double])


cdef inline real leaky_relu_backward(real gy, real x, real slope) noexcept nogil:
    return gy * (<real>1 if x > 0 else slope)


cdef unrolled map_leaky_relu_backward(
    Py_ssize_t n, real* y, real* a, real* b, real* c,
) noexcept nogil:
    map_ternary(leaky_relu_backward[real], n, y, a, b, c)


register_map("leaky_relu_backward", 3, 0.1,
             map_leaky_relu_backward[float], map_leaky_relu_backward[double])
