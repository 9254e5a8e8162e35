from cpython.object cimport PyObject

from fastgrad._kernels.runtime.isa cimport KernelTable
from fastgrad._kernels.runtime.strided_iterator cimport MAX_OPERANDS, StridedIterator

cdef enum:
    MAX_STEPS = 96
    MAX_OUTPUTS = 16
    MAX_SLOTS = MAX_OPERANDS + MAX_STEPS

cdef struct Step:
    KernelTable loop
    int arguments[3]  # slots: the inputs come first, then each step's result
    int output  # -1 for an intermediate result, which stays in a register
    int register

cdef struct Code:
    int inputs
    int length
    int outputs
    double nanoseconds  # estimated cost per float32 element
    Step steps[MAX_STEPS]

# A program bound to its operands and outputs.
cdef struct Execution:
    const Code* code
    StridedIterator iterator
    char* outputs[MAX_OUTPUTS]


cdef class Program:
    cdef Code code
    cdef readonly str name

    cpdef list run(self, tuple operands)
    cpdef object call(self, tuple operands, Py_ssize_t limit)
    cdef object run_small_contiguous(self, PyObject** operands)


cdef class Loop(Program):
    cdef readonly object reference
    cdef object fallback

    cpdef object apply(self, tuple operands)


cdef list allocate_outputs(Execution* execution)
cdef double estimate_cost(const Execution* execution) noexcept
cdef void load_constants(const Execution* execution, char* scratch) noexcept nogil
cdef const char* evaluate_block(
    const Execution* execution, Py_ssize_t start, Py_ssize_t n, char* scratch) noexcept nogil
