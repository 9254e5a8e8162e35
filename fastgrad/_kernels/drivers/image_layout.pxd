from numpy cimport ndarray

from fastgrad._kernels.loops.windows_abi cimport WindowAxis


cdef WindowAxis get_window_axis(window, int axis) except *
cdef int check_four_axes(x) except -1
cdef int check_shape(x, tuple shape) except -1
cdef ndarray allocate_images(
    Py_ssize_t batch, Py_ssize_t channels, Py_ssize_t height, Py_ssize_t width, int type_number)
cdef ndarray require_channels_last(x, int type_number)
cdef ndarray pad_images(
    x, int type_number, Py_ssize_t top, Py_ssize_t bottom, Py_ssize_t left, Py_ssize_t right)
