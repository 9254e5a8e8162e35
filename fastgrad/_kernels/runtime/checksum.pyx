"""A hash of every element of an array, and of no byte between them."""

cimport numpy as cnp
from libc.string cimport memcpy

from fastgrad._kernels.loops.abi cimport HashLoop, count_blocks
from fastgrad._kernels.runtime.isa cimport lookup_kernel
from fastgrad._kernels.runtime.operands cimport MAX_AXES, get_memory_order
from fastgrad._kernels.runtime.thread_pool cimport parallel_for

cnp.import_array()


cdef extern from * nogil:
    """
    #define add_atomic(p, v) __atomic_add_fetch(p, v, __ATOMIC_RELAXED)
    """
    void add_atomic(uint64_t* total, uint64_t value)

cdef enum:
    BLOCK_BYTES = 1 << 14

# The array as a sequence of contiguous runs. The axes that index runs are listed innermost first.
cdef struct Job:
    const char* data
    Py_ssize_t total_bytes
    Py_ssize_t run_bytes
    int ndim
    Py_ssize_t shape[MAX_AXES]
    Py_ssize_t strides[MAX_AXES]
    uint64_t checksum

cdef HashLoop hash_words = <HashLoop>lookup_kernel("hash_words").by_dtype[0]


cdef inline uint64_t mix_bits(uint64_t x) noexcept nogil:
    x = (x ^ x >> 32) * 0x9e3779b97f4a7c15ULL
    return x ^ x >> 29


cdef inline uint64_t hash_bytes(const char* data, Py_ssize_t size) noexcept nogil:
    cdef uint64_t tail = 0
    if size % 8:
        memcpy(&tail, data + size // 8 * 8, size % 8)
    return mix_bits(hash_words(data, size // 8 * 2)) + tail


cdef const char* load_block(
    const Job* job, Py_ssize_t start, Py_ssize_t size, char* scratch,
) noexcept nogil:
    """Return `size` bytes from byte `start` of the sequence, gathered only if they span runs."""
    cdef Py_ssize_t index[MAX_AXES]
    cdef Py_ssize_t count, copied = 0, run = start // job.run_bytes, offset = start % job.run_bytes
    cdef const char* source = job.data
    for axis in range(job.ndim):
        index[axis], run = run % job.shape[axis], run // job.shape[axis]
        source += index[axis] * job.strides[axis]
    if offset + size <= job.run_bytes:
        return source + offset
    while copied < size:
        count = min(job.run_bytes - offset, size - copied)
        if count == 4:  # a constant size compiles to one move
            memcpy(scratch + copied, source + offset, 4)
        elif count == 8:
            memcpy(scratch + copied, source + offset, 8)
        else:
            memcpy(scratch + copied, source + offset, count)
        copied, offset = copied + count, 0
        for axis in range(job.ndim):
            index[axis] += 1
            if index[axis] < job.shape[axis]:
                source += job.strides[axis]
                break
            source -= (job.shape[axis] - 1) * job.strides[axis]
            index[axis] = 0
    return scratch


cdef void hash_blocks(
    void* arguments, Py_ssize_t first, Py_ssize_t last, char* scratch,
) noexcept nogil:
    cdef Job* job = <Job*>arguments
    cdef uint64_t total = 0
    for block in range(first, last):
        size = min(<Py_ssize_t>BLOCK_BYTES, job.total_bytes - block * BLOCK_BYTES)
        data = load_block(job, block * BLOCK_BYTES, size, scratch)
        total += mix_bits(hash_bytes(data, size) + mix_bits(block + 1))
    add_atomic(&job.checksum, total)  # a sum does not depend on how blocks are grouped


cpdef uint64_t compute_checksum(ndarray array) except? 0:
    """The result depends on the layout as well as the values."""
    cdef Job job
    cdef int order[MAX_AXES]
    job.data, job.ndim, job.checksum = array.data, 0, 0
    job.total_bytes = job.run_bytes = cnp.PyArray_ITEMSIZE(array)
    get_memory_order(array, order)
    for i in range(array.ndim - 1, -1, -1):
        length, stride = array.shape[order[i]], array.strides[order[i]]
        if length == 0:
            return 0
        if length == 1 or stride == 0:
            continue
        job.total_bytes *= length
        if stride < 0:
            job.data, stride = job.data + (length - 1) * stride, -stride
        if job.ndim == 0 and stride == job.run_bytes:
            job.run_bytes *= length
        else:
            job.shape[job.ndim], job.strides[job.ndim] = length, stride
            job.ndim += 1
    if job.ndim == 0 and job.total_bytes <= BLOCK_BYTES:
        return hash_bytes(job.data, job.total_bytes)
    parallel_for(hash_blocks, &job, count_blocks(job.total_bytes, BLOCK_BYTES),
                 min(job.total_bytes, <Py_ssize_t>BLOCK_BYTES) * (0.04 + 1.0 / job.run_bytes))
    return job.checksum
