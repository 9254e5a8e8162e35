cimport numpy as cnp
from numpy cimport ndarray

cpdef copy_into(target, source)
cpdef object copy(x)
cpdef object astype(x, cnp.dtype dtype)
cdef ndarray require_contiguous(x, int type_number)
cpdef add_into(target, source)
cpdef object zeros(template, tuple shape)
cpdef object reshape(x, tuple shape)
