# Row i of `out` is (source[indices[i]] - means) / stds. Its shape is (channels, channel_size).
cdef struct GatherPixelsArgs:
    float* out
    const unsigned char* source
    const Py_ssize_t* indices
    Py_ssize_t channels
    Py_ssize_t channel_size
    const float* means
    const float* stds
