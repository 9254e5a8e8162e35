# Dropout. The mask is a counter-based hash of the index and the keys, so it is never stored.

from fastgrad._kernels.loops.dropout_abi cimport DropoutArgs


cdef inline void apply_dropout_mask(
    const DropoutArgs* job, const real* x, real* y, Py_ssize_t n, uint32_t index, uint32_t stride,
) noexcept nogil:
    cdef uint32_t bits, key = job.keys[1], threshold = job.threshold
    cdef uint32_t counter = index * 0x9e3779b9U + job.keys[0], increment = stride * 0x9e3779b9U
    cdef real scaled, scale = job.scale
    for j in range(n):
        bits = (counter ^ (counter >> 16)) * 0x21f0aaadU
        bits = (bits ^ (bits >> 15) ^ key) * 0x735a2d97U
        scaled = x[j] * scale
        y[j] = scaled if <int>(bits >> 1) > <int>threshold else <real>0
        counter += increment


cdef void dropout(
    const DropoutArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """A work item is `channels` consecutive values."""
    cdef Py_ssize_t offset, position = start % job.spatial_size
    for run in range(start, stop):
        offset = run * job.channels
        apply_dropout_mask(job, <const real*>job.x + offset, <real*>job.y + offset,
                           min(job.channels, job.size - offset),
                           <uint32_t>((run - position) * job.channels + position),
                           <uint32_t>job.spatial_size)
        position = position + 1 if position + 1 < job.spatial_size else 0


register("dropout", <void*>dropout[float], <void*>dropout[double])
