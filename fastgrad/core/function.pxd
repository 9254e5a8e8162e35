cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF
from cpython.weakref cimport PyWeakref_GetRef
from libc.stdint cimport int64_t

from fastgrad.core.variable cimport Variable


cdef class Function:
    cdef tuple _params  # of an Op
    cdef bint _is_in_use
    cdef object _class_info  # for subclasses, which can use the free list only if they add no field
    # The rest is set on a graph node, once.
    cdef readonly tuple inputs
    cdef tuple _residuals
    cdef readonly int64_t _sequence_number
    cdef tuple _needs  # which inputs were tracked in the forward pass
    cdef object _outputs  # a weak reference, or a list of them
    cdef list _output_specs  # of several outputs: (shape, dtype, an alias if it is saved)
    cdef tuple _saved_indices
    cdef tuple _saved_tensors
    cdef object __weakref__

    cdef object _execute(self, tuple inputs, bint is_recorded)
    cdef object _run(self, tuple inputs)
    cdef tuple _get_saved_indices(self)
    cdef object _differentiate(self, tuple gys, list masks)

    @cython.final
    cdef int _record(self, tuple inputs, outputs) except -1

    @cython.final
    cdef Variable _get_saved(self, Py_ssize_t index)

    @cython.final
    cdef tuple _get_needs(self)

    @cython.final
    cdef int _check_saved_tensors(self) except -1


cdef class Op(Function):
    cdef tuple _get_arguments(self, tuple inputs)


cdef class FusedOp(Op):
    pass


cpdef object dispatch(Function op, tuple inputs)
cdef object wrap_outputs(arrays, tuple inputs)


cdef inline Variable dereference(reference):
    cdef PyObject* referent
    if not PyWeakref_GetRef(reference, &referent):
        return None
    variable = <Variable>referent
    Py_DECREF(variable)
    return variable
