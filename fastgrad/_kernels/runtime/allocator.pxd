cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from numpy cimport ndarray, npy_intp


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject* subtype, cnp.dtype dtype, int ndim, const npy_intp* shape,
        const npy_intp* strides, void* data, int flags, PyObject* base)

cdef extern from "Python.h":
    bint is_uniquely_referenced "PyUnstable_Object_IsUniquelyReferenced" (PyObject* x)


# `order` lists the axes from the slowest in memory to the fastest; NULL means C order.
cdef ndarray allocate_array(int ndim, const npy_intp* shape, int type_number, const int* order)
# Whether the caller's reference to the array x is the only way to reach its buffer.
cdef bint is_unaliased(PyObject* x) except -1
cdef object make_ones(like, cnp.dtype dtype)
cpdef ndarray empty(tuple shape, dtype)
cpdef ndarray empty_like(ndarray x)
