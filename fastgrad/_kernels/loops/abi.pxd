# The signatures through which the drivers call the loops. Strides count elements, not bytes.

cdef extern from * nogil:
    """
    #define prefetch(p) __builtin_prefetch(p, 0, 2)
    """
    void prefetch(const void* address)

ctypedef fused real:
    float
    double

cdef enum:
    CACHE_LINE = 64
    SCRATCH_BYTES = 1 << 20  # the thread pool's scratch memory for each task

ctypedef void (*MapLoop)(
    Py_ssize_t n, void* y, const void* a, const void* b, const void* c) noexcept nogil

ctypedef void (*CopyLoop)(
    void* target, Py_ssize_t target_stride, const void* source, Py_ssize_t rows,
    Py_ssize_t columns, Py_ssize_t row_stride, Py_ssize_t column_stride) noexcept nogil

cdef enum ReduceOp:
    SUM
    MAX
    MIN

ctypedef void (*ReduceLoop)(
    ReduceOp op, void* out, const void* x, Py_ssize_t rows, Py_ssize_t columns,
    bint overwrite) noexcept nogil

# Element (i, j) is data[i * row_stride + j * column_stride]. An offset table that is not NULL
# replaces its stride, so that a convolution is an implicit GEMM with no im2col copy.
cdef struct MatrixView:
    char* data
    Py_ssize_t row_stride
    Py_ssize_t column_stride
    const Py_ssize_t* row_offsets
    const Py_ssize_t* column_offsets

# c = a @ b + bias, or c += a @ b. `a` may have both offset tables, `b` and `c` only `row_offsets`.
# The rows of `c`, the rows of a `b` that has `row_offsets`, and `bias` are contiguous.
cdef struct GemmArgs:
    Py_ssize_t m
    Py_ssize_t n
    Py_ssize_t k
    MatrixView a
    MatrixView b
    MatrixView c
    const char* bias
    bint accumulate

cdef struct Range:
    Py_ssize_t start
    Py_ssize_t stop

cdef enum:
    MR = 6  # rows of the GEMM microkernel's tile
    GEMM_SCRATCH_BYTES = 3 << 17  # the part of the scratch buffer that a GemmLoop uses

ctypedef void (*GemmLoop)(
    const GemmArgs* args, Range rows, Range columns, Range k_range, char* scratch) noexcept nogil

ctypedef void (*UpdateLoop)(
    Py_ssize_t n, void* param, const void* grad, void* first, void* second,
    const double* settings) noexcept nogil

ctypedef unsigned long long (*HashLoop)(const void* data, Py_ssize_t words) noexcept nogil


cdef inline Py_ssize_t count_blocks(Py_ssize_t length, Py_ssize_t size) noexcept nogil:
    return (length + size - 1) // size
