"""Output arrays. Large ones reuse freed blocks, because fresh pages cost more than most ops."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uintptr_t

from fastgrad._kernels.runtime.operands cimport MAX_AXES, get_memory_order

import numpy as np

cnp.import_array()


cdef extern from *:
    """
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #else
    #define ASAN_POISON_MEMORY_REGION(address, size)
    #define ASAN_UNPOISON_MEMORY_REGION(address, size)
    #endif
    """
    void poison "ASAN_POISON_MEMORY_REGION" (void* address, size_t size)
    void unpoison "ASAN_UNPOISON_MEMORY_REGION" (void* address, size_t size)

cdef enum:
    MIN_CACHED_BYTES = 1 << 14
    MIN_PAGE_ALIGNED_BYTES = 1 << 17
    MAX_IDLE_BYTES = 1 << 29
    MAX_IDLE_BLOCKS = 512

cdef cnp.dtype FLOAT = np.dtype(np.float32), DOUBLE = np.dtype(np.float64)
cdef cython.pymutex cache_lock  # guards the four variables below
cdef list free_list = []  # of byte arrays, oldest first
cdef Py_ssize_t idle_bytes = 0, allocated_bytes = 0, peak_bytes = 0


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class BlockHandle:
    """The base of an output array, which releases its memory when the last view dies."""

    cdef ndarray block
    cdef void* small_block  # from Python's allocator, which is cheaper per call than NumPy's

    def __dealloc__(self):
        global idle_bytes, allocated_bytes
        if self.small_block:
            PyMem_Free(self.small_block)
        elif self.block is not None and free_list is not None:
            poison(self.block.data, self.block.shape[0])
            with cache_lock:
                allocated_bytes -= self.block.shape[0]
                idle_bytes += self.block.shape[0]
                free_list.append(self.block)
                evict_blocks(MAX_IDLE_BYTES)


cdef void evict_blocks(Py_ssize_t limit) noexcept:
    global idle_bytes
    while free_list and (idle_bytes > limit or len(free_list) > MAX_IDLE_BLOCKS):
        idle_bytes -= (<ndarray>free_list[0]).shape[0]
        del free_list[0]


cdef inline Py_ssize_t get_alignment(Py_ssize_t size) noexcept:
    # NumPy's large arrays start 16 bytes into a page. An output that starts slightly further in
    # would stall its loop through 4K aliasing of loads with pending stores.
    return 4096 if size > MIN_PAGE_ALIGNED_BYTES else 64


cdef BlockHandle acquire_block(Py_ssize_t size):
    global idle_bytes, allocated_bytes, peak_bytes
    cdef Py_ssize_t granularity = 1024
    while granularity * 16 < size:
        granularity *= 2
    size = (size + granularity - 1) // granularity * granularity + get_alignment(size)
    cdef BlockHandle handle = BlockHandle.__new__(BlockHandle)
    with cache_lock:
        for i in range(len(free_list) - 1, -1, -1):
            if (<ndarray>free_list[i]).shape[0] == size:
                handle.block = free_list.pop(i)
                idle_bytes -= size
                break
        else:
            # Idle blocks may add half to the most that the program has needed at once.
            evict_blocks(max(peak_bytes, allocated_bytes + size) * 3 // 2 - allocated_bytes - size)
    if handle.block is None:
        try:
            handle.block = np.empty(size, np.uint8)
        except MemoryError:
            release_memory()
            handle.block = np.empty(size, np.uint8)
        poison(handle.block.data, size)
    with cache_lock:
        allocated_bytes += size
        peak_bytes = max(peak_bytes, allocated_bytes)
    return handle


cdef bint is_unaliased(PyObject* x) except -1:
    if not is_uniquely_referenced(x):
        return False
    if not cnp.PyArray_Check(<object>x):  # a CuPy view names the owner of its memory
        return getattr(<object>x, "base", True) is None
    cdef PyObject* base = cnp.PyArray_BASE(<ndarray>x)
    if base == NULL:
        return cnp.PyArray_CHKFLAGS(<ndarray>x, cnp.NPY_ARRAY_OWNDATA)
    if not cnp.PyArray_Check(<object>base):
        return is_uniquely_referenced(base) and type(<object>base) is BlockHandle
    return (is_unaliased(base)
            and cnp.PyArray_NBYTES(<ndarray>x) == cnp.PyArray_NBYTES(<ndarray>base))


cdef ndarray allocate_array(int ndim, const npy_intp* shape, int type_number, const int* order):
    cdef cnp.dtype dtype = (
        FLOAT if type_number == cnp.NPY_FLOAT else DOUBLE if type_number == cnp.NPY_DOUBLE
        else cnp.PyArray_DescrFromType(type_number))
    cdef npy_intp strides[MAX_AXES]
    cdef npy_intp size = dtype.itemsize
    cdef double exact_size = size
    cdef char* data = NULL
    cdef BlockHandle handle = None
    cdef int axis
    for i in range(ndim - 1, -1, -1):
        axis = order[i] if order else i
        strides[axis] = size
        size = <npy_intp>(<size_t>size * <size_t>max(shape[axis], 1))  # may wrap: see `exact_size`
        exact_size *= shape[axis]
    cdef ndarray array
    if 0 < exact_size < MIN_CACHED_BYTES:
        handle = BlockHandle.__new__(BlockHandle)
        handle.small_block = data = <char*>PyMem_Malloc(size)
    elif MIN_CACHED_BYTES <= exact_size < 1e18:  # NumPy has the error for a size that overflows
        handle = acquire_block(size)
        data = handle.block.data + (-<uintptr_t>handle.block.data & get_alignment(size) - 1)
        unpoison(data, size)
    Py_INCREF(dtype)  # the call steals a reference
    array = PyArray_NewFromDescr(
        &PyArray_Type, dtype, ndim, shape, strides, data,
        cnp.NPY_ARRAY_WRITEABLE if data else 0, NULL)
    if data:
        cnp.set_array_base(array, handle)
    return array


cpdef ndarray empty(tuple shape, dtype):
    """Return an uninitialized, C-contiguous array."""
    cdef npy_intp lengths[MAX_AXES]
    if len(shape) > MAX_AXES:
        raise ValueError(f"an array can have at most {MAX_AXES} axes, not {len(shape)}.")
    lengths[0] = 0  # GCC would warn of a shape without axes
    for i in range(len(shape)):
        lengths[i] = shape[i]
    if not isinstance(dtype, cnp.dtype):
        dtype = np.dtype(dtype)
    return allocate_array(len(shape), lengths, (<cnp.dtype>dtype).type_num, NULL)


cpdef ndarray empty_like(ndarray x):
    """Return an uninitialized, dense array with the axis order of x."""
    cdef int order[MAX_AXES]
    get_memory_order(x, order)
    return allocate_array(x.ndim, x.shape, cnp.PyArray_TYPE(x), order)


cdef object make_ones(like, cnp.dtype dtype):
    """Return ones of that dtype, with `like`'s shape and device."""
    if not cnp.PyArray_Check(like):
        return np.ones_like(like, dtype)
    cdef ndarray template = like
    cdef ndarray array = allocate_array(template.ndim, template.shape, dtype.type_num, NULL)
    if template.ndim == 0 and dtype.type_num == cnp.NPY_FLOAT:
        (<float*>array.data)[0] = 1
    elif template.ndim == 0 and dtype.type_num == cnp.NPY_DOUBLE:
        (<double*>array.data)[0] = 1
    else:
        cnp.PyArray_FillWithScalar(array, 1)
    return array


def release_memory():
    """Return to the system the freed blocks that are cached for reuse (at most 512 MiB)."""
    global peak_bytes
    with cache_lock:
        evict_blocks(0)
        peak_bytes = allocated_bytes
