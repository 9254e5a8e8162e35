"""Softmax, log-softmax and the cross-entropy."""

cimport numpy as cnp
from numpy cimport ndarray, npy_intp

from fastgrad._kernels.runtime.operands cimport get_kernel_type, get_kernel_type_of
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.drivers.copy cimport require_contiguous
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.loops.softmax_abi cimport CrossEntropyArgs, SoftmaxArgs
from fastgrad._kernels.runtime.thread_pool cimport Task, parallel_for
from fastgrad._kernels.drivers.reduce cimport reduce

from fastgrad._kernels.reference import softmax as reference
from fastgrad._kernels.devices import to_host

cnp.import_array()

cdef KernelTable forward_loop = lookup_kernel("softmax")
cdef KernelTable backward_loop = lookup_kernel("softmax_backward")
cdef KernelTable loss_loop = lookup_kernel("cross_entropy")


cdef int run_on_rows(KernelTable loop, void* args, ndarray x) except -1:
    cdef bint is_float64 = cnp.PyArray_TYPE(x) == cnp.NPY_DOUBLE
    cdef Py_ssize_t classes = x.shape[x.ndim - 1]
    return parallel_for(<Task>loop.by_dtype[is_float64], args,
                        cnp.PyArray_SIZE(x) // max(classes, 1),
                        0.8 * (1 + is_float64) * classes + 15)


cdef ndarray require_same_shape(operand, ndarray x):
    cdef ndarray array = require_contiguous(operand, cnp.PyArray_TYPE(x))
    if not cnp.PyArray_SAMESHAPE(array, x):
        raise ValueError(f"softmax: shapes {operand.shape} and {(<object>x).shape} differ.")
    return array


cdef run_along_axis(KernelTable loop, x, gy, int axis, bint is_log, int type_number):
    cdef int last = x.ndim - 1
    if axis != last:
        x, gy = x.swapaxes(axis, last), None if gy is None else gy.swapaxes(axis, last)
        return run_along_axis(loop, x, gy, last, is_log, type_number).swapaxes(axis, last)
    cdef ndarray gy_rows, rows = require_contiguous(x, type_number)
    cdef ndarray out = allocate_array(rows.ndim, rows.shape, type_number, NULL)
    cdef SoftmaxArgs args = SoftmaxArgs(rows.shape[last], rows.data, NULL, out.data, is_log)
    if gy is not None:
        gy_rows = require_same_shape(gy, rows)
        args.gy = gy_rows.data
    run_on_rows(loop, &args, rows)
    return out


def softmax(x, int axis, bint is_log):
    """Return the softmax of x along `axis`, or its logarithm."""
    cdef int type_number = get_kernel_type_of(x)
    if not type_number:
        return reference.softmax(x, axis, is_log)
    return run_along_axis(forward_loop, x, None, axis, is_log, type_number)


def softmax_backward(y, gy, int axis, bint is_log):
    """Return the gradient of `softmax` from its output y, or None if no kernel applies."""
    cdef int type_number = get_kernel_type((y, gy))
    return run_along_axis(backward_loop, y, gy, axis, is_log, type_number) if type_number else None


cdef Py_ssize_t count_labels(
    ndarray labels, original, Py_ssize_t classes, ignore_label,
) except -1:
    """Check the range of `labels`, and count those that differ from `ignore_label`."""
    cdef bint has_ignore_label = ignore_label is not None
    cdef Py_ssize_t label, count = 0, ignored = ignore_label if has_ignore_label else 0
    for i in range(cnp.PyArray_SIZE(labels)):
        label = (<Py_ssize_t*>labels.data)[i]
        if has_ignore_label and label == ignored:
            continue
        if not 0 <= label < classes:
            raise ValueError(
                f"softmax_cross_entropy: label {original.flat[i]} (sample {i}) is out of range for "
                f"{classes} classes, which count from 0. To skip it, pass ignore_label.")
        count += 1
    return count


cdef check_single_target(t):
    """Reject binary labels for a vector of logits, which would be read as one sample."""
    if ((t == 0) | (t == 1)).all() and t.sum() != 1:
        raise ValueError(
            f"softmax_cross_entropy: x of shape {t.shape} is one sample, but its one-hot target "
            f"sums to {t.sum()}. For one logit per sample, use sigmoid_cross_entropy.")


def cross_entropy(x, t, double smoothing, ignore_label, bint with_gradient):
    """Return the mean loss of x's rows, followed by its gradient if `with_gradient`.

    `t` is integer labels, or floating-point targets of x's shape. `with_gradient` requires a
    non-empty x for which `get_kernel_type` finds a kernel.
    """
    cdef bint has_labels = (cnp.PyArray_ISINTEGER(t) or cnp.PyArray_ISBOOL(t)
                            if cnp.PyArray_Check(t) else t.dtype.kind in "iub")
    cdef int type_number = get_kernel_type_of(x) if has_labels else get_kernel_type((x, t))
    cdef Py_ssize_t classes = ((<ndarray>x).shape[(<ndarray>x).ndim - 1] if type_number
                               else x.shape[x.ndim - 1])
    cdef Py_ssize_t count
    cdef ndarray targets = None
    if has_labels:
        t = t if cnp.PyArray_Check(t) else to_host(t)
        targets = require_contiguous(t, cnp.NPY_INTP)
        count = count_labels(targets, t, classes, ignore_label)
    else:
        count = x.size // classes
        if x.ndim == 1:
            check_single_target(t)
    if not type_number or cnp.PyArray_SIZE(x) == 0:
        t = targets if has_labels else t
        return (reference.cross_entropy(x, t, count, smoothing, ignore_label),)
    cdef ndarray gx = None, rows = require_contiguous(x, type_number)
    cdef npy_intp row_count = cnp.PyArray_SIZE(rows) // classes
    cdef ndarray losses = allocate_array(1, &row_count, type_number, NULL)
    cdef CrossEntropyArgs args = CrossEntropyArgs(classes, rows.data, NULL, NULL,
                                                  -1 if ignore_label is None else ignore_label,
                                                  losses.data, NULL, smoothing, 1.0 / max(count, 1))
    if not has_labels:
        targets = require_same_shape(t, rows)
        args.targets = targets.data
    elif cnp.PyArray_SIZE(targets) == row_count:
        args.labels = <Py_ssize_t*>targets.data
    else:
        raise ValueError(f"softmax_cross_entropy: x has {row_count} rows, but t {t.size} labels.")
    if with_gradient:
        gx = allocate_array(rows.ndim, rows.shape, type_number, NULL)
        args.gx = gx.data
    run_on_rows(loss_loop, &args, rows)
    cdef ndarray loss = reduce("sum", losses, (0,), False)
    if type_number == cnp.NPY_DOUBLE:
        (<double*>loss.data)[0] *= args.scale
    else:
        (<float*>loss.data)[0] *= args.scale
    return (loss, gx) if with_gradient else (loss,)
