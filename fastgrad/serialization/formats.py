"""Named arrays in npz and safetensors files."""

import errno
import io
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
lazy import zipfile
lazy import zlib

import numpy as np
lazy import safetensors.numpy

from fastgrad._kernels.types import Array
from fastgrad.dtypes import bfloat16
from fastgrad.serialization.atomic import StrPath, replace_atomically
from fastgrad.serialization.compression import check_size, get_size_limit

type Shape = tuple[int, ...]

# The npy header has no code for bfloat16, so it is stored as two raw bytes.
_RAW_BFLOAT16 = np.dtype("V2")
_MAX_NPY_HEADER_BYTES = 1 << 14
_CHECKSUM_KEY = "fastgrad_crc32"
_PICKLE_MESSAGE = "it holds a pickle, which can run arbitrary code and is never loaded"


def is_npz_dtype(dtype: np.dtype[Any]) -> bool:
    """Return whether `read_arrays` restores an array of `dtype` that `write_npz` wrote."""
    if (dtype.isbuiltin == 1 and dtype.kind in "biufc") or dtype.name == "bfloat16":
        return True
    if dtype.hasobject or dtype == _RAW_BFLOAT16:
        return False
    buffer = io.BytesIO()
    try:
        np.save(buffer, np.empty(0, dtype), allow_pickle=False)
        buffer.seek(0)
        return np.load(buffer).dtype == dtype
    except TypeError, ValueError:
        return False


def write_npz(path: StrPath, arrays: Mapping[str, Array]) -> None:
    for key, array in arrays.items():
        if not is_npz_dtype(array.dtype):
            raise TypeError(f"Cannot save {path}: npz has no dtype {array.dtype}. Cast {key}.")
        if zipfile.ZipInfo(key).filename != key:
            raise ValueError(f"Cannot save {path}: npz cannot store the key {key!r}. Rename it.")
    # np.savez would take a key such as "file" for one of its own arguments.
    with (
        replace_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        for key, array in arrays.items():
            stored = array.view(_RAW_BFLOAT16) if array.dtype.name == "bfloat16" else array
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, stored, allow_pickle=False)


def write_safetensors(path: StrPath, arrays: Mapping[str, Array]) -> None:
    # The library writes an array's buffer without regard to its strides.
    arrays = {key: np.asarray(x, x.dtype.newbyteorder("="), "C") for key, x in arrays.items()}
    metadata = {_CHECKSUM_KEY: _compute_checksum(arrays)}
    with replace_atomically(path) as temporary_path:
        try:
            safetensors.numpy.save_file(arrays, temporary_path, metadata)
        except safetensors.SafetensorError as error:
            if match := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(match[1]), os.strerror(int(match[1]))) from error
            raise TypeError(f"Cannot save {path}: {error}. Use the suffix .npz instead.") from error


class ArrayFile:
    """An open npz or safetensors file. Its signature selects the format, not its name.

    Opening it validates the headers and sets `shapes`, without reading any array. An invalid file
    raises ValueError.
    """

    def __init__(self, path: Path, archive: Any) -> None:
        self.path, self._archive = path, archive
        with _convert_parser_errors(path):
            if isinstance(archive, zipfile.ZipFile):
                self.shapes = {
                    key: _read_npy_shape(archive, key) for key in _list_npz_keys(archive)
                }
            else:
                keys = archive.offset_keys()
                self.shapes = {key: tuple(archive.get_slice(key).get_shape()) for key in keys}

    def read_arrays(
        self, include: Callable[[str], bool] = lambda key: True, expected_bytes: int = 0
    ) -> dict[str, Array]:
        """Return the arrays whose keys satisfy `include`.

        `expected_bytes` is added to the limit on their decompressed size.
        """
        archive = self._archive
        with _convert_parser_errors(self.path):
            if isinstance(archive, zipfile.ZipFile):
                keys = list(filter(include, self.shapes))
                size = sum(archive.getinfo(f"{key}.npy").file_size for key in keys)
                check_size(size, get_size_limit(self.path) + expected_bytes)
                return {key: _read_npy(archive, key) for key in keys}
            bfloat16()  # importing ml_dtypes registers the dtype's name with NumPy
            arrays = archive.get_tensors()
            checksum = (archive.metadata() or {}).get(_CHECKSUM_KEY)
            if checksum is not None and checksum != _compute_checksum(arrays):
                raise ValueError(f"its arrays do not match its metadata entry {_CHECKSUM_KEY}")
            return {key: array for key, array in arrays.items() if include(key)}


@contextmanager
def open_array_file(path: StrPath) -> Iterator[ArrayFile]:
    path = Path(path).expanduser()
    with path.open("rb") as file:
        signature = file.read(9)
        with _convert_parser_errors(path):
            if signature[8:] == b"{" and not signature.startswith(b"PK\x03\x04"):
                # The default, mmap, needs twice the memory, and panics if an allocation fails.
                archive: Any = safetensors.safe_open(path, "np", backend="pread")
            elif signature.startswith(b"PK"):
                if not zipfile.is_zipfile(file):
                    raise EOFError
                archive = zipfile.ZipFile(file)
            elif signature.startswith(b"\x80"):
                raise ValueError(_PICKLE_MESSAGE)
            else:
                raise ValueError(f"it starts with {signature!r}")
        with archive:
            yield ArrayFile(path, archive)


def read_arrays(path: StrPath) -> dict[str, Array]:
    with open_array_file(path) as file:
        return file.read_arrays()


@contextmanager
def _convert_parser_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except ImportError, MemoryError:  # these say nothing about the file
        raise
    except Exception as error:  # the three parsers raise many types for corrupt input
        # A corrupt offset causes EINVAL. Any other errno is a system failure.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise ValueError(
            f"Cannot read {path} as npz or safetensors: {str(error) or 'it is truncated'}. "
            "Replace it with a valid file of numeric arrays."
        ) from error


def _list_npz_keys(archive: zipfile.ZipFile) -> list[str]:
    for name in archive.namelist():
        if not name.endswith(".npy"):
            raise ValueError(
                _PICKLE_MESSAGE if name.endswith(".pkl") else f"{name} is not an array"
            )
    return [name.removesuffix(".npy") for name in archive.namelist()]


def _read_npy_shape(archive: zipfile.ZipFile, key: str) -> Shape:
    """Return the shape in a member's header, after checking it against the member's size."""
    with archive.open(f"{key}.npy") as member:
        header = io.BytesIO(member.read(_MAX_NPY_HEADER_BYTES))
    if np.lib.format.read_magic(header) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(header)
    if dtype.hasobject:
        raise ValueError(f"in {key}, {_PICKLE_MESSAGE}")
    size = archive.getinfo(f"{key}.npy").file_size - header.tell()
    if size != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{key} has {size} bytes, but its header declares {dtype}, shape {shape}")
    return shape


def _read_npy(archive: zipfile.ZipFile, key: str) -> Array:
    # The header matches the member's size, so this reaches the end, where zipfile checks the CRC.
    with archive.open(f"{key}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
    return array.view(bfloat16()) if array.dtype == _RAW_BFLOAT16 else array


def _compute_checksum(arrays: Mapping[str, Array]) -> str:
    """Return the CRC-32 of the keys, dtypes, shapes and bytes of C-contiguous `arrays`."""
    checksum = 0
    for key, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{key} {array.dtype.name} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8), checksum)
    return f"{checksum:08x}"
