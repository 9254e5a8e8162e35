# Two C-contiguous arrays, viewed around one axis: `x` as (outer, length, inner) and `y` as
# (outer, count, inner). Scatter writes `x`; the other loops write `y`.
cdef struct AxisArgs:
    void* x
    void* y
    Py_ssize_t outer
    Py_ssize_t length
    Py_ssize_t count
    Py_ssize_t inner
    const Py_ssize_t* indices  # in [0, length): `count` of them, or y's shape if `is_along_axis`
    bint is_along_axis
    bint overwrite  # scatter assigns instead of adding; not supported with `is_along_axis`
    bint reverse  # scan from the end, or search for the minimum
    Py_ssize_t block_count  # work items for each outer index
