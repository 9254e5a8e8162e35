"""Ops with their own operand shapes: matmul, convolution, pooling, attention and embedding."""

import functools

import numpy as np
from numpy.random import randint, randn

from benchmarks.ops import TRANSPOSED, OpCase

NHWC, HWIO = (0, 2, 3, 1), (2, 3, 1, 0)


def to_channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if np.ndim(x) == 4 else x


def sample_images(batch, channels, image_size):
    return to_channels_last(randn(batch, channels, image_size, image_size))


def make_convolution_case(size, stride, *shapes, depthwise=False, **options):
    """The shapes are (batch, channels, side, filters)."""

    def sample(batch, channels, image_size, filters):
        W = randn(channels, 1, size, size) if depthwise else sample_images(filters, channels, size)
        return [sample_images(batch, channels, image_size), W]

    def call(conv2d, x, W):
        return conv2d(x, W, None, stride, size // 2, groups=len(W) if depthwise else 1, **options)

    def call_jax(J, x, W):
        pads, dilation = [(size // 2,) * 2] * 2, [options.get("dilation", 1)] * 2
        layouts, groups = ("NHWC", "HWIO", "NHWC"), W.shape[3] if depthwise else 1
        return J.conv_general_dilated(x, W, [stride] * 2, pads, None, dilation, layouts, groups)

    return OpCase(
        sample,
        lambda F, *xs: call(F.conv2d, *xs),
        lambda t, *xs: call(t.nn.functional.conv2d, *xs),
        shapes=shapes,
        jax=call_jax,
        jax_axis_orders=(NHWC, HWIO),
    )


def make_pooling_case(name, torch_name, *window):
    return OpCase(
        lambda *shape: [sample_images(*shape)],
        lambda F, x: getattr(F, name)(x, *window),
        lambda t, x: getattr(t.nn.functional, torch_name)(x, *window),
        shapes=[(2, 4, 8), (32, 64, 28)],
        jax_axis_orders=(NHWC,),
    )


@functools.cache  # a layer would also keep them between calls
def get_running_statistics(channels):
    return np.zeros(channels, "f"), np.ones(channels, "f")


NETWORK_OPS = {
    "matmul": OpCase(
        lambda m, k, n: [randn(m, k), randn(k, n)],
        lambda F, a, b: F.matmul(a, b),
        numpy=(np.matmul, lambda g, y, a, b: [g @ b.T, a.T @ g]),
        layouts=TRANSPOSED,
        shapes=[
            (8, 8, 8),
            (30, 2, 10),
            (31, 31, 31),
            (100, 784, 200),
            (1, 1000, 1000),
            (333, 777, 555),
            (1024, 1024, 1024),
        ],
    ),
    "matmul stack": OpCase(
        lambda count, m, k, n: [randn(count, m, k), randn(count, k, n)],
        lambda F, a, b: a @ b,
        shapes=[(1000, 4, 4, 4), (64, 50, 60, 70)],
    ),
    "conv 3x3": make_convolution_case(
        3, 1, (2, 4, 8, 4), (8, 3, 64, 32), (8, 64, 28, 64), (8, 256, 7, 256)
    ),
    "conv 3x3 stride 2": make_convolution_case(3, 2, (8, 64, 28, 128)),
    "conv 3x3 dilated": make_convolution_case(3, 1, (8, 32, 28, 32), dilation=2),
    "conv 1x1": make_convolution_case(1, 1, (8, 128, 28, 64)),
    "conv 5x5": make_convolution_case(5, 1, (32, 6, 14, 16)),
    "conv 7x7 stride 2": make_convolution_case(7, 2, (8, 3, 112, 64)),
    "conv depthwise": make_convolution_case(3, 1, (8, 96, 28, 96), depthwise=True),
    "deconv 4x4 stride 2": OpCase(
        lambda batch, m, image_size, n: [
            sample_images(batch, m, image_size),
            sample_images(m, n, 4),
        ],
        lambda F, x, W: F.deconv2d(x, W, None, 2, 1),
        lambda t, x, W: t.nn.functional.conv_transpose2d(x, W, None, 2, 1),
        shapes=[(16, 64, 14, 32), (16, 32, 14, 3)],
        jax=lambda J, x, W: J.conv_transpose(x, W, (2, 2), "SAME", transpose_kernel=True),
        jax_axis_orders=(NHWC, HWIO),
    ),
    "conv1d": OpCase(
        lambda batch, m, length, n: [randn(batch, m, length), randn(n, m, 5)],
        lambda F, x, W: F.conv1d(x, W),
        shapes=[(16, 32, 200, 48)],
        jax=lambda J, x, W: J.conv_general_dilated(
            x, W, [1], "VALID", None, None, ("NWC", "WIO", "NWC")
        ),
        jax_axis_orders=((0, 2, 1), (2, 1, 0)),
    ),
    "max pooling": make_pooling_case("pooling", "max_pool2d", 3, 2, 1),
    "average pooling": make_pooling_case("average_pooling", "avg_pool2d", 2, 2),
    "batch_norm": OpCase(
        lambda batch, n, image_size: [sample_images(batch, n, image_size), randn(n), randn(n)],
        lambda F, x, *p: F.batch_norm(x, *p, *get_running_statistics(x.shape[1]), eps=1e-5),
        lambda t, x, *p: t.nn.functional.batch_norm(
            x, *[t.from_numpy(r).to(x.dtype) for r in get_running_statistics(x.shape[1])], *p, True
        ),
        shapes=[(2, 4, 8), (32, 64, 28)],
        jax=lambda J, x, *p: J.layer_norm(x, *p, (0, 1, 2)),
        jax_axis_orders=(NHWC,),
    ),
    "attention": OpCase(
        lambda heads, tokens, size: [randn(1, heads, tokens, size) for _ in "qkv"],
        lambda F, *xs: F.attention(*xs),
        lambda t, *xs: t.nn.functional.scaled_dot_product_attention(*xs),
        shapes=[(2, 8, 8), (4, 512, 64)],
    ),
    "embed_id": OpCase(
        lambda count, rows, size: [randint(rows, size=count), randn(rows, size)],
        lambda F, ids, W: F.embed_id(ids, W),
        lambda t, ids, W: t.nn.functional.embedding(ids, W),
        shapes=[(10, 20, 10), (4096, 5000, 128)],
    ),
}
