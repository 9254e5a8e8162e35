"""Variance, norm, log-sum-exp and the gradient of an extremum, as programs with a reduction.

A backward kernel returns None if the loops do not support its operands. `removed_axes` are the
axes of x that the result lacks.
"""

cimport numpy as cnp
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport fabs, isfinite, sqrt
from numpy cimport ndarray

from fastgrad._kernels.drivers.elementwise cimport Loop, Program
from fastgrad._kernels.drivers.reduce cimport reduce, reduce_program
from fastgrad._kernels.loops.abi cimport real
from fastgrad._kernels.runtime.operands cimport get_kernel_type_of
from fastgrad._kernels.runtime.views cimport broadcast_view

import numpy as np

from fastgrad._kernels.reference import moments as reference

cnp.import_array()

cdef Loop add = Loop("add"), sub = Loop("sub"), mul = Loop("mul"), div = Loop("div")
cdef Loop div_by_norm = Loop("div_by_norm"), select_equal = Loop("select_equal")
cdef Loop square = Loop("square", np.square), square_root = Loop("sqrt", np.sqrt)
cdef Program squares = Program(1, [(square, (0,))])
cdef Program deviations = Program(2, [(sub, (0, 1))])
cdef Program squared_deviations = Program(2, [(Loop("squared_distance"), (0, 1))])
cdef Program scaled_deviations = Program(3, [(sub, (0, 1)), (mul, (2, 3))], [4])
cdef Program scaled_quotient = Program(3, [(div_by_norm, (0, 1)), (mul, (3, 2))], [4])
cdef Program shifted_exp = Program(2, [(sub, (0, 1)), (Loop("exp"), (2,))])
cdef Program stored_shifted_exp = Program(2, [(sub, (0, 1)), (Loop("exp"), (2,))], [3])
cdef Program shifted_log = Program(2, [(Loop("log"), (0,)), (add, (2, 1))], [3])
cdef Program matches = Program(3, [(select_equal, (0, 1, 2))])


cdef bint is_supported(x) except -1:
    return get_kernel_type_of(x) and cnp.PyArray_SIZE(<ndarray>x)


cdef bint is_near_rounding_error(
    const real* sums, const real* means, Py_ssize_t n, double count,
) noexcept:
    """Whether some sum of squared deviations could be due to the rounding of its mean alone."""
    cdef double tolerance = 256 * sqrt(count) * (FLT_EPSILON if real is float else DBL_EPSILON)
    for i in range(n):
        if 0 < sqrt(sums[i]) <= tolerance * fabs(means[i]):
            return True
    return False


cdef void normalize_variance(real* y, Py_ssize_t n, double divisor, bint is_std) noexcept:
    for i in range(n):
        y[i] = <real>(sqrt(y[i] / divisor) if is_std else y[i] / divisor)


def variance(x, tuple axes, bint keepdims, ddof, bint is_std):
    """Return the variance or standard deviation, and the mean with `keepdims`.

    It takes two passes, because the one-pass formula cancels where the mean is large.
    """
    if not is_supported(x):
        return reference.variance(x, axes, keepdims, ddof, is_std)
    cdef ndarray mean = reduce("mean", x, axes, True)
    cdef ndarray y = reduce_program("sum", squared_deviations, (x, mean), axes, keepdims)[0]
    cdef Py_ssize_t size = cnp.PyArray_SIZE(y)
    cdef double count = cnp.PyArray_SIZE(<ndarray>x) // size
    cdef bint is_float64 = cnp.PyArray_TYPE(y) == cnp.NPY_DOUBLE
    if (is_near_rounding_error(<double*>y.data, <double*>mean.data, size, count) if is_float64
            else is_near_rounding_error(<float*>y.data, <float*>mean.data, size, count)):
        # Equal values must give exactly 0, or the gradient of std is normalized rounding error.
        mean = add(mean, reduce_program("mean", deviations, (x, mean), axes, True)[0])
        y = reduce_program("sum", squared_deviations, (x, mean), axes, keepdims)[0]
    if is_float64:
        normalize_variance(<double*>y.data, size, max(count - <double>ddof, 0.0), is_std)
    else:
        normalize_variance(<float*>y.data, size, max(count - <double>ddof, 0.0), is_std)
    return y, mean


def variance_backward(gy, x, mean, std, scale, tuple removed_axes):
    """Return ``scale * gy * (x - mean)``, divided by `std` unless that is None."""
    if not (is_supported(x) and is_supported(gy)):
        return None
    factor = mul(gy, scale) if std is None else scaled_quotient.call((gy, std, scale), 0)
    return scaled_deviations.call((x, mean, broadcast_view(factor, x.shape, removed_axes)), 0)


def euclidean_norm(x, tuple axes, bint keepdims):
    """Return the square root of the sum of squared magnitudes."""
    if not is_supported(x):
        return square_root(reduce("sum", square(abs(x)), axes, keepdims))
    return square_root(reduce_program("sum", squares, (x,), axes, keepdims)[0])


cdef void zero_nonfinite(real* x, Py_ssize_t n) noexcept:
    for i in range(n):
        if not isfinite(x[i]):
            x[i] = 0


def logsumexp(x, tuple axes, bint keepdims, bint with_residuals):
    """Return the result; with residuals, also ``exp(x - shift)``, its sums, and `shift`."""
    if not is_supported(x):
        results = reference.logsumexp(x, axes, keepdims)
        return results if with_residuals else results[0]
    cdef ndarray shift = reduce("max", x, axes, keepdims)
    if cnp.PyArray_TYPE(shift) == cnp.NPY_DOUBLE:
        zero_nonfinite(<double*>shift.data, cnp.PyArray_SIZE(shift))
    else:
        zero_nonfinite(<float*>shift.data, cnp.PyArray_SIZE(shift))
    operands = x, broadcast_view(shift, x.shape, () if keepdims else axes)
    program = stored_shifted_exp if with_residuals else shifted_exp
    results = reduce_program("sum", program, operands, axes, keepdims)
    y = shifted_log.call((results[with_residuals], shift), 0)
    return (y, *results, shift) if with_residuals else y


def logsumexp_backward(gy, exponentials, sums, tuple removed_axes):
    if not (is_supported(exponentials) and is_supported(gy)):
        return None
    factor = div_by_norm(gy, sums)
    return mul(exponentials, broadcast_view(factor, exponentials.shape, removed_axes))


def extremum_backward(gy, x, y, tuple axes, bint keepdims):
    """Divide gy equally among the elements of x that equal their maximum or minimum y."""
    if not (is_supported(x) and is_supported(gy)):
        return None
    cdef tuple shape = x.shape, removed_axes = () if keepdims else axes
    extrema = broadcast_view(y, shape, removed_axes)
    tie_counts = reduce_program("sum", matches, (x, extrema, 1.0), axes, keepdims)[0]
    return select_equal(x, extrema, broadcast_view(div(gy, tie_counts), shape, removed_axes))
