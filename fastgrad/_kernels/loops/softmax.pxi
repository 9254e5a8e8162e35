# Softmax, its gradient and the cross-entropy along contiguous rows. Short rows are processed in
# groups, so that the exponentials fill whole vectors for any number of classes.

from fastgrad._kernels.loops.softmax_abi cimport CrossEntropyArgs, SoftmaxArgs

cdef enum:
    LOGIT_GROUP_SIZE = 1024
    LOGIT_STRIP_VECTORS = 512 // VECTOR_BYTES  # longer strips would prefetch in bursts
    LOGIT_PREFETCH_BYTES = 2048  # the hardware prefetcher stops at the end of each page


cdef inline Py_ssize_t get_group_rows(Py_ssize_t classes) noexcept nogil:
    return max(1, LOGIT_GROUP_SIZE // classes)


cdef inline real[:, ::1] borrow_rows(
    const real* data, Py_ssize_t rows, Py_ssize_t classes,
) noexcept nogil:
    return borrow_2d(data, rows, classes, classes)


cdef inline void exponentiate_logits(real[::1] y, const real[::1] x, real shift) noexcept nogil:
    for j in range(x.shape[0]):
        y[j] = exp_of_logit(x[j] - shift)


cdef inline real exponentiate_long_row(
    real* y, const real* x, const vector* next_row, Py_ssize_t classes, real* maxima,
) noexcept nogil:
    """Set y, unless it is NULL, to exp(x - maxima[0]), and return its sum.

    This SIMD microkernel also sets maxima[1] to the maximum of `next_row`, which overlaps that
    row's memory latency with the exponentials of this one.
    """
    cdef Py_ssize_t lanes = VECTOR_BYTES // sizeof(real), vector_count = classes // lanes
    cdef Py_ssize_t n, start = 0
    cdef real discarded[LOGIT_STRIP_VECTORS * VECTOR_BYTES >> 2]
    cdef real* strip
    cdef real maximum = maxima[0]
    cdef vector sums, next_maxima = next_row[0]
    cdef double total = 0
    splat(&sums, <real>0)
    while start < vector_count:
        n = min(<Py_ssize_t>LOGIT_STRIP_VECTORS, vector_count - start)
        strip = y + start * lanes if y else &discarded[0]
        exponentiate_logits[real](
            borrow_1d(strip, n * lanes), borrow_1d(x + start * lanes, n * lanes), maximum)
        for line in range(n * VECTOR_BYTES // CACHE_LINE):
            prefetch(<const char*>(next_row + start) + LOGIT_PREFETCH_BYTES + line * CACHE_LINE)
        for i in range(n):
            sums += (<vector*>strip)[i]
            combine_lanes(MAX, &next_maxima, next_row + start + i)  # the sum propagates any NaN
        start += n
        if start % 64 == 0 or start == vector_count:  # blocked, to bound the rounding error
            total += reduce_lanes(SUM, x, &sums)
            splat(&sums, <real>0)
    if classes % lanes:  # the last vector overlaps the previous one
        strip = y + classes - lanes if y else &discarded[0]
        exponentiate_logits[real](
            borrow_1d(strip, lanes), borrow_1d(x + classes - lanes, lanes), maximum)
        combine_lanes(MAX, &next_maxima, <const vector*>(<const real*>next_row + classes - lanes))
        for j in range(lanes - classes % lanes, lanes):
            total += strip[j]
    maxima[1] = reduce_lanes(MAX, x, &next_maxima)
    return <real>total


cdef inline void subtract_row_maxima(
    real[:, ::1] y, const real[:, ::1] x, const real[::1] maxima,
) noexcept nogil:
    cdef real maximum
    for i in range(x.shape[0]):
        maximum = maxima[i]
        for j in range(x.shape[1]):
            y[i, j] = x[i, j] - maximum


cdef void exponentiate_group(
    real* y, const real* x, Py_ssize_t rows, Py_ssize_t classes, real* maxima, real* sums,
    bint is_first, bint is_last,
) noexcept nogil:
    """Set `maxima` to each row's maximum, y to exp(x - maximum), and `sums` to y's row sums.

    If a group is one row, y may be NULL, and `maxima` must be preserved for the next call.
    """
    cdef const real* next_row = x if is_last else x + classes
    cdef real shifted[LOGIT_GROUP_SIZE]
    if get_group_rows(classes) == 1:
        maxima[0] = row_max(x, classes) if is_first else maxima[1]
        if real is float:
            sums[0] = exponentiate_long_row(y, x, <const vfloat*>next_row, classes, maxima)
        else:
            sums[0] = exponentiate_long_row(y, x, <const vdouble*>next_row, classes, maxima)
        return
    reduce_rows(MAX, maxima, x, rows, classes, True)
    subtract_row_maxima[real](borrow_rows(&shifted[0], rows, classes),
                              borrow_rows(x, rows, classes), borrow_1d(maxima, rows))
    exponentiate_logits[real](
        borrow_1d(y, rows * classes), borrow_1d(&shifted[0], rows * classes), 0)
    reduce_rows(SUM, sums, y, rows, classes, True)


cdef void compute_logarithms(real* y, const real* x, Py_ssize_t n) noexcept nogil:
    map_log(n, y, <real*>x, <real*>NULL, <real*>NULL)


cdef inline void normalize_exponentials(real[:, ::1] y, const real[::1] sums) noexcept nogil:
    cdef real inverse_sum
    for i in range(y.shape[0]):
        inverse_sum = <real>1 / sums[i]
        for j in range(y.shape[1]):
            y[i, j] *= inverse_sum


cdef inline void compute_log_softmax(
    real[:, ::1] y, const real[:, ::1] x, const real[::1] maxima, const real[::1] log_sums,
) noexcept nogil:
    cdef real maximum, log_sum
    for i in range(x.shape[0]):
        maximum, log_sum = maxima[i], log_sums[i]
        for j in range(x.shape[1]):  # maximum + log_sum would round a small result away
            y[i, j] = (x[i, j] - maximum) - log_sum


cdef void softmax(
    const SoftmaxArgs* args, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    cdef Py_ssize_t rows, first = start, classes = args.classes
    cdef real* maxima = scratch
    cdef real* sums = scratch + LOGIT_GROUP_SIZE
    cdef real* log_sums = scratch + 2 * LOGIT_GROUP_SIZE
    cdef const real* x
    cdef real* y
    while start < stop:
        rows = min(get_group_rows(classes), stop - start)
        x, y = <const real*>args.x + start * classes, <real*>args.out + start * classes
        exponentiate_group(y, x, rows, classes, maxima, sums, start == first, start + rows == stop)
        if args.is_log:
            compute_logarithms(log_sums, sums, rows)
            compute_log_softmax[real](borrow_rows(y, rows, classes), borrow_rows(x, rows, classes),
                                      borrow_1d(maxima, rows), borrow_1d(log_sums, rows))
        else:
            normalize_exponentials[real](borrow_rows(y, rows, classes), borrow_1d(sums, rows))
        start += rows


cdef inline void multiply_by_probabilities(
    real[::1] gx, const real[::1] y, const real[::1] gy,
) noexcept nogil:
    for j in range(y.shape[0]):
        gx[j] = y[j] * gy[j]


cdef inline void compute_softmax_gradient(
    real[:, ::1] gx, const real[:, ::1] y, const real[:, ::1] gy, bint is_log,
) noexcept nogil:
    cdef Py_ssize_t classes = y.shape[1], size = y.shape[0] * classes
    cdef real total
    if is_log:
        exponentiate_logits[real](borrow_1d(&gx[0, 0], size), borrow_1d(&y[0, 0], size), 0)
        for i in range(y.shape[0]):
            total = row_sum(&gy[i, 0], classes)
            for j in range(classes):
                gx[i, j] = gy[i, j] - gx[i, j] * total
    else:
        multiply_by_probabilities[real](
            borrow_1d(&gx[0, 0], size), borrow_1d(&y[0, 0], size), borrow_1d(&gy[0, 0], size))
        for i in range(y.shape[0]):
            total = row_sum(&gx[i, 0], classes)
            for j in range(classes):
                gx[i, j] = y[i, j] * (gy[i, j] - total)


cdef void softmax_backward(
    const SoftmaxArgs* args, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    cdef Py_ssize_t rows, classes = args.classes
    while start < stop:
        rows = min(get_group_rows(classes), stop - start)
        compute_softmax_gradient[real](
            borrow_rows(<real*>args.out + start * classes, rows, classes),
            borrow_rows(<const real*>args.x + start * classes, rows, classes),
            borrow_rows(<const real*>args.gy + start * classes, rows, classes), args.is_log)
        start += rows


cdef inline real sum_weighted_losses(
    const real[::1] x, const real[::1] t, real weight, real uniform, real maximum, real log_sum,
    real[::1] terms,
) noexcept nogil:
    """Return the sum of -(weight * t + uniform) * log_softmax(x). An empty t stands for zeros.

    A class whose target is 0 adds nothing, even if its logit is -inf.
    """
    cdef double total = 0
    cdef Py_ssize_t n, start = 0
    cdef real target, term
    while start < x.shape[0]:
        n = min(terms.shape[0], x.shape[0] - start)
        for j in range(n):
            target = weight * t[start + j] + uniform if t.shape[0] else uniform
            term = target * (log_sum - (x[start + j] - maximum))
            terms[j] = <real>0 if target == 0 else term
        total += row_sum(&terms[0], n)
        start += n
    return <real>total


cdef inline void compute_cross_entropy(
    real[::1] losses, real[:, ::1] gx, const real[:, ::1] x, const real[:, ::1] t,
    const real[:, ::1] statistics, real[::1] terms, const Py_ssize_t* labels,
    const CrossEntropyArgs* args,
) noexcept nogil:
    """Compute each row's loss, and convert gx from exponentials to the gradient.

    gx has no columns if it is not needed, and t has none if there are `labels`. The rows of
    `statistics` are the maxima, the sums of exponentials, and their logarithms.
    """
    cdef Py_ssize_t label = 0, classes = x.shape[1]
    cdef real weight = 1 - args.smoothing, uniform = args.smoothing / classes, scale = args.scale
    cdef real maximum, log_sum, factor, target_sum = 1
    for i in range(x.shape[0]):
        losses[i], maximum, log_sum = 0, statistics[0, i], statistics[2, i]
        if labels:
            label = labels[i]
            # The driver has checked the range, but another thread can write to the labels.
            if label == args.ignore_label or <size_t>label >= <size_t>classes:
                for j in range(gx.shape[1]):
                    gx[i, j] = 0
                continue
            if weight != 0:
                losses[i] = weight * (log_sum - (x[i, label] - maximum))
        else:
            target_sum = weight * row_sum(&t[i, 0], classes) + <real>args.smoothing
        if not labels or uniform != 0:
            losses[i] += sum_weighted_losses[real](
                x[i], t[i], weight, uniform, maximum, log_sum, terms)
        if gx.shape[1]:
            factor = scale * target_sum / statistics[1, i]
            for j in range(classes):
                gx[i, j] = gx[i, j] * factor - uniform * scale
            for j in range(t.shape[1]):
                gx[i, j] -= weight * scale * t[i, j]
            if labels:
                gx[i, label] -= weight * scale


cdef void cross_entropy(
    const CrossEntropyArgs* args, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    cdef Py_ssize_t rows, first = start, classes = args.classes
    cdef Py_ssize_t target_columns = classes if args.targets else 0
    cdef real* sums = scratch + LOGIT_GROUP_SIZE
    cdef real* terms = scratch + 3 * LOGIT_GROUP_SIZE
    cdef real* exponentials
    cdef const real* x
    while start < stop:
        rows = min(get_group_rows(classes), stop - start)
        x = <const real*>args.x + start * classes
        exponentials = (<real*>args.gx + start * classes if args.gx
                        else terms if get_group_rows(classes) > 1 else NULL)
        exponentiate_group(exponentials, x, rows, classes, scratch, sums, start == first,
                           start + rows == stop)
        compute_logarithms(sums + LOGIT_GROUP_SIZE, sums, rows)
        compute_cross_entropy[real](
            borrow_1d(<real*>args.losses + start, rows),
            borrow_rows(exponentials, rows, classes if args.gx else 0),
            borrow_rows(x, rows, classes),
            borrow_rows(<const real*>args.targets + start * target_columns, rows, target_columns),
            borrow_2d(scratch, 3, rows, LOGIT_GROUP_SIZE), borrow_1d(terms, LOGIT_GROUP_SIZE),
            args.labels + start if args.labels else NULL, args)
        start += rows


register("softmax", <void*>softmax[float], <void*>softmax[double])
register("softmax_backward", <void*>softmax_backward[float], <void*>softmax_backward[double])
register("cross_entropy", <void*>cross_entropy[float], <void*>cross_entropy[double])
