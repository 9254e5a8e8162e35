# The job structs of convolution and pooling. Images are dense, and channels-last unless noted.
# A tap is one position of the kernel; taps are numbered in row-major order.

from fastgrad._kernels.loops.abi cimport GemmArgs, Range

# One spatial axis of a `Window`.
cdef struct WindowAxis:
    Py_ssize_t input_size
    Py_ssize_t output_size
    Py_ssize_t kernel_size
    Py_ssize_t stride
    Py_ssize_t pad
    Py_ssize_t dilation

cdef struct MaxPoolArgs:
    WindowAxis height
    WindowAxis width
    Py_ssize_t channels
    char* images
    char* pooled
    char* argmax  # the tap of each maximum
    bint is_argmax_wide  # Py_ssize_t, and otherwise unsigned char

cdef enum:
    MAX_POOL_SEGMENT_SIZE = 2048  # argmax indices that are converted at once
    MAX_POOL_CHANNELS = 1 << 16  # a segment has at least one pixel, and must fit the scratch buffer

# Images in C order, and their patches as (N, C, KH, KW, OH, OW).
cdef struct Im2colArgs:
    WindowAxis height
    WindowAxis width
    char* images
    char* patches
    bint is_transposed  # col2im: sum the patches into the images

# Output pixel (i, j) is `scale` times the sum of the input over row_ranges[i] x column_ranges[j].
cdef struct WindowSumArgs:
    const char* input
    char* output
    Py_ssize_t channels
    Py_ssize_t input_height
    Py_ssize_t input_width
    Py_ssize_t output_height
    Py_ssize_t output_width
    const Range* row_ranges
    const Range* column_ranges
    double scale

# A transposed convolution as a GEMM that yields patches, which are summed into `padded_output`.
cdef struct Col2imArgs:
    GemmArgs gemm  # of one image, with a row for each window
    char* padded_output
    Py_ssize_t image_size
    const Py_ssize_t* window_offsets
    const Py_ssize_t* segment_offsets  # of the contiguous segments of a window
    Py_ssize_t segment_count
    Py_ssize_t segment_length

# Block sizes of the Winograd loops. A block is POINT_COUNT matrices, and three blocks share the
# scratch buffer and the L2 cache: POINT_COUNT * 4 * (tiles * (inputs + outputs) + inputs * outputs)
# bytes. Shared filters need no scratch. Channel blocks are multiples of 16, and the forward tile
# blocks are multiples of MR.
cdef enum:
    OUTPUT_TILE_SIZE = 4
    POINT_COUNT = 36
    OUTPUT_BLOCK = 64
    INPUT_BLOCK = 32
    TILE_BLOCK = 48
    SHARED_INPUT_BLOCK = 64  # with `shared_filters`
    SHARED_TILE_BLOCK = 24
    GRADIENT_TILE_BLOCK = 32
    PLANE_PADDING = 16  # floats between the matrices, which would otherwise share cache sets

# Per output channel, the maximum and the sum over input channels of a filter's magnitude.
cdef struct FilterNorms:
    float maxima[OUTPUT_BLOCK]
    float sums[OUTPUT_BLOCK]

cdef struct FloatImages:
    float* data
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t channels

# A 3x3 convolution from x to y, or the gradient of its weights from x and y's gradient.
cdef struct WinogradArgs:
    FloatImages x
    FloatImages y
    Py_ssize_t pad_top
    Py_ssize_t pad_left
    Py_ssize_t tile_rows
    Py_ssize_t tile_columns
    Py_ssize_t tile_count  # in the whole batch
    Py_ssize_t tile_block
    Py_ssize_t input_block  # channels: a multiple of the vector length, as is `output_block`
    Py_ssize_t output_block
    float* weights  # for a gradient: the weight and bias gradients of each slice of the batch
    bint is_transposed  # the weights are (inputs, outputs, 3, 3), and flipped
    float* shared_filters  # every block of the weights, transformed; or NULL
    FilterNorms* shared_norms  # one for each block of `shared_filters`
    const float* bias
    Py_ssize_t split_k_count  # slices of the batch, whose gradients are summed afterwards
    # Multiply-adds left for direct recomputation. Below 0, the job's results are invalid.
    long long direct_budget
