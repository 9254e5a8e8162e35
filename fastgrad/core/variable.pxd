from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t

from fastgrad.core.saved cimport VersionCounter


cdef class Variable:
    cdef public object name
    cdef public object creator
    cdef public bint requires_grad
    # An array, a LazyArray, None, or a Python scalar, which must not promote other operands.
    cdef readonly object _value  # not `_data`, which np.ma would take, dropping the gradient
    cdef public tuple _names
    cdef Variable _grad
    cdef bint _is_grad_assigned  # by the user, as the seed of `backward`
    cdef VersionCounter _counter  # None while the buffer is unexposed, unsaved and has no view
    cdef readonly int64_t _created_at  # by the user; 0 for a Parameter, which outlives any call
    cdef int64_t _resized_at
    cdef dict __dict__
    cdef object __weakref__

    cdef object _get_metadata(self)
    cdef VersionCounter _get_counter(self)
    cdef object _read(self)
    cdef object _write(self)


cpdef Variable wrap_output(value)
cpdef Variable as_operand(x)
cdef tuple as_operands(tuple operands)
cdef tuple get_values(tuple variables)


cdef inline void set_tuple_item(tuple new_tuple, Py_ssize_t index, item) noexcept:
    Py_INCREF(item)
    PyTuple_SET_ITEM(new_tuple, index, item)


cdef inline bint is_scalar(x) noexcept:
    return type(x) is float or type(x) is int or type(x) is bool or type(x) is complex
