cimport numpy as cnp
from numpy cimport ndarray, npy_intp

from fastgrad._kernels.runtime.context_setting cimport ContextSetting

cdef enum:
    MAX_AXES = 64

cdef ContextSetting use_kernels

# The type number in which the loops compute these operands, or 0 if they cannot.
cdef int get_kernel_type(tuple operands) except -1
cdef ndarray require_aligned_array(x, int type_number)
cdef void get_memory_order(ndarray x, int* order) noexcept


cdef inline int get_float_type(x) noexcept:
    cdef int number = cnp.PyArray_TYPE(<ndarray>x) if cnp.PyArray_CheckExact(x) else 0
    return number if number == cnp.NPY_FLOAT or number == cnp.NPY_DOUBLE else 0


cdef inline int get_kernel_type_of(x) except -1:
    """`get_kernel_type((x,))`, which usually needs no tuple."""
    return get_float_type(x) if get_float_type(x) and use_kernels.is_on() else get_kernel_type((x,))


cdef inline npy_intp get_element_stride(ndarray x, int axis) noexcept:
    """The stride of an aligned array, in elements."""
    if x.shape[axis] == 1:
        return 0
    return x.strides[axis] >> (3 if cnp.PyArray_TYPE(x) == cnp.NPY_DOUBLE else
                               2 if cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT else 0)
