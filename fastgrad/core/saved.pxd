cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

cpdef int64_t next_sequence_number() noexcept


cdef class LazyArray:
    cdef readonly tuple shape
    cdef readonly object dtype
    cdef readonly Py_ssize_t ndim, size
    cdef bint is_required  # something will read it, so a pass that computes it should store it

    cpdef object materialize(self)


@cython.final
cdef class SavedTensor:
    cdef object array  # None once `checksum` is set
    cdef int64_t version
    cdef uint64_t checksum
    cdef bint keeps_values  # `seal` copies the array instead of hashing it
    cdef bint is_sealed
    cdef object __weakref__

    cdef int seal(self) except -1
    cdef bint matches(self, VersionCounter counter, array) except -1


@cython.final
cdef class VersionCounter:
    cdef int64_t version  # the sequence number of the latest library write
    cdef bint is_exposed  # code outside the library may hold an alias of the buffer
    cdef SavedTensor latest  # not sealed yet; shared by all ops that save the same array
    cdef list earlier  # weak references to the other unsealed SavedTensors
    cdef Py_ssize_t prune_length

    cdef SavedTensor save(self, array, bint keeps_values)
    cdef list take_unsealed(self)
    cdef int expose(self) except -1
    cdef int reclaim(self, PyObject* array) except -1
    cdef int increment(self) except -1
