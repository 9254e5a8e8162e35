"""Reference convolution and pooling, on NCHW arrays.

No temporary grows with the kernel size times the image size: pooling is separable, and a
convolution unfolds a bounded block of taps at a time.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgrad._kernels.devices import get_array_module
from fastgrad._kernels.reference.precision import as_reference
from fastgrad._kernels.types import Array
from fastgrad._kernels.window import Window

# The patches of one block of taps have at most this many elements per element of the input and the
# output, or else MIN_PATCH_BUDGET elements.
PATCH_BUDGET_RATIO = 16
MIN_PATCH_BUDGET = 1 << 20


def iterate_taps(window: Window, axis: int) -> Iterator[tuple[int, slice, slice]]:
    """Yield each tap of an axis, the windows in which it is inside the image, and its pixels."""
    input_size, output_size, kernel_size, stride, pad, dilation = (field[axis] for field in window)
    for tap in range(kernel_size):
        shift = tap * dilation - pad
        start = max(0, -(shift // stride))
        stop = min(output_size, (input_size - 1 - shift) // stride + 1)
        if start < stop:
            pixels = slice(start * stride + shift, stop * stride + shift, stride)
            yield tap, slice(start, stop), pixels


def iterate_windows(window: Window, axis: int) -> Iterator[tuple[int, slice]]:
    """Yield each undilated window of an axis, and its pixels inside the image."""
    for index in range(window.output_size[axis]):
        start = index * window.stride[axis] - window.pad[axis]
        yield index, slice(max(start, 0), max(start + window.kernel_size[axis], 0))


def iterate_patch_indices(window: Window) -> Iterator[tuple[Any, Any]]:
    """Yield pairs of indices, into the patches and into the images, that select the same pixels."""
    for (i, window_rows, rows), (j, window_columns, columns) in itertools.product(
        iterate_taps(window, 0), iterate_taps(window, 1)
    ):
        yield (..., i, j, window_rows, window_columns), (..., rows, columns)


def copy_patches(patches: Array, x: Array, window: Window) -> None:
    for patch_index, pixel_index in iterate_patch_indices(window):
        patches[patch_index] = x[pixel_index]


def im2col(x: Array, window: Window) -> Array:
    """Return the patches of `x`, as (N, C, KH, KW, OH, OW)."""
    shape = (*x.shape[:2], *window.kernel_size, *window.output_size)
    patches = np.zeros_like(x, shape=shape, order="C")
    copy_patches(patches, x, window)
    return patches


def add_patches(x: Array, patches: Array, window: Window) -> None:
    for patch_index, pixel_index in iterate_patch_indices(window):
        x[pixel_index] += patches[patch_index]


@as_reference
def col2im(patches: Array, window: Window) -> Array:
    x = np.zeros_like(patches, shape=(*patches.shape[:2], *window.input_size), order="C")
    add_patches(x, patches, window)
    return x


def split_kernel(
    window: Window, batch_size: int, inputs: int, outputs: int
) -> Iterator[tuple[Any, Window]]:
    """Yield blocks of taps within the patch budget, as an index into `W` and a smaller window."""
    pixel_count, window_count = math.prod(window.input_size), math.prod(window.output_size)
    operand_size = batch_size * (inputs * pixel_count + outputs * window_count)
    budget = max(PATCH_BUDGET_RATIO * operand_size, MIN_PATCH_BUDGET)
    block_size = max(budget // max(batch_size * inputs * window_count, 1), 1)
    height, width = window.kernel_size
    block_height, block_width = max(block_size // width, 1), min(block_size, width)
    for i, j in itertools.product(range(0, height, block_height), range(0, width, block_width)):
        kernel_size = min(block_height, height - i), min(block_width, width - j)
        pad = window.pad[0] - i * window.dilation[0], window.pad[1] - j * window.dilation[1]
        index = ..., slice(i, i + block_height), slice(j, j + block_width)
        yield index, window._replace(kernel_size=kernel_size, pad=pad)


def as_group_matrices(x: Array, groups: int, column_axis: int = 2) -> Array:
    """Reshape (N, C, ...) to (N, groups, rows, columns); columns start at `column_axis`."""
    rows, columns = math.prod(x.shape[1:column_axis]), math.prod(x.shape[column_axis:])
    return x.reshape(len(x), groups, rows // groups, columns)


@as_reference
def convolve(x: Array, W: Array, b: Array | None, window: Window, groups: int) -> Array:
    terms = (
        as_group_matrices(W[None][taps], groups) @ as_group_matrices(im2col(x, block), groups, 4)
        for taps, block in split_kernel(window, len(x), x.shape[1], len(W))
    )
    y = sum(terms, next(terms)).reshape(len(x), len(W), *window.output_size)
    return y if b is None else y + b[:, None, None]


@as_reference
def deconvolve(y: Array, W: Array, b: Array | None, window: Window, groups: int) -> Array:
    leading_shape, x = (len(y), W.shape[1] * groups), None
    y_matrices = as_group_matrices(y, groups)
    for taps, block in split_kernel(window, *leading_shape, len(W)):
        patches = as_group_matrices(W[None][taps], groups).swapaxes(2, 3) @ y_matrices
        patches = patches.reshape(*leading_shape, *block.kernel_size, *window.output_size)
        if x is None:
            x = col2im(patches, block)
        else:
            add_patches(x, patches, block)
    return x if b is None else x + b[:, None, None]


@as_reference
def compute_weight_gradient(x: Array, gy: Array, window: Window, groups: int) -> Array:
    leading_shape = gy.shape[1], x.shape[1] // groups
    gW = np.empty_like(x, np.result_type(x, gy), "C", shape=(*leading_shape, *window.kernel_size))
    # The batch joins the summed axis; otherwise each image would need its own copy of gW.
    gy_matrices = as_group_matrices(gy.swapaxes(0, 1)[None], groups)
    for taps, block in split_kernel(window, len(x), x.shape[1], gy.shape[1]):
        shape = (x.shape[1], *block.kernel_size, len(x), *window.output_size)
        patches = np.zeros_like(x, shape=shape, order="C")
        copy_patches(np.moveaxis(patches, 3, 0), x, block)
        product = gy_matrices @ as_group_matrices(patches[None], groups, 4).swapaxes(2, 3)
        gW[taps] = product.reshape(*leading_shape, *block.kernel_size)
    return gW


def sum_windows_along(x: Array, window: Window, axis: int, is_transposed: bool) -> Array:
    """Sum the windows of one spatial axis, with a loop over its taps or its windows."""
    x = x.swapaxes(2 + axis, 3)
    length = (window.input_size if is_transposed else window.output_size)[axis]
    y = np.zeros_like(x, shape=(*x.shape[:3], length))
    if window.kernel_size[axis] <= window.output_size[axis]:
        for _, windows, pixels in iterate_taps(window, axis):
            target, source = (pixels, windows) if is_transposed else (windows, pixels)
            y[..., target] += x[..., source]
    else:
        for index, pixels in iterate_windows(window, axis):
            if is_transposed:
                y[..., pixels] += x[..., index, None]
            else:
                y[..., index] = x[..., pixels].sum(axis=3)
    return y.swapaxes(2 + axis, 3)


@as_reference
def average_pool(x: Array, window: Window, is_transposed: bool) -> Array:
    x = x * (1 / window.tap_count)  # scaling first prevents overflow
    return sum_windows_along(
        sum_windows_along(x, window, 1, is_transposed), window, 0, is_transposed
    )


def get_window_starts(window: Window, axis: int, template: Array) -> Array:
    """Return the input index of tap 0 in each window of an axis, on the device of `template`."""
    indices = get_array_module(template).arange(window.output_size[axis])
    return indices * window.stride[axis] - window.pad[axis]


def find_argmax_along(x: Array, window: Window, axis: int) -> Array:
    """Return the input index of the first maximum, or NaN, in each window of one spatial axis."""
    x = x.swapaxes(2 + axis, 3)
    starts = get_window_starts(window, axis, x)
    first_pixels = np.maximum(starts, 0)
    argmax = np.broadcast_to(first_pixels, (*x.shape[:3], len(starts))).copy()
    if window.kernel_size[axis] <= window.output_size[axis]:
        maxima = x[..., first_pixels]
        for tap, windows, pixels in iterate_taps(window, axis):
            best, candidate = maxima[..., windows], x[..., pixels]
            is_greater = ~(candidate <= best) & (best == best)
            np.copyto(best, candidate, where=is_greater)
            np.copyto(argmax[..., windows], starts[windows] + tap, where=is_greater)
    else:
        for index, pixels in iterate_windows(window, axis):
            argmax[..., index] += x[..., pixels].argmax(axis=3)
    return argmax.swapaxes(2 + axis, 3)


@as_reference
def find_argmax(x: Array, window: Window) -> Array:
    """Return the row-major index, within its window, of the first maximum or NaN of each."""
    columns = find_argmax_along(x, window, 1)
    rows = find_argmax_along(np.take_along_axis(x, columns, 3), window, 0)
    tap_columns = np.take_along_axis(columns, rows, 2) - get_window_starts(window, 1, x)
    tap_rows = rows - get_window_starts(window, 0, x)[:, None]
    return tap_rows * window.kernel_size[1] + tap_columns


def get_flat_pixel_indices(argmax: Array, window: Window) -> Array:
    """Return the index of each pixel at `argmax` in the flattened images."""
    (batch_size, channels), (height, width) = argmax.shape[:2], window.input_size
    planes = get_array_module(argmax).arange(batch_size * channels)
    tap_rows, tap_columns = divmod(argmax.astype(np.intp, copy=False), window.kernel_size[1])
    rows = tap_rows + get_window_starts(window, 0, argmax)[:, None]
    columns = tap_columns + get_window_starts(window, 1, argmax)
    return (planes.reshape(batch_size, channels, 1, 1) * height + rows) * width + columns


def gather_by_argmax(x: Array, argmax: Array, window: Window) -> Array:
    return x.ravel()[get_flat_pixel_indices(argmax, window)]


@as_reference
def scatter_by_argmax(y: Array, argmax: Array, window: Window) -> Array:
    x = np.zeros_like(y, shape=(*y.shape[:2], *window.input_size), order="C")
    get_array_module(y).add.at(x.ravel(), get_flat_pixel_indices(argmax, window).ravel(), y.ravel())
    return x
