cimport cython


@cython.final
cdef class ContextSetting:
    cdef object default
    # Counts live Scopes rather than entered ones, because a task keeps those that it inherits.
    cdef Py_ssize_t scope_count

    cpdef object get(self)

    cdef inline object read(self):
        return self.get() if self.scope_count else self.default

    cdef inline bint is_on(self) except -1:
        return self.get() is True if self.scope_count else self.default is True


@cython.final
cdef class Scope:
    cdef tuple settings, values
    cdef Scope outer
    cdef object token
    cdef bint is_revoked

    cdef int exit(self) except -1


# Override each of `settings` in the current context, until the result's `exit` is called.
cdef Scope enter_scope(tuple settings, tuple values)
