from numpy cimport ndarray

from fastgrad._kernels.loops.abi cimport GemmArgs, GemmLoop


# Run `batch_size` GEMMs of one shape on the thread pool; m, n and k are at least 1. `offsets` holds
# the byte offsets of a, b and c for each GEMM, or is NULL for a single one.
cdef int run_gemm(
    const GemmArgs* args, bint is_float64, Py_ssize_t batch_size, const Py_ssize_t* offsets,
) except -1
# `run_gemm` with another loop, whose multiply-add costs `relative_cost` times the microkernel's.
cdef int run_gemm_loop(
    GemmLoop loop, double relative_cost, const GemmArgs* args, bint is_float64,
    Py_ssize_t batch_size, const Py_ssize_t* offsets,
) except -1
cpdef object matmul(a, b, bias=*, bint transpose_a=*, bint transpose_b=*)
