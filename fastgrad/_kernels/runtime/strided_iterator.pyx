"""Broadcasting and strides: presents operands to the loops as contiguous blocks."""

cimport numpy as cnp
from libc.stdlib cimport labs

from fastgrad._kernels.runtime.operands cimport require_aligned_array, get_element_stride
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.loops.abi cimport CopyLoop

import numpy as np

cnp.import_array()

cdef KernelTable copy_matrix = lookup_kernel("copy_matrix"), copy_mask = lookup_kernel("copy_mask")


cdef inline int store_scalar(char* target, x, bint is_float64) except -1:
    if is_float64:
        (<double*>target)[0] = x
    else:
        (<float*>target)[0] = <double>x
    return 0


cdef int repeat_scalar(char* block, Py_ssize_t n, x, bint is_float64) except -1:
    cdef double value
    store_scalar(<char*>&value if n > 1 else block, x, is_float64)
    if n > 1:
        (<CopyLoop>copy_matrix.by_dtype[is_float64])(block, 0, &value, 1, n, 0, 0)
    return 0


cdef list init_iterator(StridedIterator* iterator, tuple operands, int type_number, str name):
    """Set all fields up to `order`. Returns None, or copies of operands that must be kept alive."""
    cdef list copies = None
    cdef Operand* operand
    cdef ndarray array
    cdef int axis
    iterator.is_float64 = type_number == cnp.NPY_DOUBLE
    iterator.itemsize = 8 if iterator.is_float64 else 4
    iterator.operand_count, iterator.ndim = len(operands), 0
    for x in operands:
        if cnp.PyArray_Check(x):
            iterator.ndim = max(iterator.ndim, (<ndarray>x).ndim)
    for axis in range(iterator.ndim):
        iterator.shape[axis] = 1

    for i in range(iterator.operand_count):
        x, operand = operands[i], &iterator.operands[i]
        operand.is_mask = False
        for axis in range(iterator.ndim):
            operand.strides[axis] = 0
        if not cnp.PyArray_Check(x):
            operand.data = <char*>&operand.value
            store_scalar(operand.data, x, iterator.is_float64)
            continue
        operand.is_mask = cnp.PyArray_TYPE(<ndarray>x) == cnp.NPY_BOOL
        array = <ndarray>x if operand.is_mask else require_aligned_array(x, type_number)
        if array is not x:
            copies = [array, copies]
        operand.data = array.data
        for j in range(array.ndim):
            axis = iterator.ndim - array.ndim + j
            if array.shape[j] != 1:
                if not broadcast_axis(&iterator.shape[axis], array.shape[j]):
                    shapes = " and ".join([str(np.shape(x)) for x in operands])
                    raise ValueError(f"{name}: shapes {shapes} do not broadcast together.")
                operand.strides[axis] = get_element_stride(array, j)
    choose_order(iterator)
    return copies


cdef int compare_axes(const StridedIterator* iterator, int a, int b) noexcept:
    """Positive if most operands have a smaller stride along a than b; 0 if none has both."""
    cdef npy_intp* strides
    cdef int votes = 0, weight = 3  # the first breaks a tie
    for i in range(iterator.operand_count):
        strides = <npy_intp*>&iterator.operands[i].strides[0]
        if strides[a] and strides[b]:
            votes += weight if labs(strides[a]) < labs(strides[b]) else -weight
            weight = 2
    return votes


cdef void choose_order(StridedIterator* iterator) noexcept:
    cdef int axis, position, comparison
    for axis in range(iterator.ndim):
        position = axis
        for earlier in range(axis - 1, -1, -1):
            comparison = compare_axes(iterator, iterator.order[earlier], axis)
            if comparison < 0:
                break
            if comparison > 0:
                position = earlier
        for later in range(axis, position, -1):
            iterator.order[later] = iterator.order[later - 1]
        iterator.order[position] = axis


cdef void coalesce_axes(StridedIterator* iterator) noexcept:
    """Merge axes in iteration order. Operand strides then refer to the coalesced axes."""
    cdef int innermost[MAX_AXES]
    cdef npy_intp strides[MAX_AXES]
    cdef Operand* operand
    cdef int axis
    cdef bint can_merge, has_stride
    iterator.coalesced_ndim, iterator.size = 0, 1
    for position in range(iterator.ndim):
        axis = iterator.order[position]
        if iterator.shape[axis] == 1:
            continue
        can_merge = iterator.coalesced_ndim > 0
        for i in range(iterator.operand_count if can_merge else 0):
            operand = &iterator.operands[i]
            can_merge &= (operand.strides[innermost[iterator.coalesced_ndim - 1]]
                          == operand.strides[axis] * iterator.shape[axis])
        if not can_merge:
            iterator.coalesced_shape[iterator.coalesced_ndim] = 1
            iterator.coalesced_ndim += 1
        iterator.coalesced_shape[iterator.coalesced_ndim - 1] *= iterator.shape[axis]
        innermost[iterator.coalesced_ndim - 1] = axis
        iterator.size *= iterator.shape[axis]

    cdef Py_ssize_t dense_stride
    for i in range(iterator.operand_count):
        operand = &iterator.operands[i]
        for dimension in range(iterator.coalesced_ndim):
            strides[dimension] = operand.strides[innermost[dimension]]
        operand.access, dense_stride, has_stride = STRIDED if operand.is_mask else DENSE, 1, False
        for dimension in range(iterator.coalesced_ndim - 1, -1, -1):
            operand.strides[dimension] = strides[dimension]
            has_stride |= strides[dimension] != 0
            if strides[dimension] != dense_stride:
                operand.access = STRIDED
            dense_stride *= iterator.coalesced_shape[dimension]
        if not has_stride and operand.access == STRIDED:
            operand.access = CONSTANT


cdef ndarray allocate_output(StridedIterator* iterator):
    """An array that is contiguous in iteration order."""
    cdef int type_number = cnp.NPY_DOUBLE if iterator.is_float64 else cnp.NPY_FLOAT
    return allocate_array(iterator.ndim, iterator.shape, type_number, iterator.order)


cdef Py_ssize_t get_block_length(const StridedIterator* iterator, Py_ssize_t start) noexcept nogil:
    """The block length from `start`. Ending a block with a long row avoids a copy."""
    cdef int last = iterator.coalesced_ndim - 1
    cdef Py_ssize_t length = iterator.coalesced_shape[last] if last > 0 else 0
    if length < BLOCK_SIZE // 2:
        return BLOCK_SIZE
    return min(<Py_ssize_t>BLOCK_SIZE, length - start % length)


cdef const char* load_block(
    const StridedIterator* iterator, int index, Py_ssize_t start, Py_ssize_t n, Register* buffer,
) noexcept nogil:
    """n elements of a non-dense operand: in place if contiguous, else in `buffer`."""
    cdef const Operand* operand = &iterator.operands[index]
    cdef CopyLoop copy = <CopyLoop>(
        copy_mask if operand.is_mask else copy_matrix).by_dtype[iterator.is_float64]
    cdef char* block = &buffer.block[0]
    if operand.access == CONSTANT:
        copy(block, 0, operand.data, 1, n, 0, 0)
        return block

    cdef int last = iterator.coalesced_ndim - 1
    cdef Py_ssize_t source_size = 1 if operand.is_mask else iterator.itemsize
    cdef const npy_intp* shape = &iterator.coalesced_shape[0]
    cdef Py_ssize_t length = shape[last], done = 0, row, offset, column, rows, columns
    cdef const char* source
    while done < n:
        row, column = (start + done) // length, (start + done) % length
        offset = column * operand.strides[last]
        rows, columns = 1, min(n - done, length - column)
        if last and columns == length:
            rows = min((n - done) // length, shape[last - 1] - row % shape[last - 1])
        for dimension in range(last - 1, 0, -1):
            offset += row % shape[dimension] * operand.strides[dimension]
            row //= shape[dimension]
        source = operand.data + (offset + row * operand.strides[0]) * source_size
        if columns == n and operand.strides[last] == 1 and not operand.is_mask:
            return source
        if columns == n and buffer.broadcast_source == source and buffer.broadcast_count >= n:
            return block
        buffer.broadcast_source = source
        buffer.broadcast_count = n if columns == n and not operand.strides[last] else 0
        copy(block + done * iterator.itemsize, length, source, rows, columns,
             operand.strides[last - 1] if last else 0, operand.strides[last])
        done += rows * columns
    return block
