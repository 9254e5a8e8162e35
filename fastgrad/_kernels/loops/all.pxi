from libc.stdint cimport uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport labs
from libc.string cimport memcpy, memset

from fastgrad._kernels.loops.abi cimport (
    CACHE_LINE, MAX, MIN, SUM, MR, ReduceOp, MatrixView, GemmArgs, Range, count_blocks,
    prefetch, real)

ADDRESSES = {}


cdef register(str name, void* for_float, void* for_double):
    ADDRESSES[name] = <uintptr_t>for_float, <uintptr_t>for_double


include "memoryviews.pxi"
include "simd.pxi"
include "scalar_math.pxi"
include "scalar_special.pxi"
include "trigonometry.pxi"
include "elementwise.pxi"
include "elementwise_arithmetic.pxi"
include "elementwise_selection.pxi"
include "elementwise_special.pxi"
include "copy.pxi"
include "reduce.pxi"
include "gemm_microkernel.pxi"
include "gemm_pack.pxi"
include "gemv.pxi"
include "gemm.pxi"
include "softmax.pxi"
include "optimizer_update.pxi"
include "checksum.pxi"
include "gather_scatter.pxi"
include "scans.pxi"
include "argmax.pxi"
include "depthwise.pxi"
include "col2im.pxi"
include "winograd_transforms.pxi"
include "winograd_accuracy.pxi"
include "winograd.pxi"
include "max_pool.pxi"
include "average_pool.pxi"
include "im2col.pxi"
include "normalization.pxi"
include "dropout.pxi"
include "losses.pxi"
include "recurrent.pxi"
include "image_batch.pxi"
include "attention.pxi"
