# Elementwise losses. One pass computes the sum and the gradients.

from fastgrad._kernels.loops.losses_abi cimport (
    BINARY_CROSS_ENTROPY, LOSS_BLOCK, MEAN_SQUARED_ERROR, SIGMOID_CROSS_ENTROPY, LossArgs)


cdef inline real clamp_log(real logarithm) noexcept nogil:
    return <real>-100 if logarithm < <real>-100 else logarithm


cdef inline int count_invalid_probabilities(const real* t, Py_ssize_t n) noexcept nogil:
    cdef int count = 0
    cdef real tolerance = 1.0 / 1024, limit = 1 + tolerance  # as TARGET_TOLERANCE in the driver
    for j in range(n):
        count += (t[j] < -tolerance) | (t[j] > limit)
    return count


cdef void compute_elementwise_loss(
    const LossArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    cdef const real* x
    cdef const real* t
    cdef real* gx
    cdef real* gt
    cdef real a, b, exponential, error, linear, variance, log_p, log_q, scale = job.scale
    cdef Py_ssize_t n, offset
    for block in range(start, stop):
        offset = block * LOSS_BLOCK
        n = min(<Py_ssize_t>LOSS_BLOCK, job.size - offset)
        x, t = <const real*>job.x + offset, <const real*>job.t + offset
        gx = <real*>job.gx + offset if job.gx else scratch + LOSS_BLOCK
        gt = <real*>job.gt + offset if job.gt else scratch + 2 * LOSS_BLOCK
        if job.loss == SIGMOID_CROSS_ENTROPY:
            for j in range(n):
                a, b = x[j], t[j]
                exponential = exp_negative(-magnitude(a))
                error = <real>1 - b if a > 0 else -b
                linear = error * a
                scratch[j] = (<real>0 if error == 0 else linear) + log1p(exponential)
                gx[j] = scale * (
                    error + (-exponential if a > 0 else exponential) / (exponential + <real>1))
            for j in range(n if job.gt else 0):
                gt[j] = -scale * x[j]
        elif job.loss == BINARY_CROSS_ENTROPY:
            for j in range(n):
                a, b = x[j], t[j]
                variance = a * (<real>1 - a)
                log_p, log_q = clamp_log(log(a)), clamp_log(log1p(-a))
                scratch[j] = (b - <real>1) * log_q - b * log_p
                gt[j] = scale * (log_q - log_p)
                gx[j] = scale * (a - b) / (<real>1e-12 if variance < <real>1e-12 else variance)
        else:
            for j in range(n):
                error = x[j] - t[j]
                scratch[j] = error * error
                gx[j] = (scale + scale) * error
            for j in range(n if job.gt else 0):
                gt[j] = -gx[j]
        (<real*>job.sums)[block] = row_sum(scratch, n) * scale
        if job.loss != MEAN_SQUARED_ERROR and count_invalid_probabilities(t, n):
            (<real*>job.sums)[block] = libm.NAN  # the driver then finds the value and raises


register("compute_elementwise_loss", <void*>compute_elementwise_loss[float],
         <void*>compute_elementwise_loss[double])
