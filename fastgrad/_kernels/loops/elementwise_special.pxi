# Kernels for powers, transcendental functions and smooth activations. elementwise.pxi describes
# their form.

# Functions with a fast formula, which is valid for all but extreme arguments.
cdef enum Formula:
    EXP
    EXP2
    LOG
    LOG2
    LOG10
    SIGMOID
    SOFTPLUS
    SILU
    GELU_TANH


cdef inline bint is_extreme(Formula formula, real x) noexcept nogil:
    if formula in (LOG, LOG2, LOG10):
        return (x < select_by_type(x, FLT_MIN, DBL_MIN)) | (not x < <real>libm.INFINITY)
    return magnitude(x) > (select_by_type(x, 9, 20) if formula == GELU_TANH else exp_limit(x))


cdef inline real evaluate_formula(Formula formula, real x, bint is_fast) noexcept nogil:
    if formula == EXP:
        return exp_moderate(x) if is_fast else exp(x)
    if formula == EXP2:
        return exp2_moderate(x) if is_fast else exp2(x)
    if formula in (LOG, LOG2, LOG10):
        return logarithm(x, 2 if formula == LOG2 else 10 if formula == LOG10 else 0, is_fast)
    if formula == SIGMOID:
        return sigmoid_moderate(x) if is_fast else sigmoid(x)
    cdef real t = gelu_cubic(x, 1) if formula == GELU_TANH else x
    if formula in (SILU, GELU_TANH):
        return x / (exp_moderate(-t) + <real>1) if is_fast else multiply_sigmoid(x, t)
    cdef real small = exp_moderate(-magnitude(x)) if is_fast else exp(-magnitude(x))
    return (x if x > 0 else <real>0) + log1p_of_fraction(small)


cdef inline void map_with_fast_path(
    Formula formula, Py_ssize_t n, real* output, const real* first,
) noexcept nogil:
    """Run the fast formula, then the general one if any argument is extreme."""
    cdef real[::1] y = borrow_1d(output, n)
    cdef const real[::1] a = borrow_1d(first, n)
    cdef real value
    cdef int has_extreme = 0
    for i in range(n):
        has_extreme |= is_extreme(formula, a[i])
        y[i] = evaluate_formula(formula, a[i], True)
    for i in range(n if has_extreme else 0):
        value = evaluate_formula(formula, a[i], False)
        y[i] = value if is_extreme(formula, a[i]) else y[i]


cdef void recompute_large_angles(
    double (*function)(double) noexcept nogil, Py_ssize_t n, real* output, const real* first,
) noexcept nogil:
    """Call libm's `function` for the arguments that `reduce_angle` cannot reduce."""
    cdef real[::1] y = borrow_1d(output, n)
    cdef const real[::1] a = borrow_1d(first, n)
    cdef int has_large = 0
    for i in range(n):
        has_large |= magnitude(a[i]) > <real>RANGE_REDUCTION_LIMIT
    for i in range(n if has_large else 0):
        if magnitude(a[i]) > <real>RANGE_REDUCTION_LIMIT:
            y[i] = <real>function(a[i])


cdef void map_sqrt(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(sqrt[real], n, y, a)


register_map("sqrt", 1, 0.2, map_sqrt[float], map_sqrt[double])


cdef inline real rsqrt(real x) noexcept nogil:
    return <real>1 / sqrt(x)


cdef void map_rsqrt(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(rsqrt[real], n, y, a)


register_map("rsqrt", 1, 0.4, map_rsqrt[float], map_rsqrt[double])


cdef void map_cbrt(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(cbrt[real], n, y, a)


register_map("cbrt", 1, 0.8, map_cbrt[float], map_cbrt[double])


cdef void map_hypot(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(hypot[real], n, y, a, b)


register_map("hypot", 2, 0.4, map_hypot[float], map_hypot[double])


cdef void map_pow(Py_ssize_t n, real* output, real* first, real* second, real* c) noexcept nogil:
    cdef real[::1] y = borrow_1d(output, n)
    cdef const real[::1] a = borrow_1d(first, n), b = borrow_1d(second, n)
    cdef real square, exponent = b[0]
    cdef bint is_odd = exponent == 1 or exponent == 3
    cdef int varies = 0, has_special_case = 0
    for i in range(n):
        varies |= b[i] != exponent
    if not varies and (exponent == 1 or exponent == 2 or exponent == 3 or exponent == 4):
        for i in range(n):
            square = a[i] * a[i] if exponent > 2 else <real>1
            y[i] = square * (a[i] if is_odd else a[i] * a[i])
    elif not varies and magnitude(exponent) == <real>0.5:
        for i in range(n):  # unlike sqrt, pow ignores the sign of 0 and of infinity
            y[i] = sqrt(magnitude(a[i]) if a[i] == <real>-libm.INFINITY else a[i] + <real>0)
        for i in range(n if exponent < 0 else 0):
            y[i] = <real>1 / y[i]
    elif HAS_FMA:
        for i in range(n):
            y[i] = pow_magnitude(a[i], b[i])
            has_special_case |= not ((a[i] > 0) & (a[i] + magnitude(b[i]) < <real>libm.INFINITY))
        for i in range(n if has_special_case else 0):
            y[i] = fix_pow_special_cases(a[i], b[i], y[i])
    else:
        for i in range(n):
            y[i] = <real>libm.pow(a[i], b[i])


register_map("pow", 2, 1.5, map_pow[float], map_pow[double])


cdef void map_monomial(
    Py_ssize_t n, real* output, real* base, real* exponent, real* coefficients,
) noexcept nogil:
    """coefficient base^exponent, or 0 where the coefficient is 0."""
    cdef real[::1] y = borrow_1d(output, n)
    cdef const real[::1] coefficient = borrow_1d(coefficients, n)
    cdef real product
    map_pow(n, output, base, exponent, <real*>NULL)
    for i in range(n):
        product = coefficient[i] * y[i]
        y[i] = <real>0 if coefficient[i] == 0 else product


register_map("monomial", 3, 1.6, map_monomial[float], map_monomial[double])


cdef void map_pow_log(
    Py_ssize_t n, real* output, real* base, real* exponent, real* orders,
) noexcept nogil:
    """base^exponent log(base)^order, or the limit 0 where the power is 0. `orders` are equal."""
    cdef real[::1] y = borrow_1d(output, n)
    cdef const real[::1] a = borrow_1d(base, n), order = borrow_1d(orders, n)
    cdef real product
    map_pow(n, output, base, exponent, <real*>NULL)
    for _ in range(<int>order[0]):
        for i in range(n):
            product = y[i] * log(a[i])
            y[i] = <real>0 if y[i] == 0 else product


register_map("pow_log", 3, 2.2, map_pow_log[float], map_pow_log[double])


cdef void map_exp(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_with_fast_path(EXP, n, y, a)


register_map("exp", 1, 0.5, map_exp[float], map_exp[double])


cdef void map_exp2(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_with_fast_path(EXP2, n, y, a)


register_map("exp2", 1, 0.5, map_exp2[float], map_exp2[double])


cdef void map_expm1(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(expm1[real], n, y, a)


register_map("expm1", 1, 0.5, map_expm1[float], map_expm1[double])


cdef void map_log(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_with_fast_path(LOG, n, y, a)


register_map("log", 1, 0.7, map_log[float], map_log[double])


cdef void map_log2(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_with_fast_path(LOG2, n, y, a)


register_map("log2", 1, 0.7, map_log2[float], map_log2[double])


cdef void map_log10(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_with_fast_path(LOG10, n, y, a)


register_map("log10", 1, 0.7, map_log10[float], map_log10[double])


cdef void map_log1p(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(log1p[real], n, y, a)


register_map("log1p", 1, 0.7, map_log1p[float], map_log1p[double])


cdef void map_logaddexp(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(logaddexp[real], n, y, a, b)


register_map("logaddexp", 2, 1, map_logaddexp[float], map_logaddexp[double])


cdef void map_erf(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(erf[real], n, y, a)


register_map("erf", 1, 0.7, map_erf[float], map_erf[double])


cdef inline real sin(real x) noexcept nogil:
    return sin_shifted(x, <real>0)


cdef void map_sin(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(sin[real], n, y, a)
    recompute_large_angles(libm.sin, n, y, a)


register_map("sin", 1, 0.6, map_sin[float], map_sin[double])


cdef inline real cos(real x) noexcept nogil:
    return sin_shifted(x, <real>1)


cdef void map_cos(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(cos[real], n, y, a)
    recompute_large_angles(libm.cos, n, y, a)


register_map("cos", 1, 0.6, map_cos[float], map_cos[double])


cdef void map_tan(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(tan[real], n, y, a)
    recompute_large_angles(libm.tan, n, y, a)


register_map("tan", 1, 0.7, map_tan[float], map_tan[double])


cdef void map_arcsin(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(arcsin[real], n, y, a)


register_map("arcsin", 1, 0.5, map_arcsin[float], map_arcsin[double])


cdef void map_arccos(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(arccos[real], n, y, a)


register_map("arccos", 1, 0.5, map_arccos[float], map_arccos[double])


cdef void map_arctan(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(arctan[real], n, y, a)


register_map("arctan", 1, 0.6, map_arctan[float], map_arctan[double])


cdef inline real arctan_backward(real gy, real x) noexcept nogil:
    return gy / (x * x + <real>1)


cdef unrolled map_arctan_backward(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(arctan_backward[real], n, y, a, b)


register_map("arctan_backward", 2, 0.2, map_arctan_backward[float], map_arctan_backward[double])


cdef void map_arctan2(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(arctan2[real], n, y, a, b)


register_map("arctan2", 2, 0.7, map_arctan2[float], map_arctan2[double])


cdef void map_sinh(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(sinh[real], n, y, a)


register_map("sinh", 1, 0.7, map_sinh[float], map_sinh[double])


cdef void map_cosh(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(cosh[real], n, y, a)


register_map("cosh", 1, 0.7, map_cosh[float], map_cosh[double])


cdef void map_tanh(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(tanh[real], n, y, a)


register_map("tanh", 1, 0.6, map_tanh[float], map_tanh[double])


cdef inline real tanh_backward(real gy, real y) noexcept nogil:
    return gy * ((<real>1 - y) * (<real>1 + y))


cdef unrolled map_tanh_backward(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(tanh_backward[real], n, y, a, b)


register_map("tanh_backward", 2, 0.1, map_tanh_backward[float], map_tanh_backward[double])


cdef void map_arcsinh(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(arcsinh[real], n, y, a)


register_map("arcsinh", 1, 1, map_arcsinh[float], map_arcsinh[double])


cdef void map_arccosh(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(arccosh[real], n, y, a)


register_map("arccosh", 1, 1, map_arccosh[float], map_arccosh[double])


cdef void map_arctanh(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(arctanh[real], n, y, a)


register_map("arctanh", 1, 0.9, map_arctanh[float], map_arctanh[double])


cdef void map_sigmoid(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_with_fast_path(SIGMOID, n, y, a)


register_map("sigmoid", 1, 0.7, map_sigmoid[float], map_sigmoid[double])


cdef inline real sigmoid_backward(real gy, real y) noexcept nogil:
    return gy * (y * (<real>1 - y))


cdef unrolled map_sigmoid_backward(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(sigmoid_backward[real], n, y, a, b)


register_map("sigmoid_backward", 2, 0.1, map_sigmoid_backward[float], map_sigmoid_backward[double])


cdef void map_softplus(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_with_fast_path(SOFTPLUS, n, y, a)


register_map("softplus", 1, 1, map_softplus[float], map_softplus[double])


cdef inline real elu(real x, real alpha) noexcept nogil:
    cdef real negative_part = alpha * expm1(x)
    return x if x > 0 else negative_part


cdef void map_elu(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_binary(elu[real], n, y, a, b)


register_map("elu", 2, 0.6, map_elu[float], map_elu[double])


cdef void map_silu(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_with_fast_path(SILU, n, y, a)


register_map("silu", 1, 0.7, map_silu[float], map_silu[double])


cdef inline real silu_derivative(real x) noexcept nogil:
    return multiply_sigmoid_derivative(x, x)


cdef void map_silu_derivative(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(silu_derivative[real], n, y, a)


register_map("silu_derivative", 1, 0.7, map_silu_derivative[float], map_silu_derivative[double])


cdef void map_gelu(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(gelu[real], n, y, a)


register_map("gelu", 1, 1, map_gelu[float], map_gelu[double])


cdef void map_gelu_derivative(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(gelu_derivative[real], n, y, a)


register_map("gelu_derivative", 1, 1, map_gelu_derivative[float], map_gelu_derivative[double])


cdef void map_gelu_tanh(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_with_fast_path(GELU_TANH, n, y, a)


register_map("gelu_tanh", 1, 0.8, map_gelu_tanh[float], map_gelu_tanh[double])


cdef inline real gelu_tanh_derivative(real x) noexcept nogil:
    return multiply_sigmoid_derivative(gelu_cubic(x, 1), gelu_cubic(x, 3))


cdef void map_gelu_tanh_derivative(Py_ssize_t n, real* y, real* a, real* b, real* c) noexcept nogil:
    map_unary(gelu_tanh_derivative[real], n, y, a)


register_map("gelu_tanh_derivative", 1, 0.8,
             map_gelu_tanh_derivative[float], map_gelu_tanh_derivative[double])
