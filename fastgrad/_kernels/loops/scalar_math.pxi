# Scalar functions without branches or libm calls, so that a plain loop over them vectorises.
# The polynomials are Chebyshev fits over the reduced ranges.

from libc cimport math as libm
from libc.float cimport DBL_MIN, FLT_MIN


cdef extern from "math.h" nogil:
    float fabsf(float x)
    float sqrtf(float x)
    float copysignf(float x, float sign)
    float floorf(float x)
    float rintf(float x)
    float fmaf(float a, float b, float c)


cdef extern from *:
    """
    #if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
    #define HAS_FMA 1
    #else
    #define HAS_FMA 0
    #endif
    """
    bint HAS_FMA


cdef union FloatBits:
    float value
    uint32_t bits


cdef union DoubleBits:
    double value
    uint64_t bits


cdef inline real magnitude(real x) noexcept nogil:
    if real is float:
        return fabsf(x)
    else:
        return libm.fabs(x)


cdef inline real sqrt(real x) noexcept nogil:
    if real is float:
        return sqrtf(x)
    else:
        return libm.sqrt(x)


cdef inline real copysign(real x, real sign) noexcept nogil:
    if real is float:
        return copysignf(x, sign)
    else:
        return libm.copysign(x, sign)


cdef inline real floor(real x) noexcept nogil:
    if real is float:
        return floorf(x)
    else:
        return libm.floor(x)


cdef inline real rint(real x) noexcept nogil:
    if real is float:
        return rintf(x)
    else:
        return libm.rint(x)


cdef inline real fused_multiply_add(real a, real b, real c) noexcept nogil:
    """a b + c with one rounding. It is slow unless HAS_FMA."""
    if real is float:
        return fmaf(a, b, c)
    else:
        return libm.fma(a, b, c)


cdef inline real select_by_type(real template, double for_float, double for_double) noexcept nogil:
    if real is float:
        return <float>for_float
    else:
        return for_double


cdef inline real clamp(real x, real low, real high) noexcept nogil:
    x = low if x < low else x  # in this form NaN passes through
    return high if x > high else x


cdef inline real horner(real p, real x, double a, double b) noexcept nogil:
    return (p * x + <real>a) * x + <real>b


cdef inline real estrin(real p, real x, double a, double b) noexcept nogil:
    """`horner` with half the dependency chain on p, which hides the latency of the multiply-add."""
    return p * (x * x) + (<real>a * x + <real>b)


cdef inline real round_small(real x) noexcept nogil:
    """Round |x| < 2^22 (2^51 for a double) to an integer by adding a magic constant."""
    cdef real shift = select_by_type(x, 12582912.0, 6755399441055744.0)
    return (x + shift) - shift


cdef inline real exponent_shift(real template) noexcept nogil:
    """Adding it rounds a small number and leaves that, plus the exponent bias, in the low bits."""
    return select_by_type(template, 12582912.0 + 127, 6755399441055744.0 + 1023)


cdef inline real shift_into_exponent(real shifted) noexcept nogil:
    cdef FloatBits float_bits
    cdef DoubleBits double_bits
    if real is float:
        float_bits.value = shifted
        float_bits.bits <<= 23
        return float_bits.value
    else:
        double_bits.value = shifted
        double_bits.bits <<= 52
        return double_bits.value


cdef inline real exp2_integer(real n) noexcept nogil:
    """2^n for an integer n in the normal range."""
    return shift_into_exponent(n + exponent_shift(n))


cdef inline real ln2_high(real template) noexcept nogil:
    """The leading bits of ln 2: few enough that a product with an exponent is exact."""
    return select_by_type(template, 0.693115234375, 0.6931471803691238)


cdef inline real ln2_low(real template) noexcept nogil:
    return select_by_type(template, 3.1946184945309415e-05, 1.9082149292705877e-10)


cdef inline real add_ln2_multiple(real x, real n) noexcept nogil:
    return (x + n * ln2_high(x)) + n * ln2_low(x)


cdef inline real expm1_near_zero(real r) noexcept nogil:
    """exp(r) - 1 for |r| <= ln 2 / 2."""
    cdef real p
    if real is float:
        p = horner(<real>0.0013926926614021907, r, 0.008363773874405574, 0.04166655011030512)
        p = estrin(p, r, 0.16666573381900845, 0.5)
    else:
        p = horner(<real>2.0915442297780116e-09, r, 2.5106274733573296e-08, 2.75572718102198e-07)
        p = estrin(p, r, 2.755725283351691e-06, 2.4801587327007187e-05)
        p = estrin(p, r, 0.00019841269876864356, 0.0013888888888883327)
        p = estrin(p, r, 0.008333333333325544, 0.04166666666666667)
        p = estrin(p, r, 0.1666666666666667, 0.5)
    return r + r * r * p


cdef inline real expm1_reduced(real x, real n) noexcept nogil:
    """exp(x) / 2^n - 1, where n is the integer nearest to x / ln 2."""
    return expm1_near_zero(add_ln2_multiple(x, -n))


cdef inline real ldexp(real x, real n) noexcept nogil:
    """x 2^n for an integer n. In two factors, because 2^n may lie outside the normal range."""
    cdef real half = round_small(n * <real>0.5)
    return x * exp2_integer(half) * exp2_integer(n - half)


cdef inline real ldexp_negative(real x, real n) noexcept nogil:
    """`ldexp` for n <= 0 and a moderate x, where one of the factors can be a constant."""
    cdef real scale = shift_into_exponent(n + (exponent_shift(n) + select_by_type(n, 100, 600)))
    return x * scale * select_by_type(n, 7.888609052210118e-31, 2.409919865102884e-181)


cdef inline real multiply_exp(real factor, real x) noexcept nogil:
    """factor exp(x) for a moderate factor, even where exp(x) alone is out of range."""
    x = clamp(x, select_by_type(x, -150, -1000), select_by_type(x, 150, 1000))
    cdef real n = round_small(x * <real>libm.M_LOG2E)
    return ldexp(expm1_reduced(x, n) * factor + factor, n)


cdef inline real exp(real x) noexcept nogil:
    return multiply_exp(<real>1, x)


cdef inline real exp2(real x) noexcept nogil:
    x = clamp(x, select_by_type(x, -200, -1100), select_by_type(x, 200, 1100))
    cdef real n = round_small(x)
    return ldexp(expm1_near_zero((x - n) * <real>libm.M_LN2) + <real>1, n)


cdef inline real quarter_expm1(real x) noexcept nogil:
    """(exp(x) - 1) / 4, which stays finite where sinh does. Subnormal results lose two bits."""
    x = clamp(x, <real>-40, select_by_type(x, 89.5, 710.6))
    cdef real n = round_small(x * <real>libm.M_LOG2E)
    cdef real scale = exp2_integer(n - <real>2)
    return expm1_reduced(x, n) * scale + (scale - <real>0.25)


cdef inline real expm1(real x) noexcept nogil:
    cdef real y = quarter_expm1(x) * <real>4
    return x if magnitude(x) < <real>1e-20 else y


cdef inline real exp_limit(real template) noexcept nogil:
    return select_by_type(template, 87, 708)


cdef inline real split_exp(real x, real* scale) noexcept nogil:
    """r in exp(x) = scale (1 + r), for |x| <= `exp_limit`. The scale is a power of two."""
    cdef real shifted = x * <real>libm.M_LOG2E + exponent_shift(x)
    scale[0] = shift_into_exponent(shifted)
    return expm1_reduced(x, shifted - exponent_shift(x))


cdef inline real exp_moderate(real x) noexcept nogil:
    """exp(x) for |x| <= `exp_limit`, in half the instructions of `exp`."""
    cdef real scale = 0
    cdef real residual = split_exp(x, &scale)
    return residual * scale + scale


cdef inline real exp2_moderate(real x) noexcept nogil:
    cdef real shifted = x + exponent_shift(x)
    cdef real scale = shift_into_exponent(shifted), fraction = x - (shifted - exponent_shift(x))
    return expm1_near_zero(fraction * <real>libm.M_LN2) * scale + scale


cdef inline real exp_negative(real x) noexcept nogil:
    """exp(x) for x <= 0. Subnormal results, which slow later arithmetic, are flushed to 0."""
    cdef real y = exp_moderate(x)
    return <real>0 if x < -exp_limit(x) else y


cdef inline real exp_of_logit(real x) noexcept nogil:
    """`exp_negative` in fewer instructions, for an x that is already a rounded difference.

    In float32 it is within 2 ulp near 0, and elsewhere its error is far below x's rounding error.
    """
    if sizeof(real) == 8 or not HAS_FMA:
        return exp_negative(x)
    cdef real shifted = x * <real>libm.M_LOG2E + exponent_shift(x)
    cdef real scale = shift_into_exponent(shifted)
    cdef real r = fused_multiply_add(shifted - exponent_shift(x), <real>-libm.M_LN2, x)
    cdef real p = horner(<real>0.008290309458971024, r, 0.041897963732481, 0.1666763573884964)
    p = horner(p, r, 0.4999915063381195, 0.9999997019767761) * r + <real>1
    return <real>0 if x < -exp_limit(x) else p * scale


cdef inline real tanh(real x) noexcept nogil:
    cdef real scale = 0, doubled = magnitude(x) * <real>2
    cdef real residual = split_exp(<real>40 if doubled > <real>40 else doubled, &scale)
    cdef real numerator = residual * scale + (scale - <real>1)
    return copysign(numerator / (numerator + <real>2), x)


cdef inline real sigmoid(real x) noexcept nogil:
    cdef real small = exp(-magnitude(x))
    return (small if x < 0 else <real>1) / (small + <real>1)


cdef inline real sigmoid_moderate(real x) noexcept nogil:
    return <real>1 / (exp_moderate(-x) + <real>1)


cdef inline real split_normal(real x, real* exponent) noexcept nogil:
    """f in x = 2^exponent (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)). x is normal."""
    cdef FloatBits float_bits, float_exponent
    cdef DoubleBits double_bits, double_exponent
    if real is float:
        float_bits.value = x
        float_bits.bits += 0x3f800000U - 0x3f3504f3U
        float_exponent.bits = (float_bits.bits >> 23) | 0x4b000000U
        exponent[0] = float_exponent.value - <float>(8388608.0 + 127)
        float_bits.bits = (float_bits.bits & 0x007fffffU) + 0x3f3504f3U
        return float_bits.value - <float>1
    else:
        double_bits.value = x
        double_bits.bits += 0x3ff0000000000000ULL - 0x3fe6a09e667f3bcdULL
        double_exponent.bits = (double_bits.bits >> 52) | 0x4330000000000000ULL
        exponent[0] = double_exponent.value - (4503599627370496.0 + 1023)
        double_bits.bits = (double_bits.bits & 0x000fffffffffffffULL) + 0x3fe6a09e667f3bcdULL
        return double_bits.value - 1


cdef inline real split_positive(real x, real* exponent) noexcept nogil:
    """`split_normal`, for subnormals too."""
    cdef bint is_subnormal = x < select_by_type(x, FLT_MIN, DBL_MIN)
    cdef real scale = <real>18014398509481984.0 if is_subnormal else <real>1
    cdef real f = split_normal(x * scale, exponent)
    exponent[0] -= <real>54 if is_subnormal else <real>0
    return f


cdef inline real log1p_near_zero(real f) noexcept nogil:
    # log(1 + f) = 2 atanh(s) = f - s (f - z P(z))
    cdef real p, s = f / (f + <real>2)
    cdef real z = s * s
    if real is float:
        p = horner(<real>0.2958215894676855, z, 0.3998873183116415, 0.6666668515877068)
    else:
        p = horner(<real>0.14619343453512615, z, 0.15331487235865734, 0.18182896183483085)
        p = horner(p, z, 0.2222221103781659, 0.28571428626570206)
        p = horner(p, z, 0.3999999999989819, 0.666666666666667)
    return f - s * (f - z * p)


cdef inline real fix_log_special_cases(real x, real y) noexcept nogil:
    """y, a logarithm of x, where x is positive and finite, and the special values elsewhere."""
    y = y if x < <real>libm.INFINITY else x
    y = <real>libm.NAN if x < 0 else y
    return <real>-libm.INFINITY if x == 0 else y


cdef inline real logarithm(real x, int base, bint is_normal) noexcept nogil:
    """To base 2, 10 or (0) e. `is_normal` requires a positive, finite, normal x."""
    cdef real n = 0
    cdef real y = log1p_near_zero(split_normal(x, &n) if is_normal else split_positive(x, &n))
    if base == 2:
        y = y * <real>libm.M_LOG2E + n
    elif base == 10:  # log10(2) in two parts, so that powers of ten give integers
        y = (y * <real>libm.M_LOG10E + n * <real>4.605038981195214e-06) + n * <real>0.301025390625
    else:
        y = add_ln2_multiple(y, n)
    return y if is_normal else fix_log_special_cases(x, y)


cdef inline real log(real x) noexcept nogil:
    return logarithm(x, 0, False)


cdef inline real log1p_finite(real x, real n) noexcept nogil:
    """log((1 + x) 2^n) for a finite x > -1."""
    cdef real exponent = 0, total = x + <real>1
    cdef real f = split_normal(total, &exponent)
    # Compensate for the rounding error of x + 1.
    f += (x - (total - <real>1)) * exp2_integer(<real>-64 if exponent > <real>64 else -exponent)
    return add_ln2_multiple(log1p_near_zero(f), exponent + n)


cdef inline real log1p(real x) noexcept nogil:
    return copysign(fix_log_special_cases(x + <real>1, log1p_finite(x, <real>0)), x)
