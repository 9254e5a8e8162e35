cimport cython

from fastgrad.core.function cimport Op
from fastgrad.core.variable cimport Variable


cdef class Elementwise(Op):

    @cython.final
    cdef tuple _apply_rule(self, Variable gy, Variable mask)
