"""Normalization of each row (layer and RMS norm) or of each channel (batch norm).

A forward function also returns the statistics that its backward function takes. A backward function
returns None if no kernel applies.
"""

cimport numpy as cnp
from libc.math cimport sqrt
from libc.string cimport memcpy, memset
from numpy cimport ndarray, npy_intp

from fastgrad._kernels.runtime.operands cimport get_kernel_type, get_kernel_type_of
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.drivers.copy cimport require_contiguous
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.loops.abi cimport count_blocks, real
from fastgrad._kernels.loops.normalization_abi cimport NormalizationArgs, is_pivot_near_mean
from fastgrad._kernels.runtime.thread_pool cimport Task, parallel_for
from fastgrad._kernels.drivers.reduce cimport reduce
from fastgrad._kernels.runtime.views cimport have_same_float_spec

import numpy as np

from fastgrad._kernels.reference import normalization as reference

cnp.import_array()

cdef enum:
    MIN_ROW_WIDTH = 256  # a few channels are repeated up to this width, to fill the vectors
    PIVOT_SAMPLES = 8

cdef KernelTable compute_column_moments = lookup_kernel("compute_column_moments")
cdef KernelTable rescale_columns = lookup_kernel("rescale_columns")
cdef KernelTable normalize_rows = lookup_kernel("normalize_rows")
cdef KernelTable normalize_rows_backward = lookup_kernel("normalize_rows_backward")


cdef class ChannelMatrix:
    """An array with its channels last, viewed as a matrix whose rows are split into chunks."""

    cdef NormalizationArgs job
    cdef ndarray x, gy, out
    cdef Py_ssize_t channels, count, repeats, chunk_count
    cdef int type_number
    cdef bint is_float64

    cdef int run(self, KernelTable loop, double nanoseconds) except -1:
        return parallel_for(<Task>loop.by_dtype[self.is_float64], &self.job, self.chunk_count,
                            nanoseconds * (1 + self.is_float64) * self.job.size / self.chunk_count)

    cdef ndarray run_and_sum(self, KernelTable loop, double nanoseconds):
        """Run a loop that fills `sums`, and return their totals, of shape (2, channels)."""
        cdef npy_intp[3] shape = [2, self.chunk_count * self.repeats, self.channels]
        cdef ndarray sums = allocate_array(3, shape, self.type_number, NULL)
        self.job.sums[0], self.job.sums[1] = sums.data, sums.data + sums.strides[0]
        self.run(loop, nanoseconds)
        return require_contiguous(reduce("sum", sums, (1,), False), self.type_number)

    cdef ndarray allocate(self, npy_intp rows, npy_intp columns):
        cdef npy_intp[2] shape = [rows, columns]
        return allocate_array(2, shape, self.type_number, NULL)

    cdef ndarray require_size(self, values, Py_ssize_t size):
        cdef ndarray array = require_contiguous(values, self.type_number)
        if cnp.PyArray_SIZE(array) != size:
            raise ValueError(
                f"normalization: expected {size} values, but got shape {values.shape}.")
        return array

    cdef ndarray allocate_output(self):
        self.out = allocate_array(self.x.ndim, self.x.shape, self.type_number, NULL)
        self.job.out = self.out.data
        return self.out

    cdef inline double get_value(self, ndarray array, Py_ssize_t row, Py_ssize_t c) noexcept:
        c += row * self.channels
        return (<double*>array.data)[c] if self.is_float64 else (<float*>array.data)[c]

    cdef inline void set_value(
        self, ndarray array, Py_ssize_t row, Py_ssize_t c, double value,
    ) noexcept:
        c += row * self.channels
        if self.is_float64:
            (<double*>array.data)[c] = value
        else:
            (<float*>array.data)[c] = <float>value

    cdef ndarray repeat_channels(self, ndarray rows):
        """Tile rows of one value per channel to one value per column."""
        if self.repeats == 1:
            return rows
        cdef ndarray columns = self.allocate(rows.shape[0], self.job.width)
        cdef Py_ssize_t offset, length = self.channels * cnp.PyArray_ITEMSIZE(rows)
        cdef Py_ssize_t width = self.repeats * length
        for i in range(rows.shape[0]):
            row, offset = columns.data + i * width, length
            memcpy(row, rows.data + i * length, length)
            while offset < width:
                memcpy(row + offset, row, min(offset, width - offset))
                offset *= 2
        return columns

    cdef ndarray compute_moments(self, ndarray statistics):
        cdef ndarray columns = self.repeat_channels(statistics)
        self.job.pivot = columns.data
        return self.run_and_sum(compute_column_moments, 0.15)

    cdef ndarray rescale(self, ndarray factors):
        """`factors` has the rows pivot, scale, offset and, if there is a gy, gy_scale."""
        cdef ndarray columns = self.repeat_channels(factors)
        cdef Py_ssize_t length = self.job.width * cnp.PyArray_ITEMSIZE(columns)
        self.job.pivot, self.job.scale = columns.data, columns.data + length
        self.job.offset, self.job.gy_scale = columns.data + 2 * length, columns.data + 3 * length
        self.allocate_output()
        self.run(rescale_columns, 0.15)
        return self.out


cdef ChannelMatrix make_channel_matrix(x, gy, int type_number, Py_ssize_t min_row_width):
    cdef ChannelMatrix matrix = ChannelMatrix.__new__(ChannelMatrix)
    memset(&matrix.job, 0, sizeof(NormalizationArgs))
    matrix.type_number, matrix.is_float64 = type_number, type_number == cnp.NPY_DOUBLE
    matrix.x = require_contiguous(x, type_number)
    matrix.job.x, matrix.job.size = matrix.x.data, cnp.PyArray_SIZE(matrix.x)
    if gy is not None:
        matrix.gy = matrix.require_size(gy, matrix.job.size)
        matrix.job.gy = matrix.gy.data
    matrix.channels = x.shape[x.ndim - 1]
    matrix.count = matrix.job.size // matrix.channels
    matrix.repeats = min(max(1, min_row_width // matrix.channels), matrix.count)
    matrix.job.width = matrix.repeats * matrix.channels
    cdef Py_ssize_t rows = count_blocks(matrix.count, matrix.repeats)
    matrix.job.chunk_rows = min(max(rows // 8, 16), 128)
    matrix.chunk_count = count_blocks(rows, matrix.job.chunk_rows)
    return matrix


def layer_norm(x, gamma, beta, double eps, bint is_centered):
    """Normalize along the last axis; unless `is_centered`, by the root mean square.

    The statistics are empty if the reference implementation ran.
    """
    cdef int type_number = get_kernel_type((x, gamma, beta))
    if not type_number or x.size == 0:
        return reference.layer_norm(x, gamma, beta, eps, is_centered), np.empty(0, like=x)
    cdef ChannelMatrix matrix = make_channel_matrix(x, None, type_number, 1)
    cdef ndarray scale = matrix.require_size(gamma, matrix.channels)
    cdef ndarray offset = matrix.require_size(beta, matrix.channels)
    cdef ndarray y = matrix.allocate_output(), statistics = matrix.allocate(matrix.count, 3)
    matrix.job.scale, matrix.job.offset = scale.data, offset.data
    matrix.job.statistics = statistics.data
    matrix.job.eps, matrix.job.is_centered = eps, is_centered
    matrix.run(normalize_rows, 0.2 + 10.0 / matrix.channels)
    return y, statistics


def layer_norm_backward(x, gamma, statistics, gy, bint is_centered):
    """The gradients of x, gamma and beta."""
    cdef int type_number = get_kernel_type((x, gamma, statistics, gy)) if statistics.size else 0
    if not type_number:
        return None
    cdef ChannelMatrix matrix = make_channel_matrix(x, gy, type_number, 1)
    cdef ndarray scale = matrix.require_size(gamma, matrix.channels), gx = matrix.allocate_output()
    cdef ndarray saved = matrix.require_size(statistics, 3 * matrix.count)
    matrix.job.scale, matrix.job.statistics = scale.data, saved.data
    matrix.job.is_centered = is_centered
    gbeta, ggamma = matrix.run_and_sum(normalize_rows_backward, 0.35 + 10.0 / matrix.channels)
    return gx, ggamma, gbeta


cdef move_channels_last(x):
    return x if x.ndim == 2 else x.transpose(0, *range(2, x.ndim), 1)


cdef move_channels_second(x):
    return x if x.ndim == 2 else x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


cdef ndarray compute_channel_statistics(ChannelMatrix matrix):
    cdef ndarray sums, statistics = matrix.allocate(3, matrix.channels)
    cdef Py_ssize_t[PIVOT_SAMPLES] samples
    cdef double total, shift, mean_square
    cdef bint is_accurate
    for i in range(PIVOT_SAMPLES):  # the golden ratio avoids image borders
        samples[i] = <Py_ssize_t>((i + 1) * 0.618034 * matrix.count) % matrix.count
    for c in range(matrix.channels):
        total = 0
        for i in range(PIVOT_SAMPLES):
            total += matrix.get_value(matrix.x, samples[i], c)
        matrix.set_value(statistics, 0, c, total / <double>PIVOT_SAMPLES)
    for attempt in range(2):
        sums, is_accurate = matrix.compute_moments(statistics), True
        for c in range(matrix.channels):
            shift = matrix.get_value(sums, 0, c) / matrix.count
            mean_square = matrix.get_value(sums, 1, c) / matrix.count
            matrix.set_value(statistics, 1, c, shift)
            matrix.set_value(statistics, 2, c, max(mean_square - shift * shift, 0))
            if attempt == 0 and not is_pivot_near_mean(shift, mean_square):
                matrix.set_value(statistics, 0, c, matrix.get_value(statistics, 0, c) + shift)
                is_accurate = False
        if is_accurate:
            break
    return statistics


def batch_norm(double eps, x, gamma, beta, mean=None, var=None):
    """Normalize each channel of axis 1 by `mean` and `var`, or else by the batch's statistics.

    Return the output, which is channels-last in memory, and the statistics that were used, as
    three rows: a pivot, mean - pivot, and the variance.
    """
    cdef int type_number = get_kernel_type((x, gamma, beta))
    statistics = None if mean is None else reference.stack_statistics(mean, var)
    if not type_number or x.size == 0:
        if statistics is None:
            statistics = reference.compute_channel_statistics(x)
        return reference.batch_norm(x, gamma, beta, statistics, eps), statistics
    cdef ChannelMatrix matrix = make_channel_matrix(move_channels_last(x), None, type_number,
                                                    MIN_ROW_WIDTH)
    cdef ndarray gammas = matrix.require_size(gamma, matrix.channels)
    cdef ndarray betas = matrix.require_size(beta, matrix.channels)
    cdef ndarray factors = matrix.allocate(3, matrix.channels)
    cdef ndarray moments = (compute_channel_statistics(matrix) if statistics is None
                            else matrix.require_size(statistics, 3 * matrix.channels))
    cdef double scale
    for c in range(matrix.channels):
        scale = matrix.get_value(gammas, 0, c) / sqrt(matrix.get_value(moments, 2, c) + eps)
        matrix.set_value(factors, 0, c, matrix.get_value(moments, 0, c))
        matrix.set_value(factors, 1, c, scale)
        matrix.set_value(factors, 2, c,
                         matrix.get_value(betas, 0, c) - matrix.get_value(moments, 1, c) * scale)
    return move_channels_second(matrix.rescale(factors)), moments


cdef void update_moving_averages(
    real* mean, real* var, const real* statistics, Py_ssize_t n, double decay,
    double bessel_correction,
) noexcept:
    for c in range(n):
        mean[c] = decay * mean[c] + (1 - decay) * (<double>statistics[c] + statistics[n + c])
        var[c] = decay * var[c] + (1 - decay) * bessel_correction * statistics[2 * n + c]


def update_running_statistics(mean, var, statistics, double decay, double bessel_correction):
    """Move a running mean and variance, in place, towards a batch's statistics."""
    cdef int type_number = get_kernel_type_of(mean)
    if not (type_number and have_same_float_spec(mean, var)
            and get_kernel_type_of(statistics) == type_number
            and cnp.PyArray_ISCARRAY(mean) and cnp.PyArray_ISCARRAY(var)
            and cnp.PyArray_SIZE(statistics) == 3 * cnp.PyArray_SIZE(mean)):
        return reference.update_running_statistics(mean, var, statistics, decay, bessel_correction)
    cdef ndarray running_mean = mean, running_var = var
    cdef ndarray moments = require_contiguous(statistics, type_number)
    if type_number == cnp.NPY_DOUBLE:
        update_moving_averages(<double*>running_mean.data, <double*>running_var.data,
                               <double*>moments.data, cnp.PyArray_SIZE(running_mean), decay,
                               bessel_correction)
    else:
        update_moving_averages(<float*>running_mean.data, <float*>running_var.data,
                               <float*>moments.data, cnp.PyArray_SIZE(running_mean), decay,
                               bessel_correction)


def batch_norm_backward(x, gamma, statistics, gy, double eps, bint is_training):
    """The gradients of x, gamma and beta. Unless `is_training`, the statistics are constants."""
    cdef int type_number = get_kernel_type((x, gamma, statistics, gy))
    if not type_number or x.size == 0:
        return None
    cdef ChannelMatrix matrix = make_channel_matrix(move_channels_last(x), move_channels_last(gy),
                                                    type_number, MIN_ROW_WIDTH)
    cdef ndarray gammas = matrix.require_size(gamma, matrix.channels)
    cdef ndarray moments = matrix.require_size(statistics, 3 * matrix.channels)
    cdef ndarray sums = matrix.compute_moments(moments)
    cdef ndarray factors = matrix.allocate(4, matrix.channels)
    cdef double shift, inverse, scale, gbeta, ggamma, x_coefficient
    for c in range(matrix.channels):
        shift = matrix.get_value(moments, 1, c)
        inverse = 1 / sqrt(matrix.get_value(moments, 2, c) + eps)
        scale, gbeta = matrix.get_value(gammas, 0, c) * inverse, matrix.get_value(sums, 0, c)
        ggamma = (matrix.get_value(sums, 1, c) - shift * gbeta) * inverse
        x_coefficient = -scale * inverse * ggamma / matrix.count
        matrix.set_value(sums, 1, c, ggamma)
        matrix.set_value(factors, 0, c, matrix.get_value(moments, 0, c) if is_training else 0)
        matrix.set_value(factors, 1, c, x_coefficient if is_training else scale)
        matrix.set_value(
            factors, 2, c,
            -scale * gbeta / matrix.count - shift * x_coefficient if is_training else 0)
        matrix.set_value(factors, 3, c, scale)
    if not is_training:  # then x's gradient is only gy, scaled
        matrix.job.x, matrix.job.gy = matrix.job.gy, NULL
    return move_channels_second(matrix.rescale(factors)), sums[1], sums[0]
