from libc.stdint cimport uint64_t
from numpy cimport ndarray

cpdef uint64_t compute_checksum(ndarray array) except? 0
