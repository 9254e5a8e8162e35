# Winograd's F(4x4, 3x3) in float32. A 4x4 tile of y comes from a 6x6 tile of x with 36
# multiplications per channel pair instead of 144: filters are evaluated as polynomials at 6x6
# points, and at each point the sum over channels is a small GEMM. A plane is one point's matrix.
#
# The points are 0, ±INNER_POINT, ±OUTER_POINT and infinity, which round much less than ±1 and ±2.
#
# A row of a plane is a multiple of the vector length. If the channels are not, the last vector
# overlaps the previous one, so images need padding only with fewer channels than a vector.

from fastgrad._kernels.loops.windows_abi cimport OUTPUT_BLOCK, PLANE_PADDING


cdef extern from * nogil:
    """
    #define INNER_POINT 0.625
    #define OUTER_POINT 1.5
    #define float_lane_magnitudes(x) ((vfloat)((__typeof__((x) < (x)))(x) & 0x7fffffff))
    """
    vfloat float_lane_magnitudes(vfloat x)
    const double INNER_POINT
    const double OUTER_POINT

cdef enum:
    FLOAT_LANES = VECTOR_BYTES >> 2
    STAGING_STRIDE = OUTPUT_BLOCK + PLANE_PADDING  # of the buffer in which weights are transposed
    MAX_PLANE_ROWS = 256

cdef struct Planes:
    float* data
    Py_ssize_t stride

cdef float ZERO_PIXEL[MAX_PLANE_ROWS]


cdef inline vfloat scale_lanes(double factor, vfloat x) noexcept nogil:
    return splat_float(factor) * x


cdef inline void evaluate_at_points(vfloat* out, const vfloat* x, int length) noexcept nogil:
    """Evaluate the polynomial with the 3 or 4 coefficients `x` at the six points."""
    cdef vfloat even, odd
    cdef double point
    cdef int i
    out[0], out[5] = x[0], x[length - 1]
    for i in range(2):
        point = OUTER_POINT if i else INNER_POINT
        even = x[0] + scale_lanes(point * point, x[2])
        odd = x[1] + scale_lanes(point * point, x[3]) if length == 4 else x[1]
        out[2 * i + 1] = even + scale_lanes(point, odd)
        out[2 * i + 2] = even - scale_lanes(point, odd)


cdef inline void apply_output_transform(vfloat* out, const vfloat* x, int length) noexcept nogil:
    """The transpose of `evaluate_at_points`."""
    cdef double inner = INNER_POINT, outer = OUTER_POINT
    cdef vfloat inner_even = x[1] + x[2], inner_odd = x[1] - x[2]
    cdef vfloat outer_even = x[3] + x[4], outer_odd = x[3] - x[4]
    out[0] = x[0] + inner_even + outer_even
    out[1] = scale_lanes(inner, inner_odd) + scale_lanes(outer, outer_odd)
    if length == 3:
        out[2] = (x[5] + scale_lanes(inner * inner, inner_even)
                  + scale_lanes(outer * outer, outer_even))
    else:
        out[2] = scale_lanes(inner * inner, inner_even) + scale_lanes(outer * outer, outer_even)
        out[3] = (x[5] + scale_lanes(inner * inner * inner, inner_odd)
                  + scale_lanes(outer * outer * outer, outer_odd))


cdef inline void apply_input_transform(vfloat* out, const vfloat* x) noexcept nogil:
    """Combine six pixels with the coefficients of each point's Lagrange polynomial."""
    cdef double inner_square = INNER_POINT * INNER_POINT, outer_square = OUTER_POINT * OUTER_POINT
    cdef double total = inner_square + outer_square, product = inner_square * outer_square
    cdef double point, other_square, scale
    cdef vfloat even, odd
    cdef int i
    out[0] = x[0] - scale_lanes(total / product, x[2]) + scale_lanes(1 / product, x[4])
    out[5] = x[5] - scale_lanes(total, x[3]) + scale_lanes(product, x[1])
    for i in range(2):
        point, other_square = OUTER_POINT if i else INNER_POINT, inner_square if i else outer_square
        scale = 0.5 / (point * point * (point * point - other_square))
        even = scale_lanes(scale, x[4] - scale_lanes(other_square, x[2]))
        odd = x[3] - scale_lanes(other_square, x[1])
        out[2 * i + 1] = even + scale_lanes(scale * point, odd)
        out[2 * i + 2] = even - scale_lanes(scale * point, odd)


cdef inline void transform_line(vfloat* out, const vfloat* x, int length) noexcept nogil:
    if length == 6:
        apply_input_transform(out, x)
    else:
        evaluate_at_points(out, x, length)


cdef inline Py_ssize_t get_plane_row_stride(Py_ssize_t channels) noexcept nogil:
    return count_blocks(channels, FLOAT_LANES) * FLOAT_LANES


cdef inline Py_ssize_t get_first_channel(Py_ssize_t index, Py_ssize_t channels) noexcept nogil:
    """The first channel of the vector with that index."""
    return min(index * FLOAT_LANES, channels - FLOAT_LANES)


cdef inline bint is_probe_point(int i, int j, int last_inner) noexcept nogil:
    """Whether point (i, j) is in the sample whose magnitude estimates the rounding error.

    An inner point depends on pixels 1 to 4 of its axis, and points 0 and 5 add the other two. A
    corner pixel reaches only the corner result, so it adds no error to other results.
    """
    cdef bint is_row_inner = 1 <= i <= last_inner, is_column_inner = 1 <= j <= last_inner
    return ((is_row_inner and (is_column_inner or j == 0 or j == 5))
            or (is_column_inner and (i == 0 or i == 5)))


cdef inline void transform_to_planes(
    Planes planes, Py_ssize_t row, float** pixels, Py_ssize_t channels, int size, float* maxima,
) noexcept nogil:
    """Transform the `size` x `size` tile at the addresses `pixels` into `row` of every plane.

    The microkernel reads tiles of x as scalars, so they are stored without repeated channels.
    `maxima` is NULL, or a running maximum of magnitudes: one vector for a tile of x, and one value
    per channel for a filter.
    """
    cdef vfloat intermediate[6][6]
    cdef vfloat line[6]
    cdef vfloat points[6]
    cdef vfloat magnitude
    cdef vfloat* maximum
    cdef float* target
    cdef int i, j
    for index in range(count_blocks(channels, FLOAT_LANES)):
        channel = get_first_channel(index, channels)
        for j in range(size):
            for i in range(size):
                line[i] = (<const vfloat*>(pixels[i * size + j] + channel))[0]
            transform_line(points, line, size)
            for i in range(6):
                intermediate[i][j] = points[i]
        target = planes.data + row * get_plane_row_stride(channels) + (
            channel if size == 6 else index * FLOAT_LANES)
        magnitude = splat_float(0)
        for i in range(6):
            transform_line(points, intermediate[i], size)
            for j in range(6):
                (<vfloat*>target)[0] = points[j]
                target += planes.stride
                if is_probe_point(i, j, 1):
                    magnitude = lane_maxima(magnitude, float_lane_magnitudes(points[j]))
        if maxima:
            maximum = <vfloat*>(maxima + (0 if size == 6 else channel))
            maximum[0] = lane_maxima(maximum[0], magnitude)


cdef inline void transform_from_planes(
    float** pixels, Planes planes, Py_ssize_t row, Py_ssize_t channels, int size,
    const float* bias, float* error_scales, vfloat* checksum,
) noexcept nogil:
    """The output transform. `checksum` becomes non-finite if any result is.

    `error_scales` receives, per channel, the magnitude of the terms that the results sum.
    """
    cdef vfloat intermediate[4][6]
    cdef vfloat line[6]
    cdef vfloat results[4]
    cdef vfloat total = checksum[0], addend, magnitude
    cdef const float* source
    cdef int i, j
    for index in range(count_blocks(channels, FLOAT_LANES)):
        channel = get_first_channel(index, channels)
        source = planes.data + row * get_plane_row_stride(channels)
        addend, magnitude = (<const vfloat*>(bias + channel))[0], splat_float(0)
        for i in range(6):
            for j in range(6):
                line[j] = (<const vfloat*>source)[index]
                source += planes.stride
                if is_probe_point(i, j, 2):
                    magnitude = lane_maxima(magnitude, float_lane_magnitudes(line[j]))
            apply_output_transform(results, line, size)
            for j in range(size):
                intermediate[j][i] = results[j]
        for j in range(size):
            apply_output_transform(results, intermediate[j], size)
            for i in range(size):
                (<vfloat*>(pixels[i * size + j] + channel))[0] = results[i] + addend
            total += results[0] + results[size - 1]  # these two depend on every point
        (<vfloat*>(error_scales + channel))[0] = magnitude
    checksum[0] = total
