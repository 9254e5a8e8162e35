# Circular and hyperbolic functions and their inverses, branch-free like scalar_math.pxi.

cdef enum:
    RANGE_REDUCTION_LIMIT = 100000  # `reduce_angle` is accurate for arguments up to this magnitude


cdef inline real reduce_angle(real x, real n) noexcept nogil:
    """x - n pi / 2, with pi / 2 in parts whose products with n are exact (Cody-Waite)."""
    if real is float:
        if HAS_FMA:
            x = fused_multiply_add(n, <real>-1.5707963705062866, x)
            x = fused_multiply_add(n, <real>4.371138828673793e-08, x)
            return fused_multiply_add(n, <real>1.7151245100058819e-15, x)
    cdef double residual = <double>x - <double>n * 1.5707963267341256
    residual -= <double>n * 6.077100506303966e-11
    residual -= <double>n * 2.0222662487111665e-21
    return <real>(residual - <double>n * 8.4784276603689e-32)


cdef inline real sin_shifted(real x, real quadrant_offset) noexcept nogil:
    """sin(x + quadrant_offset * pi / 2), where quadrant_offset is 0 or 1."""
    cdef real odd, even, n = round_small(x * <real>libm.M_2_PI)
    cdef real r = reduce_angle(x, n)
    cdef real z = r * r
    if real is float:
        odd = horner(<real>-0.00019580484, z, 0.0083327135, -0.16666664)
        even = horner(<real>2.4540519e-05, z, -0.0013888269, 0.041666664)
        even = horner(even, z, -0.5, 1)
    else:
        odd = <real>1.591400126023523e-10 * z + <real>-2.5051073704904664e-08
        odd = horner(odd, z, 2.7557315819466307e-06, -0.0001984126983620472)
        odd = horner(odd, z, 0.008333333333330577, -0.16666666666666663)
        even = <real>-1.1380049927194198e-11 * z + <real>2.0876109896215715e-09
        even = horner(even, z, -2.755731709463393e-07, 2.4801587298419205e-05)
        even = horner(even, z, -0.0013888888888887166, 0.041666666666666664)
        even = horner(even, z, -0.5, 1)
    odd = r + r * z * odd
    n += quadrant_offset
    n -= round_small(n * <real>0.25 - <real>0.125) * <real>4  # the quadrant, from -1 to 2
    cdef real y = even if magnitude(n) == 1 else odd
    y = -y if magnitude(n - <real>0.5) > 1 else y
    return x if (quadrant_offset == 0) & (x == 0) else y


cdef inline real tan(real x) noexcept nogil:
    cdef real p, n = round_small(x * <real>libm.M_2_PI)
    cdef real r = reduce_angle(x, n)
    cdef real z = r * r
    if real is float:
        p = horner(<real>0.003933127, z, 0.0010320576, 0.010059107)
        p = horner(p, z, 0.021593183, 0.053998053)
        p = horner(p, z, 0.13333215, 0.33333334)
    else:
        p = horner(<real>8.914701461084613e-06, z, -2.0125820209945177e-05, 3.990335588330546e-05)
        p = horner(p, z, -1.4738613566771384e-05, 5.826159631131234e-05)
        p = horner(p, z, 8.867006895694746e-05, 0.00024167918670124053)
        p = horner(p, z, 0.0005894660554884478, 0.0014559211553220478)
        p = horner(p, z, 0.0035921188857754027, 0.008863236157317341)
        p = horner(p, z, 0.021869488510333348, 0.05396825396880895)
        p = horner(p, z, 0.13333333333332864, 0.3333333333333333)
    cdef real y = r + r * z * p
    cdef real cotangent = <real>-1 / y
    y = x if x == 0 else y
    return y if round_small(n * <real>0.5) * <real>2 == n else cotangent


cdef inline real arcsin_reduced(real abs_x) noexcept nogil:
    """arcsin(abs_x) for abs_x <= 1/2, and arccos(abs_x) / 2 otherwise."""
    cdef bint is_large = abs_x > <real>0.5
    cdef real p, z = (<real>1 - abs_x) * <real>0.5 if is_large else abs_x * abs_x
    cdef real r = sqrt(z)
    r = r if is_large else abs_x
    if real is float:
        p = horner(<real>0.038085025, z, 0.026554542, 0.04500138)
        p = horner(p, z, 0.07498855, 0.16666673)
    else:
        p = horner(<real>0.028757851367421566, z, -0.014851887071247204, 0.01740087944269402)
        p = horner(p, z, 0.005457506718640358, 0.01032281435018578)
        p = horner(p, z, 0.011479177415184906, 0.013971212973552933)
        p = horner(p, z, 0.017352392720869973, 0.02237217294214989)
        p = horner(p, z, 0.030381944138531247, 0.04464285714635543)
        p = horner(p, z, 0.07499999999998433, 0.16666666666666669)
    return r + r * z * p


cdef inline real arcsin(real x) noexcept nogil:
    cdef real y = arcsin_reduced(magnitude(x))
    return copysign(<real>libm.M_PI_2 - (y + y) if magnitude(x) > <real>0.5 else y, x)


cdef inline real arccos(real x) noexcept nogil:
    cdef real y = copysign(arcsin_reduced(magnitude(x)), x)
    cdef real large_form = y + y + (<real>libm.M_PI if x < 0 else <real>0)
    return large_form if magnitude(x) > <real>0.5 else <real>libm.M_PI_2 - y


cdef inline real arctan_reduced(real r, bint is_steep) noexcept nogil:
    """arctan(r) for 0 <= r <= 1, or arctan(1 / r) if `is_steep`."""
    cdef real p, z = r * r
    if real is float:
        p = horner(<real>-0.0023869972, z, 0.013507771, -0.03587154)
        p = horner(p, z, 0.06250169, -0.0865688)
        p = horner(p, z, 0.110337645, -0.14278568)
        p = horner(p, z, 0.1999974, -0.3333333)
    else:
        p = horner(<real>-1.1832505417555692e-05, z, 0.0001368724853148122, -0.0007518472526973822)
        p = horner(p, z, 0.002622977891906089, -0.006575683344151699)
        p = horner(p, z, 0.012756172907694298, -0.020238706986393514)
        p = horner(p, z, 0.027567942297344678, -0.033750132001619734)
        p = horner(p, z, 0.03872640214042632, -0.04308119655330471)
        p = horner(p, z, 0.04752086773576656, -0.05261265735709454)
        p = horner(p, z, 0.05882074956371294, -0.06666636435777692)
        p = horner(p, z, 0.07692305354678655, -0.09090908969557403)
        p = horner(p, z, 0.11111111107234799, -0.14285714285648404)
        p = horner(p, z, 0.19999999999999554, -0.3333333333333333)
    cdef real y = r + r * z * p
    return <real>libm.M_PI_2 - y if is_steep else y


cdef inline real arctan(real x) noexcept nogil:
    cdef real abs_x = magnitude(x), inverse = <real>1 / magnitude(x)
    return copysign(arctan_reduced(inverse if abs_x > <real>1 else abs_x, abs_x > <real>1), x)


cdef inline real arctan2(real y_coordinate, real x_coordinate) noexcept nogil:
    cdef real abs_y = magnitude(y_coordinate), abs_x = magnitude(x_coordinate)
    cdef bint is_steep = abs_y > abs_x
    cdef real r = (abs_x if is_steep else abs_y) / (abs_y if is_steep else abs_x)
    r = <real>1 if abs_y == abs_x else r  # two infinities
    cdef real y = arctan_reduced(<real>0 if abs_y + abs_x == 0 else r, is_steep)
    return copysign(<real>libm.M_PI - y if copysign(<real>1, x_coordinate) < 0 else y, y_coordinate)


cdef inline real sinh(real x) noexcept nogil:
    cdef real q = quarter_expm1(magnitude(x))
    cdef real y = copysign(q * <real>2 + q / (q + <real>0.25) * <real>0.5, x)
    return x if magnitude(x) < <real>1e-20 else y


cdef inline real cosh(real x) noexcept nogil:
    cdef real half = multiply_exp(<real>0.5, magnitude(x))
    return half + <real>0.25 / half


cdef inline real arcsinh(real x) noexcept nogil:
    cdef real abs_x = magnitude(x)
    cdef bint is_large = abs_x > <real>1e18  # the square may overflow, and the result is log(2 |x|)
    cdef real small_form = abs_x + abs_x * abs_x / (sqrt(abs_x * abs_x + <real>1) + <real>1)
    cdef real y = log1p_finite(abs_x if is_large else small_form, <real>1 if is_large else <real>0)
    return copysign(y, x) if abs_x < <real>libm.INFINITY else x


cdef inline real arccosh(real x) noexcept nogil:
    cdef real excess = x - <real>1
    cdef bint is_large = x > <real>1e18
    cdef real small_form = excess + sqrt(excess * excess + (excess + excess))
    cdef real y = log1p_finite(x if is_large else small_form, <real>1 if is_large else <real>0)
    y = y if x < <real>libm.INFINITY else x
    return <real>libm.NAN if excess < 0 else y


cdef inline real arctanh(real x) noexcept nogil:
    cdef real abs_x = magnitude(x)
    cdef real y = log1p_finite((abs_x + abs_x) / (<real>1 - abs_x), <real>0) * <real>0.5
    y = y if abs_x < <real>1 else <real>libm.NAN
    return copysign(<real>libm.INFINITY if abs_x == <real>1 else y, x)
