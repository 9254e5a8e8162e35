from fastgrad._kernels.runtime.isa cimport KernelTable


cdef class UpdateRule:
    cdef KernelTable kernel
    cdef object reference_impl
    cdef readonly int buffer_count
    cdef readonly bint has_step_count
    cdef readonly int operand_count

    cdef int update_one(self, tuple arrays, Py_ssize_t offset, const double* hyperparameters,
                        Py_ssize_t hyperparameter_count, double weight_decay) except -1
