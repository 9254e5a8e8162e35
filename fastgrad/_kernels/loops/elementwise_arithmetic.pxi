# Kernels for arithmetic, signs and rounding. elementwise.pxi describes their form.


cdef inline real add(real a, real b) noexcept nogil:
    return a + b


cdef unrolled map_add(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(add[real], n, y, a, b)


register_map("add", 2, 0.1, map_add[float], map_add[double])


cdef inline real subtract(real a, real b) noexcept nogil:
    return a - b


cdef unrolled map_sub(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(subtract[real], n, y, a, b)


register_map("sub", 2, 0.1, map_sub[float], map_sub[double])


cdef inline real multiply_scalars(real a, real b) noexcept nogil:
    return a * b


cdef unrolled map_mul(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(multiply_scalars[real], n, y, a, b)


register_map("mul", 2, 0.1, map_mul[float], map_mul[double])


cdef inline real divide(real a, real b) noexcept nogil:
    return a / b


cdef unrolled map_div(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(divide[real], n, y, a, b)


register_map("div", 2, 0.2, map_div[float], map_div[double])


cdef inline real divisor_backward(real gy, real quotient, real divisor) noexcept nogil:
    return gy * (-quotient / divisor)


cdef unrolled map_divisor_backward(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_ternary(divisor_backward[real], n, y, a, b, c)


register_map("divisor_backward", 3, 0.2, map_divisor_backward[float], map_divisor_backward[double])


cdef inline real div_by_norm(real x, real norm) noexcept nogil:
    """x / norm, or the subgradient 0 where norm is 0. A non-finite x still propagates."""
    cdef real quotient = x / norm, zero = x * <real>0
    return zero if norm == 0 else quotient


cdef unrolled map_div_by_norm(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(div_by_norm[real], n, y, a, b)


register_map("div_by_norm", 2, 0.2, map_div_by_norm[float], map_div_by_norm[double])


cdef inline real negate(real x) noexcept nogil:
    return -x


cdef unrolled map_neg(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(negate[real], n, y, a)


register_map("neg", 1, 0.1, map_neg[float], map_neg[double])


cdef inline real raise_to_2(real x) noexcept nogil:
    return x * x


cdef unrolled map_square(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(raise_to_2[real], n, y, a)


register_map("square", 1, 0.1, map_square[float], map_square[double])


cdef inline real square_backward(real gy, real x) noexcept nogil:
    return gy * x * <real>2


cdef unrolled map_square_backward(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(square_backward[real], n, y, a, b)


register_map("square_backward", 2, 0.1, map_square_backward[float], map_square_backward[double])


cdef inline real raise_to_3(real x) noexcept nogil:
    return x * x * x


cdef unrolled map_cube(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(raise_to_3[real], n, y, a)


register_map("cube", 1, 0.1, map_cube[float], map_cube[double])


cdef inline real squared_distance(real a, real b) noexcept nogil:
    return (a - b) * (a - b)


cdef unrolled map_squared_distance(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(squared_distance[real], n, y, a, b)


register_map("squared_distance", 2, 0.1, map_squared_distance[float], map_squared_distance[double])


cdef unrolled map_abs(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(magnitude[real], n, y, a)


register_map("abs", 1, 0.1, map_abs[float], map_abs[double])


cdef unrolled map_copysign(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(copysign[real], n, y, a, b)


register_map("copysign", 2, 0.1, map_copysign[float], map_copysign[double])


cdef inline real signum(real x) noexcept nogil:
    return copysign(<real>1, x) if magnitude(x) > 0 else magnitude(x)


cdef unrolled map_sign(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(signum[real], n, y, a)


register_map("sign", 1, 0.1, map_sign[float], map_sign[double])


cdef unrolled map_floor(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(floor[real], n, y, a)


register_map("floor", 1, 0.1, map_floor[float], map_floor[double])


cdef inline real ceil(real x) noexcept nogil:
    return -floor(-x)


cdef unrolled map_ceil(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(ceil[real], n, y, a)


register_map("ceil", 1, 0.1, map_ceil[float], map_ceil[double])


cdef inline real trunc(real x) noexcept nogil:
    return copysign(floor(magnitude(x)), x)


cdef unrolled map_trunc(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(trunc[real], n, y, a)


register_map("trunc", 1, 0.1, map_trunc[float], map_trunc[double])


cdef unrolled map_rint(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(rint[real], n, y, a)


register_map("rint", 1, 0.1, map_rint[float], map_rint[double])


cdef inline real round_fraction(real x, real scale) noexcept nogil:
    return rint(x * scale) / scale


cdef unrolled map_round_fraction(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(round_fraction[real], n, y, a, b)


register_map("round_fraction", 2, 0.2, map_round_fraction[float], map_round_fraction[double])


cdef inline void map_divmod(
    bint is_remainder, Py_ssize_t n, real* output, const real* first, const real* second,
) noexcept nogil:
    """Run the vectorized formula, then recompute the elements for which it is not exact."""
    cdef real[::1] y = borrow_1d(output, n)
    cdef const real[::1] a = borrow_1d(first, n), b = borrow_1d(second, n)
    cdef real quotient
    cdef int needs_fallback = 0
    for i in range(n if HAS_FMA else 0):
        quotient = floor_quotient(a[i], b[i])
        y[i] = (copysign(fused_multiply_add(-quotient, b[i], a[i]), b[i]) if is_remainder
                else quotient)
    for i in range(n):
        needs_fallback |= not has_exact_quotient(a[i], b[i])
    for i in range(n if needs_fallback else 0):
        if not has_exact_quotient(a[i], b[i]):
            y[i] = divmod_general(a[i], b[i], is_remainder)


cdef void map_floor_divide(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_divmod(False, n, y, a, b)


register_map("floor_divide", 2, 0.4, map_floor_divide[float], map_floor_divide[double])


cdef void map_remainder(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_divmod(True, n, y, a, b)


register_map("remainder", 2, 0.4, map_remainder[float], map_remainder[double])
