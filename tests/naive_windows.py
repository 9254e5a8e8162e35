"""Convolution and pooling from their definitions, one window at a time."""

import numpy as np


def extract_windows(x, kernel, stride, pad, dilation=1, fill=0):
    """Return the windows as (N, C, OH, OW, KH, KW)."""
    (kh, kw), (sh, sw), (ph, pw), (dh, dw) = (
        np.broadcast_to(size, 2) for size in (kernel, stride, pad, dilation)
    )
    x = np.pad(x, [(0, 0), (0, 0), (ph, ph), (pw, pw)], constant_values=fill)
    height, width = dh * (kh - 1) + 1, dw * (kw - 1) + 1
    rows = [
        [
            x[:, :, i : i + height : dh, j : j + width : dw]
            for j in range(0, x.shape[3] - width + 1, sw)
        ]
        for i in range(0, x.shape[2] - height + 1, sh)
    ]
    return np.array(rows).transpose(2, 3, 0, 1, 4, 5)


def conv2d(x, W, b=None, stride=1, pad=0, *, dilation=1, groups=1):
    parts = np.split(extract_windows(x, W.shape[2:], stride, pad, dilation), groups, 1)
    pairs = zip(parts, np.split(W, groups), strict=True)
    y = np.concatenate([np.einsum("nchwij,ocij->nohw", *pair, optimize=True) for pair in pairs], 1)
    return y if b is None else y + b[:, None, None]


def deconv2d(x, W, b=None, stride=1, pad=0, outsize=None, *, dilation=1, groups=1):
    stride, pad, dilation = (np.broadcast_to(size, 2) for size in (stride, pad, dilation))
    extent = dilation * (np.array(W.shape[2:]) - 1) + 1
    full_size = stride * (np.array(x.shape[2:]) - 1) + extent
    height, width = full_size - 2 * pad if outsize is None else outsize
    y = np.zeros((len(x), W.shape[1] * groups, *(full_size + stride)), np.result_type(x, W))
    for i, j in np.ndindex(x.shape[2:]):
        pairs = zip(np.split(x[:, :, i, j], groups, 1), np.split(W, groups), strict=True)
        patch = np.concatenate([np.tensordot(*pair, 1) for pair in pairs], 1)
        window = y[:, :, i * stride[0] :, j * stride[1] :]
        window[:, :, : extent[0] : dilation[0], : extent[1] : dilation[1]] += patch
    y = y[:, :, pad[0] : pad[0] + height, pad[1] : pad[1] + width]
    return y if b is None else y + b[:, None, None]


def conv1d(x, W, b=None, stride=1, pad=0, **options):
    return conv2d(x[:, :, None], W[:, :, None], b, (1, stride), (0, pad), **options)[:, :, 0]


def pooling(x, kernel, stride=1, pad=0):
    return extract_windows(x, kernel, stride, pad, fill=-np.inf).max((4, 5))


def average_pooling(x, kernel, stride=1, pad=0):
    return extract_windows(x, kernel, stride, pad).mean((4, 5))


def im2col(x, kernel, stride=1, pad=0, to_matrix=True):
    patches = extract_windows(x, kernel, stride, pad)
    if to_matrix:
        return np.moveaxis(patches, 1, 3).reshape(-1, patches[0, :, 0, 0].size)
    return patches.transpose(0, 1, 4, 5, 2, 3)


def col2im(x, shape, *settings):
    indices = im2col(np.arange(1, np.prod(shape) + 1).reshape(shape), *settings)
    return np.bincount(indices.ravel(), x.ravel(), np.prod(shape) + 1)[1:].reshape(shape)
