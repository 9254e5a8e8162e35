# cython: boundscheck=False
"""Settings with a process-wide default, which one thread or task can override.

One context variable holds a chain of scopes, so overriding several settings costs one update.
"""

cimport cython
from cpython.contextvars cimport PyContextVar_New, PyContextVar_Reset, PyContextVar_Set, get_value


cdef extern from *:
    """
    #define add_atomic(p, v) __atomic_add_fetch(p, v, __ATOMIC_RELAXED)
    """
    void add_atomic(Py_ssize_t* count, Py_ssize_t amount)

cdef object innermost_scope = PyContextVar_New(b"fastgrad", NULL)


cdef inline Scope skip_revoked(Scope scope):
    while scope is not None and scope.is_revoked:
        scope = scope.outer
    return scope


cdef inline Scope get_innermost_scope():
    return skip_revoked(<Scope>get_value(innermost_scope, None))


@cython.final
cdef class ContextSetting:
    def __init__(self, default):
        self.default = default

    cpdef object get(self):
        cdef Scope scope = get_innermost_scope() if self.scope_count else None
        while scope is not None:
            for i in range(len(scope.settings)):
                if scope.settings[i] is self:
                    return scope.values[i]
            scope = skip_revoked(scope.outer)
        return self.default

    def set(self, value):
        """Change the innermost override if there is one, or else the default."""
        cdef Scope scope = get_innermost_scope()
        while scope is not None and self not in scope.settings:
            scope = skip_revoked(scope.outer)
        if scope is None:
            self.default = value
        else:
            pairs = zip(scope.settings, scope.values)
            scope.values = tuple([value if setting is self else old for setting, old in pairs])


@cython.final
@cython.freelist(8)
@cython.no_gc_clear
cdef class Scope:
    def __dealloc__(self):
        for setting in self.settings or ():
            add_atomic(&(<ContextSetting>setting).scope_count, -1)

    cdef int exit(self) except -1:
        token, self.token = self.token, None
        if get_innermost_scope() is self:
            try:
                return PyContextVar_Reset(innermost_scope, token)  # tasks made inside keep it
            except ValueError:
                pass
        # A suspended generator exits out of order, or in another context.
        self.is_revoked = True
        return 0


cdef Scope enter_scope(tuple settings, tuple values):
    cdef Scope scope = Scope.__new__(Scope)
    scope.settings, scope.values, scope.outer = settings, values, get_innermost_scope()
    for setting in settings:
        add_atomic(&(<ContextSetting?>setting).scope_count, 1)
    scope.token = PyContextVar_Set(innermost_scope, scope)
    return scope


@cython.no_gc_clear
cdef class Override:
    """A reusable and reentrant context manager that overrides one setting.

    It is compiled, so that KeyboardInterrupt cannot arrive halfway through entering or exiting.
    """

    cdef tuple settings, values
    cdef list scopes

    def __cinit__(self, ContextSetting setting not None, value):
        self.settings, self.values, self.scopes = (setting,), (value,), []

    def __enter__(self):
        self.scopes.append(enter_scope(self.settings, self.values))

    def __exit__(self, *exception):
        cdef Scope scope = get_innermost_scope()
        while scope is not None and scope not in self.scopes:  # other threads may have entered
            scope = scope.outer
        if scope is None:
            scope = self.scopes.pop()
        else:
            self.scopes.remove(scope)
        scope.exit()

    def __dealloc__(self):
        for scope in self.scopes or ():  # an interrupt came just after `__enter__`
            (<Scope>scope).is_revoked = True
