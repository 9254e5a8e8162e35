"""Elementwise losses."""

cimport numpy as cnp
from libc.math cimport isnan
from numpy cimport ndarray, npy_intp

from fastgrad._kernels.runtime.operands cimport get_kernel_type
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.drivers.copy cimport require_contiguous
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.loops.abi cimport count_blocks
from fastgrad._kernels.loops.losses_abi cimport (
    BINARY_CROSS_ENTROPY, LOSS_BLOCK, MEAN_SQUARED_ERROR, SIGMOID_CROSS_ENTROPY, LossArgs)
from fastgrad._kernels.runtime.thread_pool cimport Task, parallel_for
from fastgrad._kernels.drivers.reduce cimport reduce

import numpy as np

from fastgrad._kernels.reference import losses as reference

cnp.import_array()

cdef KernelTable loop = lookup_kernel("compute_elementwise_loss")
TARGET_TOLERANCE = 1.0 / 1024  # resized or mixed targets leave [0, 1] by rounding errors
cdef dict LOSSES = {
    "mean_squared_error": MEAN_SQUARED_ERROR,
    "sigmoid_cross_entropy": SIGMOID_CROSS_ENTROPY,
    "binary_cross_entropy": BINARY_CROSS_ENTROPY,
}


cdef find_invalid_probability(x, tolerance=0):
    """Return the first value of x outside [0, 1], or None. NaN is left to propagate."""
    with np.errstate(invalid="ignore"):
        invalid = x[(x < -tolerance) | (x > 1 + tolerance)]
    return invalid[0] if invalid.size else None


cdef check_probabilities(str loss, x, t):
    if loss == "mean_squared_error" or x.dtype.kind == "c" or t.dtype.kind == "c":
        return
    if loss == "binary_cross_entropy" and (value := find_invalid_probability(x)) is not None:
        raise ValueError(
            f"{loss}: p must be in [0, 1], but contains {value}. "
            "For logits, use sigmoid_cross_entropy.")
    if (value := find_invalid_probability(t, TARGET_TOLERANCE)) is not None:
        raise ValueError(
            f"{loss}: t must be in [0, 1], but contains {value}. Rescale the targets, for example "
            "by t / 255 for pixels or (t + 1) / 2 for labels of -1 and 1.")


def compute_loss(str loss, x, t, bint with_gx, bint with_gt):
    """Return the summed loss divided by len(x), followed by the requested gradients.

    x and t have one shape. Gradients require that they are non-empty and have a kernel type.
    """
    cdef double scale = 1.0 / max(len(x), 1) if x.ndim else 1.0
    cdef int type_number = get_kernel_type((x, t))
    if not type_number or cnp.PyArray_SIZE(<ndarray?>x) == 0:
        check_probabilities(loss, x, t)
        return (getattr(reference, loss)(x, t, scale),)
    cdef ndarray gx = None, gt = None, predictions = require_contiguous(x, type_number)
    cdef ndarray targets = require_contiguous(t, type_number)
    if not cnp.PyArray_SAMESHAPE(predictions, targets):
        raise ValueError(f"{loss}: shapes {x.shape} and {t.shape} differ.")
    cdef LossArgs job
    job.loss, job.scale, job.size = LOSSES[loss], scale, cnp.PyArray_SIZE(predictions)
    cdef npy_intp blocks = count_blocks(job.size, LOSS_BLOCK)
    cdef ndarray sums = allocate_array(blocks > 1, &blocks, type_number, NULL)
    job.x, job.t, job.sums, job.gx, job.gt = predictions.data, targets.data, sums.data, NULL, NULL
    if with_gt:
        gt = allocate_array(predictions.ndim, predictions.shape, type_number, NULL)
        job.gt = gt.data
    if with_gx:
        gx = allocate_array(predictions.ndim, predictions.shape, type_number, NULL)
        job.gx = gx.data
    cdef bint is_float64 = type_number == cnp.NPY_DOUBLE
    parallel_for(<Task>loop.by_dtype[is_float64], &job, blocks,
                 LOSS_BLOCK * (1 + is_float64) * (0.2 if job.loss == MEAN_SQUARED_ERROR else 1.2))
    if blocks > 1:
        sums = reduce("sum", sums, (0,), False)
    if isnan((<double*>sums.data)[0] if is_float64 else (<float*>sums.data)[0]):
        check_probabilities(loss, predictions, targets)
    if with_gx:
        return (sums, gx, gt) if with_gt else (sums, gx)
    return (sums, gt) if with_gt else (sums,)
