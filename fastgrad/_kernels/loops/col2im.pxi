# Transposed convolution to few channels: a GEMM yields patches, and col2im sums them.

from fastgrad._kernels.loops.abi cimport GEMM_SCRATCH_BYTES, SCRATCH_BYTES
from fastgrad._kernels.loops.windows_abi cimport Col2imArgs

cdef enum:
    COL2IM_BLOCK = 192  # patches in one GEMM


cdef inline void add_patch(
    const Col2imArgs* job, real* window, const real* patch, vector* template,
) noexcept nogil:
    cdef size_t length = job.segment_length, lanes = VECTOR_BYTES // sizeof(real)
    cdef size_t full_vectors = length // lanes, tail = length % lanes
    cdef vector total, addend
    cdef real* target
    if length == 1:
        for i in range(job.segment_count):
            window[job.segment_offsets[i]] += patch[i]
        return
    for i in range(job.segment_count):
        target = window + job.segment_offsets[i]
        for j in range(full_vectors):
            (<vector*>target)[j] += (<const vector*>patch)[j]
        target, patch = target + full_vectors * lanes, patch + full_vectors * lanes
        if VECTOR_BYTES == 64 and tail > 4:  # a masked store stalls the next window's load
            load_part(&total, target, tail * sizeof(real))
            load_part(&addend, patch, tail * sizeof(real))
            total += addend
            store_part(target, &total, tail * sizeof(real))
        else:
            for j in range(min(tail, 7U)):  # the constant bound lets the loop unroll
                target[j] += patch[j]
        patch += tail


cdef void gemm_col2im(
    const Col2imArgs* job, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    """An item is one image."""
    cdef GemmArgs args = job.gemm
    cdef Py_ssize_t window_count = args.m, n = args.n, first
    cdef Py_ssize_t block_size = min(
        <Py_ssize_t>COL2IM_BLOCK, (SCRATCH_BYTES - GEMM_SCRATCH_BYTES) // (n * <int>sizeof(real)))
    cdef real* patches = scratch + GEMM_SCRATCH_BYTES // sizeof(real)
    cdef real* output
    cdef real* window
    args.c.data = <char*>patches
    for image in range(start, stop):
        output, first = <real*>job.padded_output + image * job.image_size, 0
        memset(output, 0, job.image_size * sizeof(real))
        while first < window_count:
            args.m = min(block_size, window_count - first)
            args.a.data = job.gemm.a.data + (image * window_count + first) * args.k * sizeof(real)
            gemm(&args, Range(0, args.m), Range(0, n), Range(0, args.k), scratch)
            for i in range(args.m):
                window = output + job.window_offsets[first + i]
                if real is float:
                    add_patch(job, window, patches + i * n, <vfloat*>NULL)
                else:
                    add_patch(job, window, patches + i * n, <vdouble*>NULL)
            first += args.m


register("gemm_col2im", <void*>gemm_col2im[float], <void*>gemm_col2im[double])
