# A batch of 8-bit images, gathered and scaled in one pass.

from fastgrad._kernels.loops.pixels_abi cimport GatherPixelsArgs


cdef extern from * nogil:
    void prefetch_pixels "__builtin_prefetch" (const void* address)

cdef enum:
    PIXEL_PREFETCH_ROWS = 3
    PIXEL_PREFETCH_BYTES = 1024  # the hardware prefetcher covers the rest of a row


cdef inline void scale_pixels(
    float* out, const unsigned char* row, Py_ssize_t n, float mean, float std,
) noexcept nogil:
    for j in range(n):
        out[j] = (<float>row[j] - mean) / std


cdef void gather_pixels(
    const GatherPixelsArgs* args, Py_ssize_t start, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    cdef const unsigned char* row
    cdef float* out
    cdef float mean, std
    cdef Py_ssize_t n = args.channel_size, size = args.channels * n
    for i in range(start, stop):
        if i + PIXEL_PREFETCH_ROWS < stop:  # shuffled rows are each a cache miss
            row = args.source + args.indices[i + PIXEL_PREFETCH_ROWS] * size
            for line in range(min(size, <Py_ssize_t>PIXEL_PREFETCH_BYTES) // 64 + 1):
                prefetch_pixels(row + 64 * line)
            prefetch_pixels(row + size - 1)
        row, out = args.source + args.indices[i] * size, args.out + i * size
        for channel in range(args.channels):
            mean, std = args.means[channel], args.stds[channel]
            scale_pixels(out, row, n if n < 64 else n - n % 64, mean, std)
            if n > 64 and n % 64:  # an overlapping vector is faster than a scalar tail
                scale_pixels(out + n - 64, row + n - 64, 64, mean, std)
            row, out = row + n, out + n


register("gather_pixels", <void*>gather_pixels, <void*>gather_pixels)
