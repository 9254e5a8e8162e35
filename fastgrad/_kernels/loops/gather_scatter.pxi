# Gather and scatter of rows or elements by index.

from fastgrad._kernels.loops.axis_abi cimport AxisArgs


cdef inline Range find_consecutive_run(const AxisArgs* job) noexcept nogil:
    """Return the run of consecutive indices around the middle one, as in padding, if it is long."""
    cdef Range run = Range(job.count // 2, job.count // 2 + 1)
    if job.is_along_axis or job.inner != 1 or job.count < 16:
        return Range(0, 0)
    while run.start and job.indices[run.start - 1] + 1 == job.indices[run.start]:
        run.start -= 1
    while run.stop < job.count and job.indices[run.stop - 1] + 1 == job.indices[run.stop]:
        run.stop += 1
    return run if get_length(run) >= 16 else Range(0, 0)


cdef void gather(
    const AxisArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """Each work item is one row of `inner` elements of y."""
    cdef Py_ssize_t first, rows, inner = job.inner
    cdef const Py_ssize_t* indices
    cdef const real* x
    cdef real* y
    cdef Range run = find_consecutive_run(job) if stop - start >= job.count else Range(0, 0)
    while start < stop:
        first = start % job.count
        rows = min(job.count - first, stop - start)
        x = <const real*>job.x + start // job.count * job.length * inner
        y = <real*>job.y + start * inner
        indices = job.indices + (start * inner if job.is_along_axis else first)
        if run.stop and rows == job.count:
            for i in range(run.start):
                y[i] = x[indices[i]]
            memcpy(y + run.start, x + indices[run.start], get_length(run) * sizeof(real))
            for i in range(run.stop, rows):
                y[i] = x[indices[i]]
        elif inner == 1:
            for i in range(rows):
                y[i] = x[indices[i]]
        elif job.is_along_axis:
            for i in range(rows):
                for j in range(inner):
                    y[i * inner + j] = x[indices[i * inner + j] * inner + j]
        else:
            for i in range(rows):
                memcpy(y + i * inner, x + indices[i] * inner, inner * sizeof(real))
        start += rows


cdef void scatter(
    const AxisArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """Each work item owns a block of the rows of x, or of its columns if `is_along_axis`.

    No two threads write one element, and sums follow the order of `indices` for any block count.
    """
    cdef Py_ssize_t outer, low, high, inner = job.inner
    cdef Py_ssize_t extent = inner if job.is_along_axis else job.length
    cdef const Py_ssize_t* indices
    cdef const real* values
    cdef real* target
    cdef Range run = find_consecutive_run(job)
    for item in range(start, stop):
        outer = item // job.block_count
        low = extent * (item % job.block_count) // job.block_count
        high = extent * (item % job.block_count + 1) // job.block_count
        target = <real*>job.x + outer * job.length * inner
        values = <const real*>job.y + outer * job.count * inner
        indices = job.indices + (outer * job.count * inner if job.is_along_axis else 0)
        if inner == 1 and job.overwrite:
            for i in range(job.count):
                target[indices[i]] = values[i]
        elif inner == 1:
            for i in range(run.start):
                target[indices[i]] += values[i]
            if run.stop:
                reduce_into(SUM, target + indices[run.start], values + run.start, get_length(run))
            for i in range(run.stop, job.count):
                target[indices[i]] += values[i]
        elif job.is_along_axis:
            for i in range(job.count):
                for j in range(low, high):
                    target[indices[i * inner + j] * inner + j] += values[i * inner + j]
        else:
            for i in range(job.count):
                if not low <= indices[i] < high:
                    continue
                if job.overwrite:
                    memcpy(target + indices[i] * inner, values + i * inner, inner * sizeof(real))
                else:
                    reduce_into(SUM, target + indices[i] * inner, values + i * inner, inner)


register("gather", <void*>gather[float], <void*>gather[double])
register("scatter", <void*>scatter[float], <void*>scatter[double])
