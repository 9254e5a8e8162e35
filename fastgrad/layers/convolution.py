"""Convolution and pooling layers."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.nn.convolution import conv1d, conv2d, deconv2d
from fastgrad.functions.nn.pooling import pooling
from fastgrad.functions.nn.windows import Sizes, normalize_pair
from fastgrad.layers.initialization import initialize_weights, validate_dtype, validate_size
from fastgrad.layers.layer import Layer
from fastgrad.parameters.parameter import Parameter


class ConvolutionBase(Layer):
    """Records whether `stride` was positional. On `Conv2d`, `__new__` would hide its signature."""

    _has_positional_stride: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        constructor: object = cls.__init__  # a subclass may define other positional arguments
        vars(layer)["_has_positional_stride"] = len(args) > 2 and constructor is Conv2d.__init__
        return layer


class Conv2d(ConvolutionBase):
    """Computes `conv2d`, with W of shape (out_channels, in_channels / groups, KH, KW).

    Parameters
    ----------
    out_channels : int
    kernel_size, stride, pad : int or (int, int)
    nobias : bool
        Omit the bias `b`.
    dtype : dtype
    in_channels : int, optional
        By default it is inferred, and `W` initialized, at the first call.
    dilation : int or (int, int)
    groups : int

    Examples
    --------
    >>> L.Conv2d(16, 3, pad=1)(np.ones((2, 3, 8, 8), np.float32)).shape
    (2, 16, 8, 8)
    """

    _function: Callable[..., Variable] = staticmethod(conv2d)

    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad: Sizes = 0,
        nobias: bool = False,
        dtype: Any = np.float32,
        in_channels: int | None = None,
        *,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> None:
        if nobias and not isinstance(nobias, (bool, np.bool_)):
            raise TypeError(
                f"{type(self).__name__}: nobias must be True or False, not {nobias!r}. "
                "The positional arguments are (out_channels, kernel_size, stride, pad, nobias), "
                "without PyTorch's leading in_channels."
            )
        self.kernel_size, self.stride, self.pad, self.dilation = kernel_size, stride, pad, dilation
        self.groups, self.dtype = validate_size(self, "groups", groups), validate_dtype(self, dtype)
        self.in_channels = in_channels
        self.out_channels = self._validate_channels("out_channels", out_channels)
        self.W = Parameter.empty(
            "W", (*self._get_channel_shape(None), *self._get_kernel_shape()), self.dtype
        )
        self.b = None if nobias else Parameter(np.zeros(self.out_channels, dtype), name="b")
        if in_channels is not None:
            self._initialize(in_channels)

    def _validate_channels(self, name: str, value: int) -> int:
        channels = validate_size(self, name, value)
        if channels % self.groups:
            raise ValueError(
                f"{type(self).__name__}: {name} must be a multiple of groups, "
                f"{self.groups}, not {channels}."
            )
        return channels

    def _get_kernel_shape(self) -> tuple[int, ...]:
        sizes = normalize_pair(type(self).__name__, "kernel_size", self.kernel_size)
        return tuple(validate_size(self, "kernel_size", size) for size in sizes)

    def _get_channel_shape(self, in_channels: int | None) -> tuple[Any, Any]:
        return self.out_channels, in_channels and in_channels // self.groups

    def _initialize(self, in_channels: int) -> None:
        self.in_channels = channels = self._validate_channels("in_channels", in_channels)
        kernel = self._get_kernel_shape()
        fan_in = channels // self.groups * math.prod(kernel)
        initialize_weights(
            self.W, (*self._get_channel_shape(channels), *kernel), fan_in, self.dtype
        )

    def _check_argument_order(self, in_channels: int) -> None:
        """Raise if the arguments are plausible only as (in_channels, out_channels, kernel_size)."""
        size, stride = self.kernel_size, self.stride
        if not (self._has_positional_stride and isinstance(size, int) and isinstance(stride, int)):
            return
        # Channel counts are usually even. Even kernels are common in signals, and in upsampling.
        if stride in (3, 5, 7):
            is_unusual = size > (stride if self._function is conv2d else 2 * stride)
        else:
            is_unusual = self._function is not conv1d and size > max(14, 4 * stride)
        if in_channels == self.out_channels and self.groups == 1 and size % 2 == 0 and is_unusual:
            name = type(self).__name__
            raise ValueError(
                f"{name}({in_channels}, {size}, {stride}) means out_channels={in_channels}, "
                f"kernel_size={size}, stride={stride}. For PyTorch's order (in_channels, "
                f"out_channels, kernel_size), write {name}({size}, {stride}). If kernel_size="
                f"{size} is intended, pass stride={stride} by keyword."
            )

    def forward(self, x: Any) -> Variable:
        if self.W._value is None:
            x = as_operand(x)
            if x.ndim != 2 + len(self._get_kernel_shape()):
                raise ValueError(
                    f"{type(self).__name__}: x must have {2 + len(self._get_kernel_shape())} axes, "
                    f"batch and channels first, but its shape is {x.shape}."
                )
            self._check_argument_order(x.shape[1])
            self._initialize(x.shape[1])
        return self._function(
            x, self.W, self.b, self.stride, self.pad, dilation=self.dilation, groups=self.groups
        )


class Deconv2d(Conv2d):
    """Computes `deconv2d`, with W of shape (in_channels, out_channels / groups, KH, KW).

    It takes the parameters of `Conv2d`.
    """

    _function = staticmethod(deconv2d)

    def _get_channel_shape(self, in_channels: int | None) -> tuple[Any, Any]:
        return in_channels, self.out_channels // self.groups


class Conv1d(Conv2d):
    """Computes `conv1d`, with W of shape (out_channels, in_channels / groups, kernel_size).

    It takes the parameters of `Conv2d`, with one integer for each size.
    """

    _function = staticmethod(conv1d)

    def _get_kernel_shape(self) -> tuple[int, ...]:
        return (validate_size(self, "kernel_size", self.kernel_size),)


class MaxPool2d(Layer):
    """Computes `pooling`. By default the stride is `kernel_size`, so windows do not overlap."""

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, pad: Sizes = 0) -> None:
        self.kernel_size, self.pad = kernel_size, pad
        self.stride = kernel_size if stride is None else stride

    def forward(self, x: Any) -> Variable:
        return pooling(x, self.kernel_size, self.stride, self.pad)
