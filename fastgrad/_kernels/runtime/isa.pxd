# A loop's two addresses: for float32 and for float64. A bint `is_float64` indexes them.
cdef struct KernelTable:
    void* by_dtype[2]

cdef KernelTable lookup_kernel(str name) except *
cdef Py_ssize_t get_lane_count(bint is_float64) noexcept
