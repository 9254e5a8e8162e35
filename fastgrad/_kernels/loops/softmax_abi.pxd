# Contiguous rows of `classes` values. A work item is one row.
cdef struct SoftmaxArgs:
    Py_ssize_t classes
    const void* x  # the logits; in the backward loop, the output of the forward loop
    const void* gy  # read by the backward loop only
    void* out
    bint is_log

cdef struct CrossEntropyArgs:
    Py_ssize_t classes
    const void* x
    const void* targets  # of x's shape, or NULL if there are labels
    const Py_ssize_t* labels
    Py_ssize_t ignore_label
    void* losses  # one per row
    void* gx  # NULL if it is not needed
    double smoothing
    double scale  # multiplies gx
