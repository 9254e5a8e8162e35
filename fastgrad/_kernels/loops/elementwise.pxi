# Elementwise kernels over contiguous blocks: y = f(a, b, c), where y overlaps no input.
# A kernel is a scalar function, a table entry that inlines it into one of the three loops below,
# and a `register_map` call. The scalar function must compile to selects, not branches or calls.

cdef extern from *:
    """
    /* Loop overhead dominates the cheapest kernels. Clang unrolls them by itself, and before GCC 12
       this attribute resets the other optimization options. */
    #if defined(__clang__) || __GNUC__ < 12
    #define unrolled void
    #else
    #define unrolled __attribute__((optimize("unroll-loops"))) void
    #endif
    """
    ctypedef void unrolled

ctypedef void (*FloatKernel)(Py_ssize_t, float*, float*, float*, float*) noexcept nogil
ctypedef void (*DoubleKernel)(Py_ssize_t, double*, double*, double*, double*) noexcept nogil

ELEMENTWISE_SPECS = {}  # name: (arity, estimated nanoseconds per float32 element)


cdef register_map(str name, int arity, double cost, FloatKernel for_float, DoubleKernel for_double):
    register(name, <void*>for_float, <void*>for_double)
    ELEMENTWISE_SPECS[name] = arity, cost


cdef inline void map_unary(
    real (*function)(real) noexcept nogil, Py_ssize_t n, real* output, const real* first,
) noexcept nogil:
    cdef real[::1] y = borrow_1d(output, n)
    cdef const real[::1] a = borrow_1d(first, n)
    for i in range(n):
        y[i] = function(a[i])


cdef inline void map_binary(
    real (*function)(real, real) noexcept nogil, Py_ssize_t n, real* output, const real* first,
    const real* second,
) noexcept nogil:
    cdef real[::1] y = borrow_1d(output, n)
    cdef const real[::1] a = borrow_1d(first, n), b = borrow_1d(second, n)
    for i in range(n):
        y[i] = function(a[i], b[i])


cdef inline void map_ternary(
    real (*function)(real, real, real) noexcept nogil, Py_ssize_t n, real* output,
    const real* first, const real* second, const real* third,
) noexcept nogil:
    cdef real[::1] y = borrow_1d(output, n)
    cdef const real[::1] a = borrow_1d(first, n), b = borrow_1d(second, n), c = borrow_1d(third, n)
    for i in range(n):
        y[i] = function(a[i], b[i], c[i])


cdef void convert(Py_ssize_t n, real* output, void* source, void* b, void* c) noexcept nogil:
    """Cast from the other floating-point type."""
    cdef real[::1] y = borrow_1d(output, n)
    cdef const float[::1] floats = borrow_1d(<float*>source, n if real is double else 0)
    cdef const double[::1] doubles = borrow_1d(<double*>source, n if real is float else 0)
    for i in range(n):
        y[i] = <real>doubles[i] if real is float else <real>floats[i]


register("convert", <void*>convert[float], <void*>convert[double])
