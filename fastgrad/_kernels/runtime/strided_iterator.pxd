from numpy cimport ndarray, npy_intp

from fastgrad._kernels.runtime.operands cimport MAX_AXES

cdef enum:
    MAX_OPERANDS = 24
    BLOCK_SIZE = 512  # elements that a program computes at once: its working set stays in L1

# Storage for one block, and the element that was last broadcast into it. The padding also spreads
# registers over the cache sets.
cdef struct Register:
    char block[BLOCK_SIZE * 8]
    const char* broadcast_source
    Py_ssize_t broadcast_count
    char padding[48]

cdef enum Access:
    DENSE
    CONSTANT
    STRIDED

cdef struct Operand:
    char* data
    Access access
    bint is_mask
    double value  # a Python scalar's storage
    npy_intp strides[MAX_AXES]

# Operands that broadcast together, and the order in which their elements are visited.
cdef struct StridedIterator:
    bint is_float64
    Py_ssize_t itemsize
    Py_ssize_t size
    int operand_count
    Operand operands[MAX_OPERANDS]
    int ndim
    npy_intp shape[MAX_AXES]
    int order[MAX_AXES]
    # The axes in iteration order, merged wherever the strides of every operand allow it.
    int coalesced_ndim
    npy_intp coalesced_shape[MAX_AXES]

cdef int repeat_scalar(char* block, Py_ssize_t n, x, bint is_float64) except -1
cdef list init_iterator(StridedIterator* iterator, tuple operands, int type_number, str name)
cdef void coalesce_axes(StridedIterator* iterator) noexcept
cdef ndarray allocate_output(StridedIterator* iterator)
cdef Py_ssize_t get_block_length(const StridedIterator* iterator, Py_ssize_t start) noexcept nogil
cdef const char* load_block(
    const StridedIterator* iterator, int index, Py_ssize_t start, Py_ssize_t n, Register* buffer,
) noexcept nogil


cdef inline bint broadcast_axis(npy_intp* length, npy_intp other_length) noexcept nogil:
    """Broadcast `length` with `other_length`, in place. Returns whether they are compatible."""
    if length[0] == 1:
        length[0] = other_length
    return other_length == 1 or other_length == length[0]
