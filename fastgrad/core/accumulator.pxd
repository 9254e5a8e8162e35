cimport cython

from fastgrad.core.variable cimport Variable


@cython.final
cdef class MaskedGradient:
    cdef readonly object gradient, mask


@cython.final
cdef class CopyOnWriteGradient:
    cdef readonly Variable gradient


@cython.final
cdef class GradientAccumulator:
    cdef Variable variable
    cdef Variable dense_sum
    cdef Variable copy_on_write_term
    cdef bint is_promoted  # `dense_sum` may have a wider dtype than the gradient
    cdef dict deferred  # lists of DeferredGradients, by class
    cdef Py_ssize_t deferred_bytes
    cdef list masks
    cdef bint has_unmasked_term
    cdef bint is_pending  # its Variable's creator has yet to run

    cdef int add(self, gradient, node) except -1
    cdef int add_dense(self, Variable term) except -1
    cdef int add_stored_gradient(self, Variable grad) except -1
    cdef int flush_deferred(self) except -1
    cdef bint owns_sum(self) except -1
    cdef Variable get_sum(self)
    cdef Variable get_owned_sum(self)
    cdef int conjugate(self) except -1


cpdef Variable make_zero_gradient(Variable template, tuple shape, dtype)
