from fastgrad._kernels.loops.abi cimport MatrixView

cdef enum:
    QUERY_LANES = 32  # queries that are vectorized together
    QUERY_BLOCK = 2 * QUERY_LANES
    KEY_BLOCK = 128

# One head, with a row for each token. The rows of y, gq, gk and gv are contiguous.
cdef struct AttentionHead:
    Py_ssize_t queries
    Py_ssize_t keys
    Py_ssize_t key_size
    Py_ssize_t value_size
    MatrixView q
    MatrixView k
    MatrixView v
    MatrixView y
    MatrixView gq
    MatrixView gk
    MatrixView gv
    MatrixView gy
    MatrixView mask  # of bytes, queries by keys; its data is NULL where there is none
    char* statistics  # two rows: each query's maximum score, and 1 / its softmax denominator
    char* exponentials  # saved for backward if the head has one key block; otherwise NULL
    double scale
    bint is_causal
    bint accumulate  # whether the backward loop adds to gk and gv, or overwrites them
    bint skips_hidden  # a slower mode, in which hidden scores never multiply NaN or infinity

# Process `count` queries, at most QUERY_BLOCK. False means that a hidden score may have multiplied
# a non-finite value, and that the work must be repeated with `skips_hidden`.
ctypedef bint (*AttentionLoop)(
    const AttentionHead* head, Py_ssize_t first, Py_ssize_t count, char* scratch) noexcept nogil
