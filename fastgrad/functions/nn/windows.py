"""Sliding windows: validation of their geometry, im2col and col2im."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from fastgrad._kernels.drivers import im2col as kernels
from fastgrad._kernels.types import Array
from fastgrad._kernels.window import Size, Window
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.array.shapes import reshape, transpose

type Sizes = int | Sequence[int]

MAX_SIZE = 2**31 - 1  # keeps the kernels' offsets far from overflow


def pair(x: Any) -> Size:
    """Return ``(x, x)`` for one integer, and two integers as a tuple.

    Examples
    --------
    >>> from fastgrad.functions.nn.windows import pair
    >>> pair(3), pair([1, 2])
    ((3, 3), (1, 2))
    """
    return normalize_pair("pair", "x", x)


def normalize_pair(op: str, name: str, value: Any) -> Size:
    if type(value) is int:
        return value, value
    try:
        is_sequence = isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0
        first, second = value if is_sequence else (value, value)
        return operator.index(first), operator.index(second)
    except (TypeError, ValueError) as error:
        message = f"{op}: {name} must be one integer or two, not {value!r}."
        raise type(error)(message) from None


def get_conv_outsize(
    input_size: int, kernel_size: int, stride: int, pad: int, dilation: int = 1
) -> int:
    """Return the length of a convolution's or a pooling's result along one axis."""
    if stride < 1:
        raise ValueError(f"get_conv_outsize: stride must be at least 1, not {stride}.")
    return (input_size + 2 * pad - dilation * (kernel_size - 1) - 1) // stride + 1


def get_deconv_outsize(size: int, k: int, s: int, p: int, dilation: int = 1) -> int:
    """Return the smallest input length that kernel size k, stride s and pad p map to `size`."""
    return s * (size - 1) + dilation * (k - 1) + 1 - 2 * p


def make_window(
    op: str, shape: tuple[int, ...], kernel: Sizes, stride: Sizes, pad: Sizes, dilation: Sizes = 1
) -> Window:
    """Return the validated geometry of a window over images of `shape`."""
    if len(shape) != 4:
        raise ValueError(f"{op}: x must be (batch, channels, height, width), not {shape}.")
    return make_validated_window(
        op,
        shape[2:],
        normalize_pair(op, "kernel_size", kernel),
        normalize_pair(op, "stride", stride),
        normalize_pair(op, "pad", pad),
        normalize_pair(op, "dilation", dilation),
    )


@functools.lru_cache(maxsize=512)
def make_validated_window(
    op: str, image: Size, kernel: Size, stride: Size, pad: Size, dilation: Size
) -> Window:
    def format_size(size: Size) -> Size | int:
        return size[1] if op == "conv1d" else size

    for name, size, minimum in (
        ("kernel_size", kernel, 1),
        ("stride", stride, 1),
        ("pad", pad, 0),
        ("dilation", dilation, 1),
        ("the image size", image, 1),
    ):
        if min(size) < minimum or max(size) > MAX_SIZE:
            raise ValueError(
                f"{op}: {name} must be from {minimum} to {MAX_SIZE}, not {format_size(size)}."
            )
    height, width = map(get_conv_outsize, image, kernel, stride, pad, dilation, strict=True)
    if height < 1 or width < 1:
        raise ValueError(
            f"{op}: a kernel of size {format_size(kernel)} with dilation {format_size(dilation)} "
            f"does not fit in an input of size {format_size(image)} with pad {format_size(pad)}; "
            "add padding."
        )
    return Window(image, (height, width), kernel, stride, pad, dilation)


class WindowOp(Op):
    """An op on the windows of images. The result has the axis names of the first input."""

    window: Window

    def output_names(self, x: Variable, *others: Variable) -> Any:
        return x.names


class Im2col(WindowOp):
    """Extracts the patches of images or, if transposed, sums patches into images (col2im)."""

    is_transposed: bool
    saved_for_backward, takes_complex = (), True

    def output_names(self, x: Variable, *others: Variable) -> None:
        return None

    def forward(self, x: Array) -> Array:
        return kernels.im2col(x, self.window, self.is_transposed)

    def backward(self, gy: Variable) -> Variable:
        return Im2col(self.window, not self.is_transposed)(gy)


def get_matrix_shape(shape: tuple[int, ...], window: Window) -> Size:
    return shape[0] * math.prod(window.output_size), shape[1] * window.tap_count


def im2col(
    x: Any, kernel_size: Sizes, stride: Sizes = 1, pad: Sizes = 0, to_matrix: bool = True
) -> Variable:
    """Return every window of the images x, which are (N, C, H, W).

    The result is (N * OH * OW, C * KH * KW), or (N, C, KH, KW, OH, OW) without `to_matrix`.

    Examples
    --------
    >>> F.im2col(np.arange(6).reshape(1, 1, 2, 3), 2).data
    array([[0, 1, 3, 4],
           [1, 2, 4, 5]])
    """
    x = as_operand(x)
    window = make_window("im2col", x.shape, kernel_size, stride, pad)
    patches: Variable = Im2col(window, False)(x)
    if not to_matrix:
        return patches
    return reshape(transpose(patches, (0, 4, 5, 1, 2, 3)), get_matrix_shape(x.shape, window))


def col2im(
    x: Any,
    input_shape: Sequence[int],
    kernel_size: Sizes,
    stride: Sizes = 1,
    pad: Sizes = 0,
    to_matrix: bool = True,
) -> Variable:
    """Add the windows x, laid out as `im2col` gives them, into images of `input_shape`."""
    x, shape = as_operand(x), tuple(map(operator.index, input_shape))
    window = make_window("col2im", shape, kernel_size, stride, pad)
    patches_shape = (*shape[:2], *window.kernel_size, *window.output_size)
    expected = get_matrix_shape(shape, window) if to_matrix else patches_shape
    if x.shape != expected:
        raise ValueError(f"col2im: the windows of {shape} have shape {expected}, not {x.shape}.")
    if to_matrix:
        x = reshape(x, (shape[0], *window.output_size, shape[1], *window.kernel_size))
        x = transpose(x, (0, 3, 4, 5, 1, 2))
    return Im2col(window, True)(x)
