# Powers, remainders, the error function and activations, branch-free like scalar_math.pxi.


cdef inline real cbrt(real x) noexcept nogil:
    cdef real exponent = 0
    cdef real m = split_positive(magnitude(x), &exponent) + <real>1
    cdef real cube, y, third = round_small(exponent * <real>(1.0 / 3))
    m *= exp2_integer(exponent - third * <real>3)
    y = horner(<real>-0.0043255645, m, 0.049594127, -0.23530722)
    y = horner(horner(y, m, 0.6039342, -0.94211894), m, 1.1234552, 0.40484613)
    for _ in range(sizeof(real) >> 2):  # each Halley iteration triples the digits
        cube = y * y * y
        y -= y * (cube - m) / (cube + cube + m)
    y = copysign(y * exp2_integer(third), x)
    return y if (x != 0) & (magnitude(x) < <real>libm.INFINITY) else x


cdef inline real hypot(real a, real b) noexcept nogil:
    a, b = magnitude(a), magnitude(b)
    # Scale by a power of two where the squares would leave the normal range.
    cdef bint is_large = a + b > select_by_type(a, 1e18, 1e150)
    cdef real n = select_by_type(a, -80, -600) if is_large else <real>0
    n = select_by_type(a, 100, 600) if a + b < select_by_type(a, 1e-14, 1e-140) else n
    cdef real scaled_a = a * exp2_integer(n), scaled_b = b * exp2_integer(n)
    cdef real y = sqrt(scaled_a * scaled_a + scaled_b * scaled_b) * exp2_integer(-n)
    return <real>libm.INFINITY if (a == <real>libm.INFINITY) | (b == <real>libm.INFINITY) else y


cdef inline real fast_two_sum(real large, real small, real* error) noexcept nogil:
    """large + small; its rounding error is added to `error`. `large` is 0 or dominates."""
    cdef real total = large + small
    error[0] += small - (total - large)
    return total


cdef inline real log_extended(real x, real* low) noexcept nogil:
    """log(x) - low, for a finite x > 0. The sum has a dozen more bits than a `real`."""
    cdef real p, n = 0
    cdef real f = split_positive(x, &n)
    # log(1 + f) = 2 s + 2/3 s^3 + s^5 P(s^2), where s = f / (2 + f)
    cdef real inverse = <real>1 / (f + <real>2)
    cdef real s = f * inverse
    cdef real s_low = fused_multiply_add(-s, f, f - (s + s)) * inverse
    cdef real z = s * s
    cdef real cube = z * s
    cdef real cube_low = fused_multiply_add(z, s, -cube) + fused_multiply_add(s, s, -z) * s
    cdef real term = cube * <real>(2.0 / 3)
    if real is float:
        p = horner(<real>0.23048522, z, 0.2856223, 0.40000015)
    else:
        p = horner(<real>0.1291402271694836, z, 0.13285924657242199, 0.15385575782820043)
        p = horner(p, z, 0.18181808234003144, 0.22222222271185313)
        p = horner(p, z, 0.28571428571338325, 0.40000000000000024)
    cdef real error = fused_multiply_add(cube, <real>(2.0 / 3), -term)
    # This constant is the rounding error of 2/3.
    error += cube * select_by_type(x, -1.9868214925130207e-08, 3.700743415417188e-17)
    error += cube_low * <real>(2.0 / 3) + (s_low + s_low) * (z * z + z + <real>1)
    error += n * ln2_low(x) + cube * z * p
    cdef real y = fast_two_sum(s + s, term, &error)
    y = fast_two_sum(n * ln2_high(x), y, &error)
    return fast_two_sum(y, error, low)


cdef inline real pow_magnitude(real a, real b) noexcept nogil:
    """|a|^b for finite numbers, with a != 0. It needs HAS_FMA."""
    cdef real low = 0, limit = select_by_type(a, 150, 1000)
    cdef real high = log_extended(magnitude(a), &low)
    cdef real t = b * high
    low = fused_multiply_add(b, high, -t) + b * low
    low = low if magnitude(t) < limit else <real>0
    t = copysign(limit, t) if magnitude(t) > limit else t
    cdef real n = round_small(t * <real>libm.M_LOG2E)
    cdef real r = (t - n * ln2_high(t)) + (low - n * ln2_low(t))
    return ldexp(expm1_near_zero(r) + <real>1, n)


cdef inline real fix_pow_special_cases(real a, real b, real y) noexcept nogil:
    """a^b with all of C's special cases, given y from `pow_magnitude`."""
    cdef real abs_x = magnitude(a), infinity = <real>libm.INFINITY
    cdef real limit = infinity if (abs_x > 1) == (b > 0) else <real>0
    y = limit if (abs_x == 0) | (abs_x == infinity) else y
    y = <real>1 if (abs_x == 1) & (magnitude(b) == infinity) else y
    y = a + b if (a != a) | (b != b) else y
    y = <real>1 if (b == 0) | (a == 1) else y
    cdef real signed_y = y if rint(b * <real>0.5) * <real>2 == b else copysign(y, a)
    y = <real>libm.NAN if (a < 0) & (abs_x < infinity) else y
    return signed_y if rint(b) == b else y


cdef inline bint has_exact_quotient(real a, real b) noexcept nogil:
    """Whether `floor_quotient` is exact: b is finite, and a / b keeps bits for its fraction."""
    cdef real limit = magnitude(b) * select_by_type(a, 4e6, 2e15)
    return HAS_FMA & (magnitude(a) < limit) & (magnitude(b) < <real>libm.INFINITY)


cdef inline real floor_quotient(real a, real b) noexcept nogil:
    cdef real q = floor(a / b)
    # The division may have rounded up to an integer.
    return q - <real>1 if fused_multiply_add(-q, b, a) * copysign(<real>1, b) < 0 else q


cdef real divmod_general(real a, real b, bint remainder) noexcept nogil:
    """a % b or a // b as NumPy defines them, for any a and b."""
    cdef real residual = <real>libm.fmod(a, b)
    cdef real q = (a - residual) / b
    if b != 0 and residual != 0 and (b < 0) != (residual < 0):
        residual, q = residual + b, q - <real>1
    if remainder:
        return copysign(residual, b)
    if b == 0 or q == 0:
        return a / b if b == 0 else copysign(q, a / b)
    return floor(q) + <real>(q - floor(q) > <real>0.5)


cdef inline real multiply_gaussian(real factor, real x) noexcept nogil:
    """factor exp(-x^2 / 2) for |x| <= `clamp_gaussian_argument`."""
    # The square's rounding error would be magnified by the square itself, so it is tracked.
    cdef real scale = select_by_type(x, 128, 65536)
    cdef real low, high = round_small(x * scale) * (<real>1 / scale)
    cdef real t = x * x if HAS_FMA else high * high
    low = fused_multiply_add(x, x, -t) if HAS_FMA else (x - high) * (x + high)
    cdef real n = round_small(x * x * <real>(-0.5 * libm.M_LOG2E))
    cdef real r = add_ln2_multiple(t * <real>-0.5, -n) - low * <real>0.5
    return ldexp_negative(expm1_near_zero(r) * factor + factor, n)


cdef inline real clamp_gaussian_argument(real x) noexcept nogil:
    """|x|, clamped to a value at which the normal density underflows to 0."""
    cdef real limit = select_by_type(x, 15, 39)
    return limit if magnitude(x) > limit else magnitude(x)


cdef inline real scaled_normal_tail(real u) noexcept nogil:
    """(x + 4) exp(x^2 / 2) P(X > x) for a standard normal X, at u = x / (x + 4)."""
    cdef real p, v = u - <real>0.5
    if real is float:
        p = horner(<real>-0.025117751, v, -0.091553226, 0.044226475)
        p = estrin(p, v, 0.2046269, -0.22422276)
        p = estrin(p, v, -0.24099365, 0.96643883)
        p = estrin(p, v, -1.4921838, 1.5485476)
        p = horner(p, v, -1.2157933, 0.75528514)
    else:
        p = horner(<real>-0.004048940085376609, v, 0.0001524534184043178, 0.014600397383010048)
        p = estrin(p, v, 0.007643381548731051, -0.020022773818302007)
        p = estrin(p, v, -0.020219586853956584, 0.0172806953870345)
        p = estrin(p, v, 0.03341696538422533, -0.01024216439272027)
        p = estrin(p, v, -0.04848756925860443, 0.002928662920894914)
        p = estrin(p, v, 0.07197528301109447, -0.00195365532842123)
        p = estrin(p, v, -0.11832054697952062, 0.034136129028876576)
        p = estrin(p, v, 0.20874476056196603, -0.22270031118352213)
        p = estrin(p, v, -0.2412860468989779, 0.9663451982511915)
        p = estrin(p, v, -1.4921748636775534, 1.5485496029688754)
        p = horner(p, v, -1.2157932839437835, 0.7552851304157515)
    return p


cdef inline real erfc_above_one(real x) noexcept nogil:
    """1 - erf(x) for x >= 1, to the absolute accuracy that erf needs."""
    cdef real p, t, abs_x = select_by_type(x, 4, 6) if x > select_by_type(x, 4, 6) else x
    if real is float:  # its eighth root is nearly linear
        t = abs_x - <real>1
        p = horner(<real>0.00014983784, t, -0.0015705922, 0.0028248888)
        p = horner(horner(p, t, 0.018629603, -0.040441427), t, -0.26178005, 0.7935802)
        p *= p
        return (p * p) * (p * p)
    else:
        t = <real>1 / (abs_x + <real>(2 * libm.M_SQRT2))
        p = scaled_normal_tail(abs_x * t) * t
        return p * exp_negative(-abs_x * abs_x) * <real>libm.M_SQRT2


cdef inline real erf(real x) noexcept nogil:
    cdef real p, z = x * x
    if real is float:
        p = horner(<real>7.875875e-05, z, -0.00080168643, 0.0051890872)
        p = horner(p, z, -0.026854211, 0.11283594)
        p = horner(p, z, -0.37612626, 0.12837917)
    else:
        p = <real>-7.795898827002142e-10 * z + <real>1.3720064546777686e-08
        p = horner(p, z, -1.6208483801871705e-07, 1.6447424703317362e-06)
        p = horner(p, z, -1.492473690741966e-05, 0.00012055294904839707)
        p = horner(p, z, -0.0008548325975389692, 0.0052239776071164225)
        p = horner(p, z, -0.02686617064323777, 0.11283791670945006)
        p = horner(p, z, -0.37612638903183543, 0.12837916709551256)
    cdef real large_form = copysign(<real>1 - erfc_above_one(magnitude(x)), x)
    return x + x * p if z < <real>1 else large_form


cdef inline real gelu(real x) noexcept nogil:
    cdef real abs_x = clamp_gaussian_argument(x)
    cdef real u = abs_x / (abs_x + <real>4)
    # The division's rounding error, times an estimate of d(u scaled_normal_tail(u)) / du.
    cdef real error = (abs_x - u * <real>4 - u * abs_x) * (<real>1 - u) * (<real>1 - u)
    cdef real tail = multiply_gaussian(
        u * scaled_normal_tail(u) + error * (<real>0.5 - u) * (<real>1 - u), abs_x)
    return copysign(tail if x < 0 else x - tail, x)


cdef inline real gelu_derivative(real x) noexcept nogil:
    cdef real abs_x = clamp_gaussian_argument(x)
    cdef real inverse = <real>1 / (abs_x + <real>4)
    cdef real left = (scaled_normal_tail(abs_x * inverse) * inverse
                      - abs_x * <real>0.3989422804014327)
    left *= exp_negative(abs_x * abs_x * <real>-0.5)
    return left if x < 0 else <real>1 - left


cdef inline real multiply_sigmoid(real x, real t) noexcept nogil:
    """x sigmoid(t), for a t of x's sign that is at least as large."""
    cdef real lowest = select_by_type(x, -150, -1000), exponent = -magnitude(t)
    exponent = lowest if exponent < lowest else exponent
    cdef real n = round_small(exponent * <real>libm.M_LOG2E)
    cdef real residual = expm1_reduced(exponent, n)
    cdef real factor = lowest if x < lowest else x
    # The product is scaled last, so that it keeps its precision where the sigmoid is subnormal.
    cdef real numerator = ldexp_negative(residual * factor + factor, n) if x < 0 else x
    return numerator / (ldexp_negative(residual + <real>1, n) + <real>1)


cdef inline real multiply_sigmoid_derivative(real t, real x_dt) noexcept nogil:
    """The derivative of x sigmoid(t), given x dt/dx."""
    cdef real small = exp_negative(-magnitude(t))
    cdef real large = <real>1 / (small + <real>1)
    cdef real slope_term = <real>0 if small == 0 else x_dt * small * large
    return ((small if t < 0 else <real>1) + slope_term) * large


cdef inline real gelu_cubic(real x, double weight) noexcept nogil:
    """Twice the argument of tanh in approximate GELU; for weight = 3, x times its derivative."""
    return x * (x * x * <real>(weight * 0.07135481627260025) + <real>1.5957691216057308)


cdef inline real log1p_of_fraction(real small) noexcept nogil:
    """log(1 + small) for a number from 0 to 1."""
    cdef bint is_large = small > <real>(libm.M_SQRT2 - 1)
    cdef real y = log1p_near_zero((small - <real>1) * <real>0.5 if is_large else small)
    return y + <real>libm.M_LN2 if is_large else y


cdef inline real logaddexp(real a, real b) noexcept nogil:
    cdef real high = a if a > b else b, low = b if a > b else a
    cdef real difference = low - high
    # The exponential would magnify the difference's rounding error.
    cdef real part = difference - low
    cdef real error = (low - (difference - part)) - (high + part)
    error = error if magnitude(error) < <real>1e-4 else <real>0
    cdef real y = high + log1p_of_fraction(multiply_exp(error + <real>1, difference))
    return a if (a == b) & (magnitude(a) == <real>libm.INFINITY) else y
