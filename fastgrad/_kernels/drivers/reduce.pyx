"""Sums, means, maxima and minima over any axes, of an array or of a program's result.

The iteration order is (outer, reduced, inner). A long reduced axis is split into chunks whose
results are reduced in turn: the tree bounds the rounding error, and depends only on the shapes.
"""

cimport numpy as cnp
from numpy cimport ndarray, npy_intp

from fastgrad._kernels.runtime.operands cimport MAX_AXES, get_kernel_type, get_kernel_type_of
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.drivers.elementwise cimport (
    Execution, allocate_outputs, estimate_cost, evaluate_block, load_constants)
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.loops.abi cimport MAX, MIN, SUM, ReduceOp, ReduceLoop, count_blocks, real
from fastgrad._kernels.runtime.thread_pool cimport parallel_for
from fastgrad._kernels.runtime.strided_iterator cimport (
    BLOCK_SIZE, DENSE, Operand, StridedIterator, init_iterator, coalesce_axes)

from fastgrad._kernels.reference import reduce as reference

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 128  # rows that a column reduction accumulates sequentially
    TILE_COLUMNS = 8 * BLOCK_SIZE  # columns in one work item

cdef struct ReduceJob:
    Execution execution
    ReduceOp op
    Py_ssize_t outer
    Py_ssize_t reduced
    Py_ssize_t inner
    Py_ssize_t chunk_count
    Py_ssize_t chunk_length  # elements in a chunk of a row
    char* out  # (outer, chunk_count, inner)

cdef KernelTable reduce_rows = lookup_kernel("reduce_rows")
cdef KernelTable reduce_columns = lookup_kernel("reduce_columns")
cdef Program identity = Program(1)
cdef dict REDUCE_OPS = {"sum": SUM, "mean": SUM, "max": MAX, "min": MIN}


cdef inline bint reads_input_directly(const ReduceJob* job) noexcept nogil:
    return job.execution.code.length == 0 and job.execution.iterator.operands[0].access == DENSE


cdef void reduce_row_chunks(
    void* arguments, Py_ssize_t item, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    cdef const ReduceJob* job = <const ReduceJob*>arguments
    cdef ReduceLoop loop = <ReduceLoop>reduce_rows.by_dtype[job.execution.iterator.is_float64]
    cdef Py_ssize_t rows, offset, n
    load_constants(&job.execution, scratch)
    while item < stop:
        offset = item % job.chunk_count * job.chunk_length
        n = min(job.chunk_length, job.reduced - offset)
        rows = min(job.chunk_length // n, stop - item) if job.chunk_count == 1 else 1
        x = evaluate_block(
            &job.execution, item // job.chunk_count * job.reduced + offset, rows * n, scratch)
        loop(job.op, job.out + item * job.execution.iterator.itemsize, x, rows, n, True)
        item += rows


cdef void reduce_column_chunks(
    void* arguments, Py_ssize_t start, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    cdef const ReduceJob* job = <const ReduceJob*>arguments
    cdef ReduceLoop loop = <ReduceLoop>reduce_columns.by_dtype[job.execution.iterator.is_float64]
    cdef Py_ssize_t tile_count = count_blocks(job.inner, TILE_COLUMNS)
    cdef Py_ssize_t rows_per_block = max(1, BLOCK_SIZE // job.inner)
    cdef Py_ssize_t itemsize = job.execution.iterator.itemsize
    cdef Py_ssize_t chunk, first, last, row, rows, column, end, n
    load_constants(&job.execution, scratch)
    for item in range(start, stop):
        chunk = item // tile_count
        first = chunk // job.chunk_count * job.reduced + chunk % job.chunk_count * CHUNK_ROWS
        last = min(first + CHUNK_ROWS, (chunk // job.chunk_count + 1) * job.reduced)
        row = first
        if reads_input_directly(job) and tile_count == 1:
            x = evaluate_block(&job.execution, row * job.inner, 0, scratch)
            loop(job.op, job.out + chunk * job.inner * itemsize, x, last - row, job.inner, True)
            continue
        while row < last:
            rows, column = min(rows_per_block, last - row), item % tile_count * TILE_COLUMNS
            end = min(column + TILE_COLUMNS, job.inner)
            while column < end:
                n = min(<Py_ssize_t>BLOCK_SIZE, end - column)
                x = evaluate_block(&job.execution, row * job.inner + column, rows * n, scratch)
                loop(job.op, job.out + (chunk * job.inner + column) * itemsize,
                     x, rows, n, row == first)
                column += n
            row += rows


cdef int reduce_tree(ReduceJob* job, ndarray out) except -1:
    cdef ndarray partial_results, _source
    cdef npy_intp size
    cdef Operand* operand = &job.execution.iterator.operands[0]
    while True:
        # An extremum has no rounding error, and an input that is read directly needs no register.
        job.chunk_length = BLOCK_SIZE * (16 if reads_input_directly(job) and job.op != SUM else 1)
        job.chunk_count = count_blocks(
            job.reduced, job.chunk_length if job.inner == 1 else CHUNK_ROWS)
        size = job.outer * job.chunk_count * job.inner
        partial_results = (out if job.chunk_count == 1
                           else allocate_array(1, &size, cnp.PyArray_TYPE(out), NULL))
        job.out = partial_results.data
        items = job.outer * job.chunk_count * count_blocks(job.inner, TILE_COLUMNS)
        cost = (0.08 + estimate_cost(&job.execution)) * job.outer * job.reduced * job.inner
        parallel_for(reduce_row_chunks if job.inner == 1 else reduce_column_chunks, job, items,
                     cost / items + 5)
        if job.chunk_count == 1:
            return 0
        _source, job.reduced, job.execution.code = partial_results, job.chunk_count, &identity.code
        operand.data, operand.access = partial_results.data, DENSE


cdef void group_axes(ReduceJob* job, const bint* is_reduced) noexcept:
    """Reorder the axes as (outer, reduced, inner), keeping the innermost axis."""
    cdef StridedIterator* iterator = &job.execution.iterator
    cdef int order[MAX_AXES]
    cdef int axis, count = 0, inner_start = iterator.ndim
    while inner_start and not (is_reduced[iterator.order[inner_start - 1]]
                               and iterator.shape[iterator.order[inner_start - 1]] != 1):
        inner_start -= 1
    job.outer = job.reduced = job.inner = 1
    for group in range(3):
        for position in range(iterator.ndim):
            axis = iterator.order[position]
            if group == (1 if is_reduced[axis] else 0 if position < inner_start else 2):
                order[count] = axis
                count += 1
                if group == 0:
                    job.outer *= iterator.shape[axis]
                elif group == 1:
                    job.reduced *= iterator.shape[axis]
                else:
                    job.inner *= iterator.shape[axis]
    for position in range(iterator.ndim):
        iterator.order[position] = order[position]


cdef ndarray allocate_result(
    const StridedIterator* iterator, const bint* is_reduced, bint keepdims, int type_number,
):
    cdef npy_intp shape[MAX_AXES]
    cdef int renumbered[MAX_AXES]
    cdef int order[MAX_AXES]
    cdef int ndim = 0, count = 0
    for axis in range(iterator.ndim):
        if keepdims or not is_reduced[axis]:
            renumbered[axis], shape[ndim] = ndim, 1 if is_reduced[axis] else iterator.shape[axis]
            ndim += 1
    for position in range(iterator.ndim):
        if keepdims or not is_reduced[iterator.order[position]]:
            order[count] = renumbered[iterator.order[position]]
            count += 1
    return allocate_array(ndim, shape, type_number, order)


cdef void divide(real* x, Py_ssize_t n, double count) noexcept:
    for i in range(n):
        x[i] = <real>(x[i] / count)


cpdef list reduce_program(str op_name, Program program, tuple operands, tuple axes, bint keepdims):
    """The program's outputs followed by the reduction of its last slot.

    None if the operands are empty, or the loops do not support their dtypes.
    """
    cdef int axis, type_number = get_kernel_type(operands)
    if not type_number:
        return None
    if len(operands) != program.code.inputs:
        raise TypeError(f"{op_name} takes {program.code.inputs} operands, not {len(operands)}.")
    cdef ReduceJob job
    cdef bint is_reduced[MAX_AXES]
    job.op, job.execution.code = REDUCE_OPS[op_name], &program.code
    _copies = init_iterator(&job.execution.iterator, operands, type_number, op_name)
    for axis in range(job.execution.iterator.ndim):
        is_reduced[axis] = False
    for axis in axes:
        if not 0 <= axis < job.execution.iterator.ndim:
            raise ValueError(
                f"{op_name}: axis {axis} is out of range for ndim={job.execution.iterator.ndim}.")
        is_reduced[axis] = True
    group_axes(&job, is_reduced)
    coalesce_axes(&job.execution.iterator)
    if job.execution.iterator.size == 0:
        return None

    cdef list results = allocate_outputs(&job.execution)
    cdef ndarray out = allocate_result(&job.execution.iterator, is_reduced, keepdims, type_number)
    cdef Py_ssize_t count = job.reduced
    reduce_tree(&job, out)
    if op_name == "mean":
        if type_number == cnp.NPY_DOUBLE:
            divide(<double*>out.data, job.outer * job.inner, count)
        else:
            divide(<float*>out.data, job.outer * job.inner, count)
    results.append(out)
    return results


cdef ndarray sum_small_contiguous(x, tuple axes):
    """The total or a matrix's column sums if they are a single chunk of the tree, else None."""
    if not (get_kernel_type_of(x) and cnp.PyArray_ISCARRAY_RO(<ndarray>x)):
        return None
    cdef ndarray rows = x
    cdef Py_ssize_t size = cnp.PyArray_SIZE(rows)
    cdef int kept = rows.ndim - len(axes)
    cdef bint is_small_column_sum = (rows.ndim == 2 and kept == 1 and axes[0] == 0
                                     and size <= 2 * TILE_COLUMNS and rows.shape[0] <= CHUNK_ROWS)
    if size == 0 or not (is_small_column_sum or (kept == 0 and size <= BLOCK_SIZE)):
        return None
    cdef ndarray out = allocate_array(kept, rows.shape + 1, cnp.PyArray_TYPE(rows), NULL)
    cdef bint is_float64 = cnp.PyArray_TYPE(rows) == cnp.NPY_DOUBLE
    if kept == 0 or size == rows.shape[0]:
        (<ReduceLoop>reduce_rows.by_dtype[is_float64])(SUM, out.data, rows.data, 1, size, True)
    else:
        (<ReduceLoop>reduce_columns.by_dtype[is_float64])(
            SUM, out.data, rows.data, rows.shape[0], rows.shape[1], True)
    return out


cpdef object reduce(str op_name, x, tuple axes, bint keepdims):
    """The "sum", "mean", "max" or "min" of x over non-negative axes."""
    # Biases and losses need these sums at every step, and the iterator's setup would dominate them.
    total = sum_small_contiguous(x, axes) if op_name == "sum" and not keepdims else None
    if total is not None:
        return total
    cdef list results = reduce_program(op_name, identity, (x,), axes, keepdims)
    return reference.reduce(op_name, x, axes, keepdims) if results is None else results[0]
