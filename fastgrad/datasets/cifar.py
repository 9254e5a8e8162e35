"""CIFAR-10 and CIFAR-100, from their binary versions, which need no pickle."""

from pathlib import Path, PurePosixPath
lazy import tarfile

import numpy as np
lazy from numpy.typing import NDArray

from fastgrad.datasets.download import read_download
from fastgrad.datasets.files import find_files, open_data, read_bytes, require_files
from fastgrad.datasets.images import ImageDataset
from fastgrad.serialization.atomic import StrPath
from fastgrad.serialization.compression import check_size, get_size_limit
from fastgrad.transforms import Compose, Normalize, ToFloat
from fastgrad.transforms.base import Transform

_DEFAULT_TRANSFORM = Compose([ToFloat(), Normalize(127.5, 127.5)])
_IMAGE_BYTES = 3 * 32 * 32

_CIFAR10_NAMES = "airplane automobile bird cat deer dog frog horse ship truck"
_CIFAR100_NAMES = {
    "fine": """apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge
        bus butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach
        couch crab crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house
        kangaroo keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle
        mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree
        plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew
        skunk skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank
        telephone television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf
        woman worm""",
    "coarse": """aquatic_mammals fish flowers food_containers fruit_and_vegetables
        household_electrical_devices household_furniture insects large_carnivores
        large_man-made_outdoor_things large_natural_outdoor_scenes large_omnivores_and_herbivores
        medium-sized_mammals non-insect_invertebrates people reptiles small_mammals trees
        vehicles_1 vehicles_2""",
}


class CIFAR10(ImageDataset):
    """Photographs in ten classes: 50,000 training and 10,000 test images, shaped (3, 32, 32).

    By Alex Krizhevsky, Vinod Nair and Geoffrey Hinton.

    Parameters
    ----------
    train : bool, default True
    transform : callable or None
        By default an image becomes float32 values from -1 to 1. With None it stays uint8.
    target_transform : callable, optional
    root : str or path-like, optional
        A directory with the binary version, archived or extracted, to read instead of downloading.
    """

    _name = "CIFAR10"
    _url = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    _md5 = "c32a1d4ab5d03f1284b67883e8d87530"
    _train_files = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
    _test_files = ("test_batch.bin",)
    _class_counts: tuple[int, ...] = (10,)  # for each label byte at the start of a record
    _label_byte = 0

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
        batches = self._load_batches()
        self.data = np.concatenate([batch[:, -_IMAGE_BYTES:] for batch in batches]).reshape(
            -1, 3, 32, 32
        )
        self.label = np.concatenate(
            [batch[:, self._label_byte] for batch in batches], dtype=np.int64
        )

    @staticmethod
    def labels() -> dict[int, str]:
        """Return the name of each class, by label."""
        return dict(enumerate(_CIFAR10_NAMES.split()))

    @property
    def _file_names(self) -> tuple[str, ...]:
        return self._train_files if self.train else self._test_files

    def _load_batches(self) -> list[NDArray[np.uint8]]:
        archive = PurePosixPath(self._url).name
        if self.root is None:
            return read_download(self._read_archive, self._url, archive, f"md5:{self._md5}")
        if paths := find_files(self.root, [[name] for name in self._file_names], self._name):
            return list(map(self._read_file, paths))
        names = [archive, archive.removesuffix(".gz")]
        return self._read_archive(require_files(self.root, [names], self._name, self._url)[0])

    def _read_file(self, path: Path) -> NDArray[np.uint8]:
        limit = get_size_limit(path)
        with open_data(path, f"a {self._name} batch") as stream:
            content = read_bytes(stream, limit + 1)
            check_size(len(content), limit)
            return self._parse_records(content)

    def _read_archive(self, path: Path) -> list[NDArray[np.uint8]]:
        batches, limit = {}, get_size_limit(path)
        with open_data(path, f"the binary version of {self._name}") as stream:
            try:
                with tarfile.open(fileobj=stream, mode="r:") as archive:
                    for member in archive:
                        check_size(member.offset_data + member.size, limit)
                        name = PurePosixPath(member.name).name
                        if name in self._file_names and (file := archive.extractfile(member)):
                            batches[name] = self._parse_records(file.read())
            except tarfile.TarError as error:
                raise ValueError(error) from error
            while stream.read(1 << 20):  # gzip verifies its checksum only at the end
                check_size(stream.tell(), limit)
            if missing := [name for name in self._file_names if name not in batches]:
                raise ValueError(f"it lacks {', '.join(missing)}")
        return [batches[name] for name in self._file_names]

    def _parse_records(self, content: bytes | bytearray) -> NDArray[np.uint8]:
        record_bytes = len(self._class_counts) + _IMAGE_BYTES
        if not content or len(content) % record_bytes:
            raise ValueError(f"{len(content)} bytes are not whole records of {record_bytes} bytes")
        records = np.frombuffer(content, np.uint8).reshape(-1, record_bytes)
        if (records[:, :-_IMAGE_BYTES] >= self._class_counts).any():
            raise ValueError("it has labels outside the data set's classes")
        return records


class CIFAR100(CIFAR10):
    """Photographs like those of `CIFAR10`, in 100 classes that form 20 groups.

    Parameters
    ----------
    train, transform, target_transform, root
        As for `CIFAR10`.
    label_type : {"fine", "coarse"}
        Label an image with its class, or with its group.
    """

    _name = "CIFAR100"
    _url = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
    _md5 = "03b5dce01913d631647c71ecec9e9cb8"
    _train_files = ("train.bin",)
    _test_files = ("test.bin",)
    _class_counts = (20, 100)

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = _DEFAULT_TRANSFORM,
        target_transform: Transform | None = None,
        label_type: str = "fine",
        *,
        root: StrPath | None = None,
    ) -> None:
        self.label_type = _validate_label_type(label_type)
        self._label_byte = ("coarse", "fine").index(label_type)
        super().__init__(train, transform, target_transform, root=root)

    @staticmethod
    def labels(label_type: str = "fine") -> dict[int, str]:
        """Return the name of each class, or with ``"coarse"`` of each group, by label."""
        names = _CIFAR100_NAMES[_validate_label_type(label_type)].split()
        return {number: name.replace("_", " ") for number, name in enumerate(names)}


def _validate_label_type(label_type: str) -> str:
    if label_type not in _CIFAR100_NAMES:
        raise ValueError(f"CIFAR100: label_type must be 'fine' or 'coarse', not {label_type!r}.")
    return label_type
