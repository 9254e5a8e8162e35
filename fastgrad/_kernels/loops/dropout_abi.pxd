from libc.stdint cimport uint32_t

# x is stored as (samples, spatial_size, channels). The hash takes each value's index in
# (samples, channels, spatial_size), so that the mask does not depend on the memory layout.
cdef struct DropoutArgs:
    const void* x
    void* y
    Py_ssize_t size
    Py_ssize_t spatial_size
    Py_ssize_t channels
    uint32_t keys[2]
    uint32_t threshold
    double scale
