"""The GEMM driver: batch broadcasting, transposition, and partitioning among threads."""

cimport numpy as cnp
from numpy cimport npy_intp

from fastgrad._kernels.drivers.copy cimport copy_into, require_contiguous
from fastgrad._kernels.loops.abi cimport MR, SUM, MatrixView, Range, ReduceLoop, count_blocks
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.runtime.isa cimport KernelTable, get_lane_count, lookup_kernel
from fastgrad._kernels.runtime.operands cimport (
    MAX_AXES, get_element_stride, get_float_type, get_kernel_type, get_kernel_type_of,
    require_aligned_array)
from fastgrad._kernels.runtime.strided_iterator cimport broadcast_axis
from fastgrad._kernels.runtime.thread_pool cimport MAX_TASK_NS, choose_thread_count, parallel_for

from fastgrad._kernels.reference import matmul as reference

cnp.import_array()

cdef enum:
    SPLIT_K_MIN_K = 512
    SPLIT_K_SLICE = 1024  # the target length of one slice of k

cdef struct GemmJob:
    GemmArgs args
    GemmLoop loop
    const Py_ssize_t* offsets
    Py_ssize_t row_parts
    Py_ssize_t column_parts
    Py_ssize_t split_k_count
    char* partial_sums  # one c of `c_bytes` for each slice of k but the first
    Py_ssize_t c_bytes
    Py_ssize_t lanes

cdef KernelTable gemm_loop = lookup_kernel("gemm"), reduce_columns = lookup_kernel("reduce_columns")


cdef inline Range partition_range(
    Py_ssize_t length, Py_ssize_t alignment, Py_ssize_t part, Py_ssize_t part_count,
) noexcept nogil:
    cdef Py_ssize_t block_count = count_blocks(length, alignment)
    return Range(block_count * part // part_count * alignment,
                 min(block_count * (part + 1) // part_count * alignment, length))


cdef void run_gemm_task(
    void* arguments, Py_ssize_t start, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    cdef const GemmJob* job = <const GemmJob*>arguments
    cdef Py_ssize_t part_count = job.row_parts * job.column_parts, part, k_slice
    cdef const Py_ssize_t* offsets
    cdef GemmArgs args
    for item in range(start, stop):
        args = job.args
        if job.offsets:
            offsets = job.offsets + 3 * (item if part_count == 1 else item // part_count)
            args.a.data += offsets[0]
            args.b.data += offsets[1]
            args.c.data += offsets[2]
        if part_count * job.split_k_count == 1:  # the divisions below cost more than a tiny GEMM
            job.loop(&args, Range(0, args.m), Range(0, args.n), Range(0, args.k), scratch)
            continue
        part, k_slice = item % part_count, item // part_count % job.split_k_count
        if k_slice:
            args.c.data = job.partial_sums + (k_slice - 1) * job.c_bytes
            args.bias = NULL
        job.loop(&args, partition_range(args.m, MR, part // job.column_parts, job.row_parts),
                 partition_range(args.n, job.lanes, part % job.column_parts, job.column_parts),
                 partition_range(args.k, 1, k_slice, job.split_k_count), scratch)


cdef inline Py_ssize_t choose_split_k_count(const GemmArgs* args) noexcept:
    """Depends only on shapes and strides, never on the thread count: it sets the summation order.

    Use split-K when `k` is large relative to `m` and `n`. For small `m`, it also keeps each thread
    on the rows of `b` that it updates in the optimizer step.
    """
    cdef Py_ssize_t m = args.m, n = args.n, k = args.k
    cdef bint has_large_k = (k >= min(max(SPLIT_K_MIN_K, 2 * max(m, n)), 2 * SPLIT_K_SLICE)
                             or (k >= max(4 * m, n) and m > MR and args.b.column_stride == 1))
    if (has_large_k and 1 << 19 <= m * n * k
            and m * n <= (1 << 18 if k >= 2 * SPLIT_K_SLICE else 1 << 15)
            and args.c.row_offsets == NULL and args.c.row_stride == n and not args.accumulate):
        return min(max(k // SPLIT_K_SLICE // 2 * 2, 2), 32)
    return 1


cdef int run_gemm(
    const GemmArgs* args, bint is_float64, Py_ssize_t batch_size, const Py_ssize_t* offsets,
) except -1:
    return run_gemm_loop(
        <GemmLoop>gemm_loop.by_dtype[is_float64], 1, args, is_float64, batch_size, offsets)


cdef int run_gemm_loop(
    GemmLoop loop, double relative_cost, const GemmArgs* args, bint is_float64,
    Py_ssize_t batch_size, const Py_ssize_t* offsets,
) except -1:
    cdef Py_ssize_t m = args.m, n = args.n, k = args.k
    cdef GemmJob job
    job.args, job.loop, job.offsets = args[0], loop, offsets
    job.lanes, job.row_parts, job.column_parts = get_lane_count(is_float64), 1, 1
    job.split_k_count = 1 if offsets else choose_split_k_count(args)

    cdef npy_intp size = (job.split_k_count - 1) * m * n
    cdef ndarray partial_sums = None
    if size:
        partial_sums = allocate_array(
            1, &size, cnp.NPY_DOUBLE if is_float64 else cnp.NPY_FLOAT, NULL)
        job.partial_sums, job.c_bytes = partial_sums.data, m * n * (8 if is_float64 else 4)

    cdef double nanoseconds = (1 + is_float64) * <double>batch_size * (
        0.04 * relative_cost * m * n * k + 0.1 * (m + n) * k + 0.1 * m * n + 50)
    cdef int thread_count = choose_thread_count(nanoseconds)
    # Fewer items pack less redundantly; on long jobs, more items balance the load.
    cdef double min_item_count = max(
        thread_count * (4 if thread_count > 1 and nanoseconds > 4e6 * thread_count else 1),
        nanoseconds / MAX_TASK_NS)
    # With small `k`, stores dominate, and splitting columns would cause false sharing.
    cdef Py_ssize_t height, width, aspect_ratio = 16 if k <= 16 or k < min(m, 128) else 1
    cdef Py_ssize_t item_count = batch_size * job.split_k_count
    while item_count < min_item_count:
        height, width = m // job.row_parts, n // job.column_parts
        if width >= 4 * job.lanes and (width >= aspect_ratio * height or height < 2 * MR):
            job.column_parts *= 2
        elif height >= 2 * MR:
            job.row_parts *= 2
        else:
            break
        item_count *= 2
    parallel_for(run_gemm_task, &job, item_count, nanoseconds / item_count)
    if partial_sums is not None:
        (<ReduceLoop>reduce_columns.by_dtype[is_float64])(
            SUM, args.c.data, partial_sums.data, job.split_k_count - 1, m * n, False)
    return 0


cdef inline MatrixView view_last_axes(ndarray x, bint transpose) noexcept:
    return MatrixView(x.data, get_element_stride(x, x.ndim - 2 + transpose),
                      get_element_stride(x, x.ndim - 1 - transpose), NULL, NULL)


cdef inline MatrixView transpose_view(MatrixView x) noexcept:
    return MatrixView(x.data, x.column_stride, x.row_stride, NULL, NULL)


cdef bint is_column_major_gemv(const GemmArgs* args) noexcept:
    """Whether one operand is a vector and the other has contiguous columns."""
    return args.m != args.n and (
        (args.m == 1 and args.b.row_stride == 1) or (args.n == 1 and args.a.row_stride == 1))


cdef bint is_narrow(const GemmArgs* args, bint is_float64) noexcept:
    """Whether a row of c fills at most half a SIMD vector, while a's columns are contiguous."""
    return (1 < args.n <= get_lane_count(is_float64) // 2 and args.a.row_stride == 1
            and args.m >= 4 * get_lane_count(is_float64) and args.m * args.k >= 2048)


cdef ndarray build_batch_offsets(ndarray a, ndarray b, ndarray c, Py_ssize_t batch_size):
    cdef npy_intp size = 3 * batch_size
    cdef ndarray x, table = allocate_array(1, &size, cnp.NPY_INTP, NULL)
    cdef Py_ssize_t* offsets = <Py_ssize_t*>table.data
    cdef Py_ssize_t operand = 0, filled, stride
    cdef int x_axis
    for x in (a, b, c):
        offsets[operand], filled = 0, 1
        for axis in range(c.ndim - 3, -1, -1):
            x_axis = axis - (c.ndim - x.ndim)
            stride = x.strides[x_axis] if x_axis >= 0 and x.shape[x_axis] != 1 else 0
            for i in range(filled, filled * c.shape[axis]):
                offsets[3 * i + operand] = offsets[3 * (i - filled) + operand] + stride
            filled *= c.shape[axis]
        operand += 1
    return table


cpdef object matmul(a, b, bias=None, bint transpose_a=False, bint transpose_b=False):
    """`a @ b + bias`, on matrices or batches of them. The flags swap an operand's last two axes."""
    cdef int type_number = get_kernel_type_of(a)
    if not (type_number and get_float_type(b) == type_number
            and (bias is None or get_float_type(bias) == type_number)):
        type_number = get_kernel_type((a, b) if bias is None else (a, b, bias))
    if not type_number:
        return reference.matmul(a, b, bias, transpose_a, transpose_b)
    cdef ndarray left = require_aligned_array(a, type_number)
    cdef ndarray right = require_aligned_array(b, type_number)
    cdef ndarray bias_row = None if bias is None else require_contiguous(bias, type_number)
    cdef int ndim = max(left.ndim, right.ndim)
    cdef npy_intp shape[MAX_AXES]
    cdef npy_intp batch_size = 1
    cdef GemmArgs args
    cdef bint is_valid = left.ndim >= 2 and right.ndim >= 2
    if is_valid:
        args.m = shape[ndim - 2] = left.shape[left.ndim - 2 + transpose_a]
        args.n = shape[ndim - 1] = right.shape[right.ndim - 1 - transpose_b]
        args.k = left.shape[left.ndim - 1 - transpose_a]
        is_valid = args.k == right.shape[right.ndim - 2 + transpose_b] and (
            bias_row is None or (bias_row.ndim == 1 and bias_row.shape[0] == args.n))
    for i in range(3, ndim + 1):  # the batch axes, from the last
        shape[ndim - i] = left.shape[left.ndim - i] if i <= left.ndim else 1
        if i <= right.ndim:
            is_valid &= broadcast_axis(&shape[ndim - i], right.shape[right.ndim - i])
        batch_size *= shape[ndim - i]
    if not is_valid:
        raise ValueError(
            f"matmul: shapes {a.shape} and {b.shape} do not fit: the contracted axes must be "
            "equal, and the batch axes must broadcast.")

    cdef ndarray offsets = None, c = allocate_array(ndim, shape, type_number, NULL)
    if cnp.PyArray_SIZE(c) == 0 or args.k == 0:
        c[...] = 0 if bias_row is None else bias_row
        return c
    args.a, args.b = view_last_axes(left, transpose_a), view_last_axes(right, transpose_b)
    args.c = MatrixView(c.data, args.n, 1, NULL, NULL)
    args.bias, args.accumulate = NULL if bias_row is None else bias_row.data, False
    cdef bint is_float64 = type_number == cnp.NPY_DOUBLE
    if bias_row is None and ndim == 2 and is_narrow(&args, is_float64):
        copy_into(c, matmul(right, left, None, not transpose_b, not transpose_a).T)
        return c
    if bias_row is None and is_column_major_gemv(&args):  # c.T has the same memory layout as c
        left, right = right, left
        args.a, args.b = transpose_view(args.b), transpose_view(args.a)
        args.m, args.n, args.c.row_stride = args.n, args.m, args.m
    if batch_size > 1:
        offsets = build_batch_offsets(left, right, c, batch_size)
    run_gemm(&args, is_float64, batch_size, NULL if offsets is None else <Py_ssize_t*>offsets.data)
    return c
