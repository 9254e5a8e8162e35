"""im2col and its transpose, col2im."""

cimport numpy as cnp
from numpy cimport ndarray

from fastgrad._kernels.drivers.copy cimport require_contiguous
from fastgrad._kernels.drivers.image_layout cimport check_shape, get_window_axis
from fastgrad._kernels.loops.windows_abi cimport Im2colArgs
from fastgrad._kernels.runtime.allocator cimport empty
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.runtime.operands cimport get_kernel_type_of
from fastgrad._kernels.runtime.thread_pool cimport Task, parallel_for

from fastgrad._kernels.reference import windows as reference

cnp.import_array()

cdef KernelTable im2col_loop = lookup_kernel("im2col")


def im2col(x, window, bint is_transposed):
    """Return the patches of `x` as (N, C, KH, KW, OH, OW) or, if transposed, sum such patches."""
    cdef int type_number = get_kernel_type_of(x)
    if not (type_number and x.size):
        return (reference.col2im if is_transposed else reference.im2col)(x, window)
    cdef tuple images_shape = x.shape[:2] + window.input_size
    cdef tuple patches_shape = x.shape[:2] + window.kernel_size + window.output_size
    check_shape(x, patches_shape if is_transposed else images_shape)
    cdef ndarray source = require_contiguous(x, type_number)
    cdef ndarray target = empty(images_shape if is_transposed else patches_shape, source.descr)
    cdef ndarray images = target if is_transposed else source
    cdef ndarray patches = source if is_transposed else target
    cdef Im2colArgs job
    job.height, job.width = get_window_axis(window, 0), get_window_axis(window, 1)
    job.images, job.patches, job.is_transposed = images.data, patches.data, is_transposed
    cdef Py_ssize_t item_count = source.shape[0] * source.shape[1]
    parallel_for(<Task>im2col_loop.by_dtype[type_number == cnp.NPY_DOUBLE], &job, item_count,
                 0.2 * cnp.PyArray_SIZE(patches) / item_count + 20)
    return target
