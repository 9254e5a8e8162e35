cdef enum:
    LOSS_BLOCK = 1024

cdef enum LossKind:
    MEAN_SQUARED_ERROR
    SIGMOID_CROSS_ENTROPY
    BINARY_CROSS_ENTROPY

# Contiguous predictions and targets. Losses and gradients are multiplied by `scale`.
cdef struct LossArgs:
    LossKind loss
    const void* x
    const void* t
    void* gx  # gx and gt are NULL if they are not needed
    void* gt
    void* sums  # one for each LOSS_BLOCK of values
    Py_ssize_t size
    double scale
