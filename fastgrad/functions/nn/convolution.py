"""Convolution, its transpose and its weight gradient: three ops that differentiate each other."""

import operator
from typing import Any

from fastgrad._kernels.drivers import convolution as kernels
from fastgrad._kernels.types import Array
from fastgrad._kernels.window import Window
from fastgrad.core.function import FusedOp
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.array.shapes import reshape
from fastgrad.functions.linalg.matmul import get_bilinear_saved_indices
from fastgrad.functions.math.reductions import Sum
from fastgrad.functions.nn.windows import (
    Sizes,
    WindowOp,
    get_deconv_outsize,
    make_window,
    normalize_pair,
)

SUM_PER_CHANNEL = Sum((0, 2, 3), False)


class ConvolutionOp(WindowOp):
    """An op that is linear in each of its first two inputs."""

    groups: int
    takes_complex = True

    @property
    def saved_for_backward(self) -> tuple[int, ...]:
        return get_bilinear_saved_indices(self.inputs)


class Conv2d(ConvolutionOp):
    def forward(self, x: Array, W: Array, b: Array = None) -> Array:
        return kernels.convolve(x, W, b, self.window, self.groups)

    def backward(self, gy: Variable) -> tuple[Variable | None, ...]:
        (x, W, *_), (needs_x, needs_W, *needs_bias) = self.inputs, self.needs
        if needs_W and any(needs_bias):
            gW, gb = Conv2dGradParameters(*self.params)(x, gy)
        else:
            gW = Conv2dGradW(*self.params)(x, gy) if needs_W else None
            gb = SUM_PER_CHANNEL(gy) if any(needs_bias) else None
        gx = Deconv2d(*self.params)(gy, W) if needs_x else None
        return (gx, gW, gb) if needs_bias else (gx, gW)


class Deconv2d(ConvolutionOp):
    def forward(self, x: Array, W: Array, b: Array = None) -> Array:
        return kernels.deconvolve(x, W, b, self.window, self.groups)

    def backward(self, gy: Variable) -> tuple[Variable | None, ...]:
        (x, W, *_), (needs_x, needs_W, *needs_bias) = self.inputs, self.needs
        gx = Conv2d(*self.params)(gy, W) if needs_x else None
        gW = Conv2dGradW(*self.params)(gy, x) if needs_W else None
        gb = SUM_PER_CHANNEL(gy) if any(needs_bias) else None
        return (gx, gW, gb) if needs_bias else (gx, gW)


class Conv2dGradW(ConvolutionOp):
    def forward(self, x: Array, gy: Array) -> Array:
        return kernels.compute_weight_gradient(x, gy, self.window, self.groups, False)[0]

    def backward(self, ggW: Variable) -> tuple[Variable | None, ...]:
        (x, gy), (needs_x, needs_gy) = self.inputs, self.needs
        return (
            Deconv2d(*self.params)(gy, ggW) if needs_x else None,
            Conv2d(*self.params)(x, ggW) if needs_gy else None,
        )


class Conv2dGradParameters(FusedOp):
    """The gradients of W and b, which some kernels compute in one pass over `gy`."""

    window: Window
    groups: int

    def forward(self, x: Array, gy: Array) -> tuple[Array, Array]:
        gW, gb = kernels.compute_weight_gradient(x, gy, self.window, self.groups, True)
        return gW, SUM_PER_CHANNEL.forward(gy) if gb is None else gb

    def decompose(self, x: Variable, gy: Variable) -> tuple[Variable, Variable]:
        return Conv2dGradW(*self.params)(x, gy), SUM_PER_CHANNEL(gy)


def check_channels(op: str, x_shape: tuple[int, ...], W_shape: tuple[int, ...], groups: Any) -> int:
    """Check the shapes of x and W against each other, and return `groups` as an int."""
    ndim = 3 if op == "conv1d" else 4
    if len(x_shape) != ndim or len(W_shape) != ndim:
        spatial_axes = "length" if ndim == 3 else "height, width"
        raise ValueError(
            f"{op}: x must be (batch, channels, {spatial_axes}) and W must have {ndim} axes too, "
            f"but their shapes are {x_shape} and {W_shape}."
        )
    try:
        group_count = operator.index(groups)
    except TypeError:
        raise TypeError(f"{op}: groups must be an integer, not {groups!r}.") from None
    if group_count < 1 or W_shape[0] % group_count:
        raise ValueError(
            f"{op}: groups must be a positive divisor of {W_shape[0]} (W is {W_shape}), "
            f"not {group_count}."
        )
    expected = W_shape[0] if op == "deconv2d" else W_shape[1] * group_count
    if x_shape[1] != expected:
        raise ValueError(
            f"{op}: x has {x_shape[1]} channels but W expects {expected} "
            f"(x is {x_shape}, W is {W_shape}, groups is {group_count})."
        )
    return group_count


def get_bias_operands(op: str, b: Any, channels: int) -> tuple[Variable, ...]:
    if b is None:
        return ()
    b = as_operand(b)
    if b.shape != (channels,):
        raise ValueError(
            f"{op}: b must have shape ({channels},), one for each channel, not {b.shape}."
        )
    return (b,)


def conv2d(
    x: Any,
    W: Any,
    b: Any = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    *,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """Return the cross-correlation of the images x with the filters W, plus b.

    Parameters
    ----------
    x : array_like, shape (N, C, H, W)
    W : array_like, shape (OC, C / groups, KH, KW)
    b : array_like, shape (OC,), optional
    stride, pad, dilation : int or (int, int)
        The step between windows, the zeros added on each side, and the step within a window.
    groups : int
        The number of channel groups; each has its own filters.

    Returns
    -------
    Variable, shape (N, OC, OH, OW)

    Examples
    --------
    >>> F.conv2d(np.ones((1, 1, 2, 3)), np.ones((1, 1, 3, 3)), pad=1).data
    array([[[[4., 6., 4.],
             [4., 6., 4.]]]])
    """
    x, W = as_operand(x), as_operand(W)
    x_shape, W_shape = x.shape, W.shape
    groups = check_channels("conv2d", x_shape, W_shape, groups)
    window = make_window("conv2d", x_shape, W_shape[2:], stride, pad, dilation)
    return Conv2d(window, groups)(x, W, *get_bias_operands("conv2d", b, W_shape[0]))


def deconv2d(
    x: Any,
    W: Any,
    b: Any = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    outsize: Sizes | None = None,
    *,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """Return the transposed convolution: the gradient of `conv2d`'s input, plus b.

    Parameters
    ----------
    x : array_like, shape (N, C, H, W)
    W : array_like, shape (C, OC / groups, KH, KW)
    b : array_like, shape (OC,), optional
    stride, pad, dilation, groups
        Those of the convolution that is transposed.
    outsize : (int, int), optional
        The result's height and width. A stride allows several; the default is the smallest.

    Examples
    --------
    >>> F.deconv2d(np.ones((1, 8, 7, 7)), np.ones((8, 3, 4, 4)), stride=2, pad=1).shape
    (1, 3, 14, 14)
    """
    op, x, W = "deconv2d", as_operand(x), as_operand(W)
    x_shape, W_shape = x.shape, W.shape
    groups = check_channels(op, x_shape, W_shape, groups)
    settings = (
        normalize_pair(op, "stride", stride),
        normalize_pair(op, "pad", pad),
        normalize_pair(op, "dilation", dilation),
    )
    minimum = tuple(map(get_deconv_outsize, x_shape[2:], W_shape[2:], *settings, strict=True))
    size = minimum if outsize is None else normalize_pair(op, "outsize", outsize)
    window = make_window(op, (*x_shape[:2], *size), W_shape[2:], *settings)
    if window.output_size != x_shape[2:]:
        raise ValueError(
            f"deconv2d: outsize must be {minimum}, or exceed that by less than the stride "
            f"{window.stride}, not {size}."
        )
    return Deconv2d(window, groups)(x, W, *get_bias_operands(op, b, W_shape[1] * groups))


def conv1d(
    x: Any,
    W: Any,
    b: Any = None,
    stride: int = 1,
    pad: int = 0,
    *,
    dilation: int = 1,
    groups: int = 1,
) -> Variable:
    """`conv2d` along one axis: x is (N, C, L), W is (OC, C / groups, K), the result (N, OC, OL).

    Examples
    --------
    >>> F.conv1d([[[1.0, 4.0, 9.0, 16.0]]], [[[-1.0, 1.0]]]).data
    array([[[3., 5., 7.]]])
    """
    x, W = as_operand(x), as_operand(W)
    groups = check_channels("conv1d", x.shape, W.shape, groups)
    images, filters = (reshape(v, (*v.shape[:2], 1, v.shape[2])) for v in (x, W))
    window = make_window(
        "conv1d", images.shape, filters.shape[2:], (1, stride), (0, pad), (1, dilation)
    )
    y = Conv2d(window, groups)(images, filters, *get_bias_operands("conv1d", b, W.shape[0]))
    return reshape(y, (*y.shape[:2], y.shape[3]), x.names)
