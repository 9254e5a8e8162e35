"""Data that is stored as text: Shakespeare's plays and the names of ImageNet's classes."""

import ast
import io
from pathlib import Path
from typing import ClassVar

import numpy as np

from fastgrad.datasets.base import Dataset
from fastgrad.datasets.download import get_file, read_download
from fastgrad.datasets.files import open_data, read_bytes, require_files
from fastgrad.serialization.atomic import StrPath
from fastgrad.serialization.compression import check_size, get_size_limit
from fastgrad.transforms.base import Transform

_MAX_LABELS_LENGTH = 1 << 20  # parsing takes hundreds of bytes for each character


class Shakespear(Dataset):
    """The characters of Andrej Karpathy's tiny Shakespeare, each labelled with the next.

    Parameters
    ----------
    train, transform, target_transform
        As for `Dataset`. There is no separate test set.
    root : str or path-like, optional
        Any UTF-8 text file, or a directory with ``input.txt``, to read instead of downloading.

    Attributes
    ----------
    char_to_id, id_to_char : dict
        The vocabulary, numbered in order of first appearance.
    """

    _url = (
        "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
    )
    _sha256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        root: StrPath | None = None,
    ) -> None:
        self.root = root
        super().__init__(train, transform, target_transform)

    def prepare(self) -> None:
        """Read the text, downloading it if there is no `root`."""
        names = ["shakespear.txt", "input.txt"]
        if self.root is None:  # any text parses, so only the hash can validate a cached file
            path = Path(get_file(self._url, names[0], known_hash=f"sha256:{self._sha256}"))
        else:
            path = _locate_file(self.root, names, "Shakespear", self._url)
        text = _read_text(path)
        self.id_to_char = dict(enumerate(dict.fromkeys(text)))
        self.char_to_id = {char: number for number, char in self.id_to_char.items()}
        ids = np.fromiter(map(self.char_to_id.__getitem__, text), np.int64, len(text))
        self.data, self.label = ids[:-1], ids[1:]


class ImageNet(Dataset):
    """The names of ImageNet's classes, for pretrained models. The images are not provided."""

    _url: ClassVar[str] = (
        "https://gist.githubusercontent.com/yrevar/942d3a0ac09ec9e5eb3a/raw/"
        "238f720ff059c1f82f368259d1ca4ffa5dd8f9f5/imagenet1000_clsidx_to_labels.txt"
    )

    @staticmethod
    def labels(*, root: StrPath | None = None) -> dict[int, str]:
        """Return the name of each class, by label.

        Parameters
        ----------
        root : str or path-like, optional
            The file ``imagenet1000_clsidx_to_labels.txt`` or its directory, to read instead of
            downloading.
        """
        name = "imagenet1000_clsidx_to_labels.txt"
        if root is None:
            return read_download(_read_labels, ImageNet._url, name)
        return _read_labels(_locate_file(root, [name], "ImageNet", ImageNet._url))


def _locate_file(root: StrPath, names: list[str], dataset: str, url: str) -> Path:
    path = Path(root).expanduser()
    return path if path.is_file() else require_files(path, [names], dataset, url)[0]


def _read_text(path: Path) -> str:
    limit = get_size_limit(path)
    with open_data(path, "UTF-8 text") as stream:
        content = read_bytes(stream, limit + 1)
        check_size(len(content), limit)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise UnicodeError(
            f"Cannot read {path} as UTF-8 text: {error}. Save it as UTF-8."
        ) from error
    if "\0" in text:
        raise UnicodeError(
            f"Cannot read {path} as UTF-8 text: it has NUL characters, as UTF-16 and binary files "
            "do. Save it as UTF-8."
        )
    if not text:
        raise ValueError(f"Cannot read {path} as UTF-8 text: it is empty.")
    return text


def _read_labels(path: Path) -> dict[int, str]:
    text = _read_text(path)
    requirement = f"ImageNet.labels: {path} must hold a dict such as {{0: 'tench', 1: 'goldfish'}}"
    if len(text) > _MAX_LABELS_LENGTH:
        raise ValueError(f"{requirement}, but exceeds {_MAX_LABELS_LENGTH:,} characters.")
    try:
        labels = ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError) as error:
        if isinstance(error, MemoryError) and not error.args:  # a parser overflow has a message
            raise
        raise ValueError(f"{requirement}, but does not parse: {error}.") from error
    if not isinstance(labels, dict) or not labels:
        raise ValueError(f"{requirement}, but starts with {text[:40]!r}.")
    for number in range(len(labels)):
        if not isinstance(labels.get(number), str):
            raise ValueError(f"{requirement}, but has no name for class {number}.")
    return labels
