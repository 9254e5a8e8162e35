"""The ops. Each takes Variables, or any array-like as a constant, and returns Variables."""

import sys

from fastgrad.core.op_registry import Ops, registry
from fastgrad.functions import named_axes
from fastgrad.functions.array import shapes
from fastgrad.functions.array.gather import embed_id, one_hot, take, take_along_axis
from fastgrad.functions.array.indexing import get_item, isel
from fastgrad.functions.array.joins import concatenate, split, stack, unstack
from fastgrad.functions.array.padding import diagonal, pad, repeat, roll, tile, trace, tril, triu
from fastgrad.functions.array.scatter import add_at, set_at
from fastgrad.functions.array.shapes import (
    astype,
    copy,
    expand_dims,
    flatten,
    flip,
    moveaxis,
    ravel,
    rename,
    reshape,
    squeeze,
    stop_gradient,
    swapaxes,
    transpose,
)
from fastgrad.functions.array.sorting import argmax, argmin, argsort, sort, top_k
from fastgrad.functions.linalg.contractions import dot, einsum, outer, tensordot
from fastgrad.functions.linalg.factorizations import cholesky, eigh, qr, svd
from fastgrad.functions.linalg.fourier import fft, ifft, irfft, rfft
from fastgrad.functions.linalg.linear_systems import det, inv, pinv, slogdet, solve
from fastgrad.functions.linalg.matmul import linear, matmul
from fastgrad.functions.linalg.norms import norm
from fastgrad.functions.math.activations import elu, gelu, leaky_relu, relu, sigmoid, silu, softplus
from fastgrad.functions.math.arithmetic import (
    add,
    div,
    exp,
    log,
    mul,
    neg,
    pow,
    reciprocal,
    rsub,
    square,
    sub,
)
from fastgrad.functions.math.comparisons import (
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    invert,
    isfinite,
    isinf,
    isnan,
    left_shift,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    right_shift,
    signbit,
)
from fastgrad.functions.math.exponentials import (
    cbrt,
    erf,
    exp2,
    expm1,
    hypot,
    log1p,
    log2,
    log10,
    logaddexp,
    rsqrt,
    sqrt,
)
from fastgrad.functions.math.reductions import broadcast_to, max, mean, min, sum, sum_to
from fastgrad.functions.math.rounding import (
    ceil,
    floor,
    floor_divide,
    remainder,
    rint,
    round,
    trunc,
)
from fastgrad.functions.math.scans import cumprod, cumsum, prod
from fastgrad.functions.math.selections import clip, maximum, minimum, nan_to_num, where
from fastgrad.functions.math.signs import abs, angle, conj, copysign, imag, real, sign
from fastgrad.functions.math.statistics import all, any, logsumexp, std, var
from fastgrad.functions.math.trigonometry import (
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    cos,
    cosh,
    deg2rad,
    rad2deg,
    sin,
    sinh,
    tan,
    tanh,
)
from fastgrad.functions.nn import factored_gradient
from fastgrad.functions.nn.attention import attention
from fastgrad.functions.nn.convolution import conv1d, conv2d, deconv2d
from fastgrad.functions.nn.dropout import dropout
from fastgrad.functions.nn.losses import (
    binary_cross_entropy,
    mean_squared_error,
    sigmoid_cross_entropy,
)
from fastgrad.functions.nn.normalization import batch_norm, layer_norm, rms_norm
from fastgrad.functions.nn.pooling import average_pooling, pooling
from fastgrad.functions.nn.softmax import accuracy, log_softmax, softmax, softmax_cross_entropy
from fastgrad.functions.nn.windows import col2im, im2col

average = mean
batch_nrom = batch_norm  # DeZero's spelling

# DeZero has a second, plainer version of some ops.
conv2d_simple = conv2d
linear_simple = linear
mean_squared_error_simple = mean_squared_error
pooling_simple = pooling
sigmoid_simple = sigmoid
softmax_simple = softmax
softmax_cross_entropy_simple = softmax_cross_entropy

__all__ = [
    "abs",
    "accuracy",
    "add",
    "add_at",
    "all",
    "angle",
    "any",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "argsort",
    "astype",
    "attention",
    "average",
    "average_pooling",
    "batch_norm",
    "batch_nrom",
    "binary_cross_entropy",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "broadcast_to",
    "cbrt",
    "ceil",
    "cholesky",
    "clip",
    "col2im",
    "concatenate",
    "conj",
    "conv1d",
    "conv2d",
    "conv2d_simple",
    "copy",
    "copysign",
    "cos",
    "cosh",
    "cumprod",
    "cumsum",
    "deconv2d",
    "deg2rad",
    "det",
    "diagonal",
    "div",
    "dot",
    "dropout",
    "eigh",
    "einsum",
    "elu",
    "embed_id",
    "equal",
    "erf",
    "exp",
    "exp2",
    "expand_dims",
    "expm1",
    "fft",
    "flatten",
    "flip",
    "floor",
    "floor_divide",
    "gelu",
    "get_item",
    "greater",
    "greater_equal",
    "hypot",
    "ifft",
    "im2col",
    "imag",
    "inv",
    "invert",
    "irfft",
    "isel",
    "isfinite",
    "isinf",
    "isnan",
    "layer_norm",
    "leaky_relu",
    "left_shift",
    "less",
    "less_equal",
    "linear",
    "linear_simple",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "matmul",
    "max",
    "maximum",
    "mean",
    "mean_squared_error",
    "mean_squared_error_simple",
    "min",
    "minimum",
    "moveaxis",
    "mul",
    "nan_to_num",
    "neg",
    "norm",
    "not_equal",
    "one_hot",
    "outer",
    "pad",
    "pinv",
    "pooling",
    "pooling_simple",
    "pow",
    "prod",
    "qr",
    "rad2deg",
    "ravel",
    "real",
    "reciprocal",
    "relu",
    "remainder",
    "rename",
    "repeat",
    "reshape",
    "rfft",
    "right_shift",
    "rint",
    "rms_norm",
    "roll",
    "round",
    "rsqrt",
    "rsub",
    "set_at",
    "sigmoid",
    "sigmoid_cross_entropy",
    "sigmoid_simple",
    "sign",
    "signbit",
    "silu",
    "sin",
    "sinh",
    "slogdet",
    "softmax",
    "softmax_cross_entropy",
    "softmax_cross_entropy_simple",
    "softmax_simple",
    "softplus",
    "solve",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stop_gradient",
    "sub",
    "sum",
    "sum_to",
    "svd",
    "swapaxes",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "top_k",
    "trace",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "unstack",
    "var",
    "where",
]

registry.assemble = factored_gradient.assemble
registry.with_names = shapes.with_names
for _name in set(dir(Ops)).union(Ops.__annotations__) & set(__all__):
    setattr(registry, _name, getattr(sys.modules[__name__], _name))
registry.align_by_name, registry.broadcast_names = (
    named_axes.align_by_name,
    named_axes.broadcast_names,
)
