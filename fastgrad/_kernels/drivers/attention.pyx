"""Attention: reads each head through its strides, and distributes query blocks to threads."""

cimport numpy as cnp
from libc.string cimport memset
from numpy cimport ndarray, npy_intp

from fastgrad._kernels.runtime.operands cimport (
    MAX_AXES, require_aligned_array, get_kernel_type, get_memory_order, get_element_stride)
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.drivers.copy cimport require_contiguous
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.loops.abi cimport MatrixView, count_blocks
from fastgrad._kernels.loops.attention_abi cimport (
    KEY_BLOCK, QUERY_BLOCK, QUERY_LANES, AttentionLoop, AttentionHead)
from fastgrad._kernels.runtime.thread_pool cimport parallel_for
from fastgrad._kernels.drivers.reduce cimport reduce

import numpy as np

cnp.import_array()

cdef enum:
    MAX_ARRAYS = 11
    MIN_WORK_ITEMS = 8  # with fewer heads, the backward pass splits each one into parts
    MAX_PARTS = 16
    MAX_ITEM_NANOSECONDS = 100000000  # a work item cannot be interrupted

cdef struct AttentionJob:
    AttentionHead head  # the first one
    AttentionLoop loop
    int batch_ndim  # the number of leading axes
    const npy_intp* shape
    int array_count
    Py_ssize_t pointer_offsets[MAX_ARRAYS]  # of each array's data pointer in `head`
    const npy_intp* strides[MAX_ARRAYS]
    Py_ssize_t itemsize
    Py_ssize_t head_count
    Py_ssize_t block_size
    Py_ssize_t part_count  # parts take interleaved blocks, which balances causal work
    Py_ssize_t gk_part_stride  # bytes between the partial sums of two parts
    Py_ssize_t gv_part_stride

cdef KernelTable forward_loop = lookup_kernel("attention_forward")
cdef KernelTable backward_loop = lookup_kernel("attention_backward")


cdef bint run_part(
    const AttentionJob* job, AttentionHead* head, Py_ssize_t part, char* scratch,
) noexcept nogil:
    cdef Py_ssize_t first, blocks = count_blocks(head.queries, job.block_size)
    head.accumulate = False
    # The last block goes first: in a causal head, it leaves the fewest keys to clear.
    for position in range(count_blocks(blocks - part, job.part_count) - 1, -1, -1):
        first = (position * job.part_count + part) * job.block_size
        if not job.loop(head, first, min(job.block_size, head.queries - first), scratch):
            return False
        head.accumulate = True
    return True


cdef void run_parts(
    void* arguments, Py_ssize_t start, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    cdef const AttentionJob* job = <const AttentionJob*>arguments
    cdef Py_ssize_t remainder, index, part
    cdef AttentionHead head
    for item in range(start, stop):
        head = job.head
        remainder, part = item // job.part_count, item % job.part_count
        for axis in range(job.batch_ndim - 1, -1, -1):
            index, remainder = remainder % job.shape[axis], remainder // job.shape[axis]
            for i in range(job.array_count):
                (<char**>(<char*>&head + job.pointer_offsets[i]))[0] += index * job.strides[i][axis]
        if head.gk.data:
            head.gk.data += part * job.gk_part_stride
            head.gv.data += part * job.gv_part_stride
        if not run_part(job, &head, part, scratch):
            head.skips_hidden = True
            run_part(job, &head, part, scratch)


cdef int bind_pointer(
    AttentionJob* job, char** address, ndarray x, Py_ssize_t rows, Py_ssize_t columns,
) except -1:
    """Check that x has a matrix of that size for each head, and register its `address`."""
    cdef bint is_compatible = x.ndim == job.batch_ndim + 2
    for axis in range(job.batch_ndim if is_compatible else 0):
        is_compatible &= x.shape[axis] == job.shape[axis]
    if not (is_compatible and x.shape[job.batch_ndim] == rows
            and x.shape[job.batch_ndim + 1] == columns):
        raise ValueError(f"attention: shape {(<object>x).shape} does not match the other operands.")
    address[0] = x.data
    job.pointer_offsets[job.array_count] = <char*>address - <char*>&job.head
    job.strides[job.array_count] = x.strides
    job.array_count += 1
    return 0


cdef int bind_matrix(
    AttentionJob* job, MatrixView* matrix, ndarray x, Py_ssize_t rows, Py_ssize_t columns,
) except -1:
    bind_pointer(job, &matrix.data, x, rows, columns)
    matrix.row_stride = get_element_stride(x, job.batch_ndim)
    matrix.column_stride = 1 if columns == 1 else get_element_stride(x, job.batch_ndim + 1)
    return 0


cdef int init_job(
    AttentionJob* job, ndarray q, ndarray k, ndarray v, ndarray mask, bint is_causal,
) except -1:
    cdef AttentionHead* head = &job.head
    if q.ndim < 2 or v.ndim < 2 or not (cnp.PyArray_SIZE(q) and cnp.PyArray_SIZE(v)):
        raise ValueError(
            "attention: q and v must be non-empty with ndim >= 2, but "
            f"q.shape={(<object>q).shape} and v.shape={(<object>v).shape}.")
    memset(job, 0, sizeof(AttentionJob))
    job.batch_ndim, job.shape, job.itemsize = q.ndim - 2, q.shape, cnp.PyArray_ITEMSIZE(q)
    head.queries, head.key_size = q.shape[q.ndim - 2], q.shape[q.ndim - 1]
    head.keys, head.value_size = v.shape[v.ndim - 2], v.shape[v.ndim - 1]
    head.scale, head.is_causal = (<double>head.key_size) ** -0.5, is_causal
    job.head_count = cnp.PyArray_SIZE(q) // (head.queries * head.key_size)
    # Smaller blocks skip more of the upper triangle of a short causal head.
    job.block_size = QUERY_LANES if is_causal and head.queries <= KEY_BLOCK else QUERY_BLOCK
    bind_matrix(job, &head.q, q, head.queries, head.key_size)
    bind_matrix(job, &head.k, k, head.keys, head.key_size)
    bind_matrix(job, &head.v, v, head.keys, head.value_size)
    if mask is not None:
        if cnp.PyArray_TYPE(mask) != cnp.NPY_BOOL:
            raise TypeError(f"attention: mask must be boolean, not {(<object>mask).dtype}.")
        bind_matrix(job, &head.mask, mask, head.queries, head.keys)
    return 0


cdef double estimate_head_nanoseconds(const AttentionJob* job) noexcept:
    cdef const AttentionHead* head = &job.head
    return 200 + (0.003 if head.is_causal else 0.005) * job.itemsize * head.queries * head.keys * (
        head.key_size + head.value_size + 16)


cdef ndarray allocate_in_memory_order(ndarray x, Py_ssize_t columns, Py_ssize_t copies=0):
    """Allocate contiguous rows, with the other axes in x's memory order.

    Heads that were split from one array then merge without a copy. A nonzero `copies` adds a
    first axis of that length.
    """
    cdef npy_intp shape[MAX_AXES + 1]
    cdef int order[MAX_AXES + 1]
    cdef int x_order[MAX_AXES]
    cdef int extra = copies != 0, last = x.ndim - 1, position = extra
    get_memory_order(x, x_order)
    shape[0], order[0] = copies, 0
    for i in range(x.ndim):
        shape[extra + i] = x.shape[i]
        if x_order[i] != last:
            order[position] = extra + x_order[i]
            position += 1
    shape[position], order[position] = columns, position
    return allocate_array(position + 1, shape, cnp.PyArray_TYPE(x), order)


cdef tuple require_aligned_arrays(tuple arrays):
    cdef int type_number = get_kernel_type(arrays) or cnp.NPY_DOUBLE
    return tuple([require_aligned_array(x, type_number) for x in arrays])


cdef broadcast_mask(mask, q, k):
    if mask is None:
        return None
    return np.broadcast_to(mask, (*q.shape[:q.ndim - 1], k.shape[k.ndim - 2]))


cdef ndarray allocate_per_head(
    const AttentionJob* job, Py_ssize_t rows, Py_ssize_t columns, int type_number,
):
    cdef npy_intp shape[MAX_AXES]
    for axis in range(job.batch_ndim):
        shape[axis] = job.shape[axis]
    shape[job.batch_ndim], shape[job.batch_ndim + 1] = rows, columns
    return allocate_array(job.batch_ndim + 2, shape, type_number, NULL)


cdef inline Py_ssize_t get_padded_query_count(const AttentionHead* head) noexcept:
    return count_blocks(head.queries, QUERY_LANES) * QUERY_LANES


cdef int bind_residuals(AttentionJob* job, ndarray statistics, ndarray exponentials) except -1:
    cdef AttentionHead* head = &job.head
    bind_pointer(job, &head.statistics, statistics, 2, head.queries)
    if cnp.PyArray_SIZE(exponentials) and head.keys <= KEY_BLOCK:
        bind_pointer(job, &head.exponentials, exponentials, get_padded_query_count(head), head.keys)
    return 0


def forward(bint is_causal, bint saves_exponentials, q, k, v, mask=None):
    """Return the output, and the `statistics` and `exponentials` for `backward`.

    q, k and v have the same leading axes. `exponentials` is empty unless `saves_exponentials` is
    set and they take no more memory than the operands and the output. Its skipped blocks are
    uninitialized.
    """
    cdef AttentionJob job
    cdef AttentionHead* head = &job.head
    q, k, v = require_aligned_arrays((q, k, v))
    mask = broadcast_mask(mask, q, k)
    init_job(&job, q, k, v, mask, is_causal)
    cdef int type_number = cnp.PyArray_TYPE(q)
    cdef Py_ssize_t rows = get_padded_query_count(head)
    saves_exponentials &= head.keys <= KEY_BLOCK and rows * head.keys <= (
        head.queries + head.keys) * (head.key_size + head.value_size)
    statistics = allocate_per_head(&job, 2, head.queries, type_number)
    exponentials = allocate_per_head(&job, rows * saves_exponentials, head.keys, type_number)
    y = allocate_in_memory_order(q, head.value_size)
    bind_matrix(&job, &head.y, y, head.queries, head.value_size)
    bind_residuals(&job, statistics, exponentials)
    job.loop = <AttentionLoop>forward_loop.by_dtype[job.itemsize == 8]
    job.part_count = count_blocks(head.queries, job.block_size)
    parallel_for(run_parts, &job, job.head_count * job.part_count,
                 estimate_head_nanoseconds(&job) / job.part_count)
    return y, statistics, exponentials


def backward(bint is_causal, gy, y, statistics, exponentials, q, k, v, mask=None):
    """Return the gradients of q, k and v."""
    cdef AttentionJob job
    cdef AttentionHead* head = &job.head
    q, k, v, y, gy = require_aligned_arrays((q, k, v, y, gy))
    cdef int type_number = cnp.PyArray_TYPE(q)
    statistics = require_contiguous(statistics, type_number)
    exponentials = require_contiguous(exponentials, type_number)
    mask = broadcast_mask(mask, q, k)
    init_job(&job, q, k, v, mask, is_causal)
    if get_element_stride(y, y.ndim - 1) != 1:
        y = require_contiguous(y, type_number)
    cdef double nanoseconds = 2.5 * estimate_head_nanoseconds(&job)
    # Each part has its own partial gk and gv. The split fixes the summation order, so it must not
    # depend on the thread count.
    cdef double target_parts = max(MIN_WORK_ITEMS // job.head_count,
                                   nanoseconds / MAX_ITEM_NANOSECONDS)
    job.part_count = max(
        1, <Py_ssize_t>min(target_parts, MAX_PARTS, head.queries // (2 * QUERY_BLOCK)))
    cdef Py_ssize_t copies = job.part_count if job.part_count > 1 else 0
    gq = allocate_in_memory_order(q, head.key_size)
    gk = allocate_in_memory_order(k, head.key_size, copies)
    gv = allocate_in_memory_order(v, head.value_size, copies)
    first_gk, first_gv = (gk[0], gv[0]) if copies else (gk, gv)
    job.gk_part_stride, job.gv_part_stride = gk.strides[0], gv.strides[0]
    bind_matrix(&job, &head.y, y, head.queries, head.value_size)
    bind_matrix(&job, &head.gy, gy, head.queries, head.value_size)
    bind_matrix(&job, &head.gq, gq, head.queries, head.key_size)
    bind_matrix(&job, &head.gk, first_gk, head.keys, head.key_size)
    bind_matrix(&job, &head.gv, first_gv, head.keys, head.value_size)
    bind_residuals(&job, statistics, exponentials)
    job.loop = <AttentionLoop>backward_loop.by_dtype[job.itemsize == 8]
    parallel_for(run_parts, &job, job.head_count * job.part_count, nanoseconds / job.part_count)
    if copies:
        return gq, reduce("sum", gk, (0,), False), reduce("sum", gv, (0,), False)
    return gq, gk, gv
