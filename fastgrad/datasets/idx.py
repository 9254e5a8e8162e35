"""The IDX format, in which MNIST is stored."""

import math
from io import BufferedIOBase
from pathlib import Path
from typing import Any
lazy import gzip

import numpy as np
lazy from numpy.typing import NDArray

from fastgrad.datasets.files import open_data, read_bytes
from fastgrad.serialization.atomic import StrPath
from fastgrad.serialization.compression import check_size, get_size_limit

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: StrPath) -> NDArray[Any]:
    """Read an IDX file, gzipped or not.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    ndarray
        Writable, in native byte order.

    Raises
    ------
    ValueError
        If the file is damaged, or is not IDX.

    Examples
    --------
    >>> from fastgrad.datasets import MNIST_SAMPLE
    >>> read_idx(MNIST_SAMPLE / "train-labels-idx1-ubyte.gz")[:5]
    array([5, 0, 4, 1, 9], dtype=uint8)
    """
    path = Path(path).expanduser()
    with open_data(path, "an IDX file") as stream:
        magic = _read_exactly(stream, 4)
        if magic[0] or magic[1] or magic[2] not in _DTYPES:
            raise ValueError(f"it starts with {bytes(magic)!r}, which is not an IDX header")
        dtype = np.dtype(_DTYPES[magic[2]])
        shape = tuple(np.frombuffer(_read_exactly(stream, 4 * magic[3]), ">u4").tolist())
        size = math.prod(shape) * dtype.itemsize
        if isinstance(stream, gzip.GzipFile):
            check_size(size, get_size_limit(path))
        values = np.frombuffer(_read_exactly(stream, size), dtype).reshape(shape)
        # gzip verifies its checksum only at the end of the stream.
        if stream.read(1):
            raise ValueError(f"it has more data than the shape {shape} in its header")
    return values.astype(dtype.newbyteorder("="), copy=False)


def _read_exactly(stream: BufferedIOBase, size: int) -> bytearray:
    content = read_bytes(stream, size)
    if len(content) < size:
        raise EOFError
    return content
