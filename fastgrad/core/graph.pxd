cimport cython
from libc.stdint cimport int64_t

from fastgrad.core.function cimport Function


@cython.final
cdef class NodeQueue:
    cdef Function top  # later than all of `heap`, which a chain of ops therefore never touches
    cdef list heap
    cdef int64_t last_popped

    cdef int push(self, Function node) except -1
    cdef Function pop_heap(self)
    cdef Function pop(self)


@cython.final
cdef class Subgraph:
    cdef readonly set variables
    cdef readonly set targets
    cdef readonly bint has_external_dependency


cpdef list list_nodes(roots, int64_t since=*, set stops=*)
