"""MNIST, and data sets in its format."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
lazy from numpy.typing import NDArray

from fastgrad.datasets.download import read_download
from fastgrad.datasets.files import identify_dataset, require_files
from fastgrad.datasets.idx import read_idx
from fastgrad.datasets.images import ImageDataset
from fastgrad.serialization.atomic import StrPath
from fastgrad.transforms import Compose, Flatten, Normalize, ToFloat
from fastgrad.transforms.base import Transform

MNIST_SAMPLE = Path(__file__).parent / "mnist_sample"
"""The directory of MNIST's first 5,000 training and 1,000 test images, to pass as ``root``."""

_DEFAULT_TRANSFORM = Compose([Flatten(), ToFloat(), Normalize(0.0, 255.0)])


class MNIST(ImageDataset):
    """Handwritten digits: 60,000 training and 10,000 test images of 28 by 28 pixels.

    By Yann LeCun, Corinna Cortes and Christopher Burges, under CC BY-SA 3.0.

    Parameters
    ----------
    train : bool, default True
    transform : callable or None
        By default an image becomes 784 float32 values from 0 to 1. With None it stays uint8,
        shaped (1, 28, 28).
    target_transform : callable, optional
    root : str or path-like, optional
        A directory with any data set in MNIST's format, to read instead of downloading.

    Examples
    --------
    >>> x, t = MNIST(root=MNIST_SAMPLE)[0]
    >>> x.shape, int(t)
    ((784,), 5)
    """

    _name = "MNIST"
    _url = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    _md5: ClassVar[dict[str, str]] = {
        "train-images": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels": "ec29112dd5afa0611ce80d1b7f02629c",
    }

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = _DEFAULT_TRANSFORM,
        target_transform: Transform | None = None,
        *,
        root: StrPath | None = None,
    ) -> None:
        self.root = root
        super().__init__(train, transform, target_transform)

    def prepare(self) -> None:
        """Read the images and labels, downloading them if there is no `root`."""
        split = "train" if self.train else "t10k"
        axis_counts = {f"{split}-images": 3, f"{split}-labels": 1}
        arrays = self._read_files(axis_counts)
        for (stem, ndim), array in zip(axis_counts.items(), arrays, strict=True):
            if array.ndim != ndim:
                raise ValueError(
                    f"{self._name}: {stem} in {self.root or 'the cache'} has shape {array.shape}, "
                    f"but must have {ndim} axes. Check whether the file names are swapped."
                )
        self.data, self.label = arrays[0][:, np.newaxis], arrays[1]
        if len(self.data) != len(self.label):
            raise ValueError(
                f"{self._name}: {split}-images in {self.root or 'the cache'} has {len(self.data)} "
                f"items but {split}-labels has {len(self.label)}. Take both from one data set."
            )

    @staticmethod
    def labels() -> dict[int, str]:
        """Return the name of each class, by label."""
        return {digit: str(digit) for digit in range(10)}

    def _read_files(self, axis_counts: dict[str, int]) -> list[NDArray[Any]]:
        names = [
            [
                f"{stem}{separator}idx{ndim}-ubyte{suffix}"
                for separator in "-."
                for suffix in (".gz", "")
            ]
            for stem, ndim in axis_counts.items()
        ]
        if self.root is not None:
            # A subclass such as KMNIST reads the subdirectory that is named after it.
            name = type(self).__name__
            name = self._name if identify_dataset([name]) in (None, "mnist") else name
            return list(map(read_idx, require_files(self.root, names, name, self._url)))
        return [
            read_download(
                read_idx, self._url + name, f"{self._name}/{name}", f"md5:{self._md5[stem]}"
            )
            for stem, (name, *_) in zip(axis_counts, names, strict=True)
        ]


class FashionMNIST(MNIST):
    """Ten kinds of clothing, in the format and with the parameters of `MNIST`.

    By Zalando Research, under the MIT licence.
    """

    _name = "FashionMNIST"
    _url = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    _md5: ClassVar[dict[str, str]] = {
        "train-images": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels": "bb300cfdad3c16e7a12a480ee83cd310",
    }

    def prepare(self) -> None:
        """Read the images and labels, and reject MNIST's, which have the same file names."""
        super().prepare()
        if self.root is None:
            return
        split = "train" if self.train else "t10k"
        digit_labels = read_idx(MNIST_SAMPLE / f"{split}-labels-idx1-ubyte.gz")
        if np.array_equal(self.label[: len(digit_labels)], digit_labels):
            raise ValueError(
                f"FashionMNIST: the files in {self.root} are MNIST's digits. Pass the directory of "
                "Fashion-MNIST as root, omit root to download it, or use MNIST."
            )

    @staticmethod
    def labels() -> dict[int, str]:
        """Return the name of each class, by label."""
        names = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
        return dict(enumerate(names.split(",")))
