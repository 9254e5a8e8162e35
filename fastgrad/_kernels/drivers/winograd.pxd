from numpy cimport ndarray

from fastgrad._kernels.loops.windows_abi cimport WindowAxis


cdef bint is_profitable(
    WindowAxis height, WindowAxis width, Py_ssize_t batch, Py_ssize_t inputs, Py_ssize_t outputs,
) noexcept
# These take dense float32 arrays, with images channels-last. They return False or None if the
# results are inaccurate or not finite; the caller then uses the direct algorithm.
cdef bint convolve(
    ndarray y, ndarray x, ndarray W, ndarray bias, Py_ssize_t pad_top, Py_ssize_t pad_left,
    bint is_transposed,
) except -1
cdef tuple compute_parameter_gradients(
    ndarray x, ndarray gy, Py_ssize_t pad_top, Py_ssize_t pad_left)
