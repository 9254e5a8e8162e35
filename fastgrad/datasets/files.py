"""Locating and opening the files of data sets."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO
lazy import gzip
lazy import zlib

from fastgrad.serialization.atomic import StrPath

_SEARCH_DEPTH = 3
_CHUNK_BYTES = 1 << 20
_DATASET_PATTERN = (
    r"(?<![a-z])(?:[ekq]|not|kuzushiji.?)mnist|mnist|cifar[-_ ]?100?|shakespear|imagenet"
)


def find_files(root: StrPath, names: Sequence[Sequence[str]], dataset: str) -> list[Path] | None:
    """Return one file for each list of alternative `names`, all from one directory, or None.

    MNIST's variants share their file names. So a subdirectory that is named after another data set
    is skipped, and one that is named after `dataset` takes priority. Then the shallowest is used.
    """
    root = Path(root).expanduser()
    candidates: list[list[Path]] = []
    has_named_directory = False
    for depth in range(_SEARCH_DEPTH + 1):
        named, unnamed = [], []
        for directory in sorted(root.glob("*/" * depth)) if depth else [root]:
            paths = [path for choices in names if (path := _find_file(directory, choices))]
            named_dataset = identify_dataset(directory.relative_to(root).parts)
            if paths and named_dataset == identify_dataset([dataset]):
                has_named_directory = True
                named.append(paths)
            elif paths and named_dataset is None:
                unnamed.append(paths)
        if has_named_directory:
            if candidates := [paths for paths in named if len(paths) == len(names)]:
                break
        elif not candidates:
            candidates = [paths for paths in unnamed if len(paths) == len(names)]
    if len(candidates) > 1:
        directories = " and ".join(str(files[0].parent) for files in candidates)
        raise ValueError(
            f"{dataset}: found {candidates[0][0].name} in {directories}. Pass one of these as root."
        )
    return candidates[0] if candidates else None


def require_files(
    root: StrPath, names: Sequence[Sequence[str]], dataset: str, url: str
) -> list[Path]:
    """Return the result of `find_files`, or raise FileNotFoundError."""
    if paths := find_files(root, names, dataset):
        return paths
    raise FileNotFoundError(
        f"{dataset}: found no {' with '.join(choices[0] for choices in names)} in {root} "
        "or one of its subdirectories, skipping those named after another data set. Pass the "
        f"directory that has them as root, or omit root to download from {url}."
    )


def identify_dataset(directory_names: Iterable[str]) -> str | None:
    """Return the lowercase name of the last data set that `directory_names` mention, or None."""
    dataset = None
    for name in map(str.lower, directory_names):
        if re.search(r"fashion|(?<![a-z])f[-_ ]?mnist", name):
            dataset = "fashionmnist"
        elif match := re.search(_DATASET_PATTERN, name):
            dataset = re.sub(r"[-_ ]", "", match[0])
    return dataset


@contextmanager
def open_data(path: Path, description: str) -> Iterator[BufferedIOBase]:
    """Open a file that may be gzipped, and add `path` to the message of a parsing error.

    The signature selects gzip, not the name: browsers decompress a download and keep its ``.gz``.
    """
    with path.open("rb") as file:
        try:
            if is_html(path):
                raise ValueError("it is an HTML page")
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            cause = "it is truncated" if isinstance(error, EOFError) else error
            raise ValueError(
                f"Cannot read {path} as {description}: {cause}. Replace it with a valid file."
            ) from error


def read_bytes(stream: IO[bytes] | BufferedIOBase, max_size: int) -> bytearray:
    """Read up to `max_size` bytes. Unlike ``stream.read``, allocate only what the stream holds."""
    content = bytearray()
    while chunk := stream.read(min(_CHUNK_BYTES, max_size - len(content))):
        content += chunk
    return content


def is_html(path: Path) -> bool:
    """Return whether a file is an HTML page, such as a proxy's login form."""
    with path.open("rb") as file:
        prefix = file.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return prefix.startswith(b"<") and any(x in prefix for x in (b"<!doctype html", b"<html"))


def _find_file(directory: Path, names: Sequence[str]) -> Path | None:
    return next((directory / name for name in names if (directory / name).is_file()), None)
