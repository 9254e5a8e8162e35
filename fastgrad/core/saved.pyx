"""Detection of in-place changes to the arrays that the backward pass reads.

A library write increments the buffer's version. A write through a NumPy alias shows only in a
checksum, so a saved array is hashed as soon as code outside the library can reach its buffer.
"""

cimport cython
from cpython.weakref cimport PyWeakref_NewRef
from numpy cimport ndarray

from fastgrad._kernels.runtime.allocator cimport is_unaliased, is_uniquely_referenced
from fastgrad._kernels.runtime.checksum cimport compute_checksum

from fastgrad._kernels.devices import have_equal_bytes


cdef extern from *:
    """
    static int64_t sequence_number;
    """
    int64_t increment_sequence_number "__atomic_add_fetch(&sequence_number, 1, __ATOMIC_RELAXED)"


cpdef int64_t next_sequence_number() noexcept:
    """Return a process-wide, increasing number, which orders recorded ops and writes."""
    return increment_sequence_number


cdef class LazyArray:
    """A value whose shape and dtype are known, and whose elements are computed on demand."""

    cpdef object materialize(self):
        raise NotImplementedError


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class SavedTensor:
    """The state of one array at the time when an op saved it."""

    cdef int seal(self) except -1:
        """Capture the contents, before a write can change them."""
        array = self.array.materialize() if isinstance(self.array, LazyArray) else self.array
        # Hashing a GPU array would synchronize the device in the forward pass.
        if self.keeps_values or not isinstance(array, ndarray):
            self.array = array.copy("K")
        else:
            self.checksum, self.array = compute_checksum(array), None
        self.is_sealed = True
        return 0

    cdef bint matches(self, VersionCounter counter, array) except -1:
        if counter is None or counter.version != self.version:
            return False
        if not self.is_sealed:
            return True
        if self.array is None:
            return compute_checksum(array) == self.checksum
        return have_equal_bytes(array, self.array)


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class VersionCounter:
    """The write history of one buffer, shared by the Variables that view it."""

    cdef SavedTensor save(self, array, bint keeps_values):
        cdef SavedTensor displaced, saved = self.latest
        if saved is not None and saved.array is array and saved.keeps_values == keeps_values:
            return saved
        saved = SavedTensor.__new__(SavedTensor)
        saved.array, saved.version, saved.keeps_values = array, self.version, keeps_values
        if self.is_exposed:
            saved.seal()
            return saved
        with cython.critical_section(self):
            displaced, self.latest = self.latest, saved
            if displaced is not None:
                if self.earlier is None or len(self.earlier) > self.prune_length:
                    self.earlier = [entry for entry in self.earlier or () if entry() is not None]
                    self.prune_length = 2 * len(self.earlier) + 16
                self.earlier.append(PyWeakref_NewRef(displaced, None))
        return saved

    cdef list take_unsealed(self):
        with cython.critical_section(self):
            latest, earlier, self.latest, self.earlier = self.latest, self.earlier, None, None
        alive = [x for entry in earlier or () if (x := entry()) is not None]
        return alive if is_uniquely_referenced(<PyObject*>latest) else [latest, *alive]

    cdef int expose(self) except -1:
        cdef SavedTensor saved
        self.is_exposed = True
        if self.latest is not None:
            for saved in self.take_unsealed():
                saved.seal()
        return 0

    cdef int reclaim(self, PyObject* array) except -1:
        """Stop hashing the buffer if the caller's reference to `array` is the only way to it."""
        if self.is_exposed and is_unaliased(array):
            self.is_exposed = False
        return 0

    cdef int increment(self) except -1:
        cdef SavedTensor saved
        self.version = next_sequence_number()
        if self.latest is not None:
            for saved in self.take_unsealed():
                if saved.keeps_values:
                    saved.seal()
        return 0
