cimport numpy as cnp
from numpy cimport ndarray

cpdef bint is_view(y, x) except -1
cpdef object broadcast_view(x, tuple shape, tuple axes)
cdef object slice_view(x, int axis, Py_ssize_t start, Py_ssize_t length, bint drops_axis)


cdef inline bint is_float_array(ndarray x) noexcept:
    return cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT or cnp.PyArray_TYPE(x) == cnp.NPY_DOUBLE


cdef inline bint have_same_float_spec(a, b) noexcept:
    """Return whether both are NumPy arrays of one shape, and both float32 or both float64."""
    if not (isinstance(a, ndarray) and isinstance(b, ndarray) and is_float_array(<ndarray>a)
            and cnp.PyArray_TYPE(<ndarray>a) == cnp.PyArray_TYPE(<ndarray>b)
            and (<ndarray>a).ndim == (<ndarray>b).ndim):
        return False
    cdef int axis
    for axis in range((<ndarray>a).ndim):
        if (<ndarray>a).shape[axis] != (<ndarray>b).shape[axis]:
            return False
    return True


cdef inline bint is_complex(x) except -1:
    if type(x) is ndarray:
        return cnp.PyArray_ISCOMPLEX(<ndarray>x)
    if type(x) is float or type(x) is int:
        return False
    return type(x) is complex or (hasattr(x, "dtype") and x.dtype.kind == "c")
