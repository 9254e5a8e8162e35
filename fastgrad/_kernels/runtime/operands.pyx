"""Dtype selection and alignment checks for kernel operands."""

from libc.stdlib cimport labs

import numpy as np

cnp.import_array()

USE_KERNELS = use_kernels = ContextSetting(True)


cdef int get_kernel_type(tuple operands) except -1:
    cdef int number, widest = 0
    cdef bint has_other_dtype = False
    if not use_kernels.is_on():
        return 0
    for x in operands:
        if cnp.PyArray_Check(x):
            number = cnp.PyArray_TYPE(<ndarray>x)
            if number == cnp.NPY_FLOAT or number == cnp.NPY_DOUBLE:
                widest = max(widest, number)
            elif number != cnp.NPY_BOOL:
                has_other_dtype = True
        elif not (type(x) is float or type(x) is int or type(x) is bool):
            return 0
    if has_other_dtype and widest:
        number = np.result_type(*[x for x in operands if cnp.PyArray_Check(x)]).num
        return number if number == cnp.NPY_FLOAT or number == cnp.NPY_DOUBLE else 0
    return widest


cdef ndarray require_aligned_array(x, int type_number):
    """Return x as an aligned array of that type in native byte order, copied only if needed."""
    if (cnp.PyArray_Check(x) and cnp.PyArray_TYPE(<ndarray>x) == type_number
            and cnp.PyArray_ISBEHAVED_RO(<ndarray>x)):
        return <ndarray>x
    return np.array(x, cnp.PyArray_DescrFromType(type_number))


cdef void get_memory_order(ndarray x, int* order) noexcept:
    """List x's axes from the slowest in memory to the fastest."""
    cdef int index
    for axis in range(x.ndim):
        index = axis
        while index and labs(x.strides[order[index - 1]]) < labs(x.strides[axis]):
            order[index] = order[index - 1]
            index -= 1
        order[index] = axis


def get_kernel_dtype(*operands):
    """Return the dtype in which the loops would compute these operands, or None if they cannot."""
    cdef int number = get_kernel_type(operands)
    return cnp.PyArray_DescrFromType(number) if number else None
