from fastgrad._kernels.drivers.elementwise cimport Loop
from fastgrad.core.saved cimport LazyArray

cdef enum:
    MIN_DEFERRED_SIZE = 1 << 16  # elements; fewer stay in the cache from one op to the next anyway

cdef tuple get_deferred_spec(tuple inputs)
cdef LazyArray defer(Loop loop, tuple inputs, tuple spec)
