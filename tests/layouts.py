"""Functions that copy an array into a non-default memory layout."""

import numpy as np


def make_negative_strides(x):
    return np.flip(np.flip(x).copy()) if x.ndim else x


def make_strided(x):
    buffer = np.zeros((*x.shape, 3), x.dtype)
    buffer[..., 1] = x
    return buffer[..., 1]


def make_read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def make_unaligned(x):
    misaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    misaligned[...] = x
    return misaligned


def make_fortran_order(x):
    return x.copy(order="F")


def make_big_endian(x):
    return x.astype(x.dtype.newbyteorder(">"))


LAYOUTS = [
    make_fortran_order,
    make_negative_strides,
    make_strided,
    make_read_only,
    make_big_endian,
    make_unaligned,
]
