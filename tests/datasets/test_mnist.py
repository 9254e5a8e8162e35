import gzip
import hashlib
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastgrad.dataloaders import DataLoader
from fastgrad.datasets import MNIST, MNIST_SAMPLE, FashionMNIST

IMAGES, LABELS = "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"
PIXELS = np.frombuffer(gzip.decompress((MNIST_SAMPLE / IMAGES).read_bytes())[16:], np.uint8)


def copy_sample(directory, rename=str, recompress=bytes):
    directory.mkdir(parents=True, exist_ok=True)
    for name in (IMAGES, LABELS):
        (directory / rename(name)).write_bytes(recompress((MNIST_SAMPLE / name).read_bytes()))


@pytest.mark.parametrize(
    ("train", "size", "first_labels"),
    [(True, 5000, [5, 0, 4, 1, 9]), (False, 1000, [7, 2, 1, 0, 4])],
)
def test_mnist_reads_embedded_sample(train, size, first_labels):
    dataset = MNIST(train, None, root=MNIST_SAMPLE)
    assert dataset.data.shape == (size, 1, 28, 28)
    assert dataset.label[:5].tolist() == first_labels
    assert dataset[0][0].dtype == np.uint8


def test_mnist_default_transform_scales_from_zero_to_one():
    x, _ = next(DataLoader(MNIST(False, root=MNIST_SAMPLE), 1000, shuffle=False))
    assert_array_equal(x, PIXELS.reshape(1000, 784).astype(np.float32) / 255, strict=True)


@pytest.mark.parametrize(
    "subdirectory", ["", "MNIST/raw", "my [data]", "copy_of_mnist", "rawmnist"]
)
@pytest.mark.parametrize("recompress", [bytes, gzip.decompress])
@pytest.mark.parametrize(
    "rename", [str, lambda n: n[:-3], lambda n: n[:-3].replace("-idx", ".idx")]
)
def test_mnist_accepts_file_name_and_compression_variants(
    tmp_path, subdirectory, recompress, rename
):
    copy_sample(tmp_path / subdirectory, rename, recompress)
    assert_array_equal(MNIST(False, root=str(tmp_path)).data.ravel(), PIXELS)


def test_mnist_variants_select_their_own_directory(tmp_path):
    copy_sample(tmp_path / "MNIST/raw")
    copy_sample(tmp_path / "fashion-mnist/raw")
    (tmp_path / "fashion-mnist/raw" / LABELS).write_bytes(b"\0\0\x08\x01\0\0\x03\xe8" + bytes(1000))
    assert MNIST(False, root=tmp_path).label[0] == 7
    assert FashionMNIST(False, root=tmp_path).label[0] == 0


def test_mnist_rejects_ambiguous_root(tmp_path):
    copy_sample(tmp_path / "a")
    copy_sample(tmp_path / "b")
    with pytest.raises(ValueError, match="Pass one of these as root"):
        MNIST(False, root=tmp_path)


def test_mnist_error_names_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=f"no {IMAGES} with"):
        MNIST(False, root=tmp_path)


@pytest.mark.parametrize(
    ("source", "cause"), [("train-labels-idx1-ubyte.gz", "1000 items.*5000"), (IMAGES, "swapped")]
)
def test_mnist_rejects_mismatched_labels(tmp_path, source, cause):
    copy_sample(tmp_path)
    shutil.copy(MNIST_SAMPLE / source, tmp_path / LABELS)
    with pytest.raises(ValueError, match=cause):
        MNIST(False, root=tmp_path)
    assert (tmp_path / LABELS).exists()


@pytest.mark.parametrize("dataset", [MNIST, FashionMNIST])
def test_mnist_verifies_download_and_evicts_damaged_file(server, monkeypatch, dataset):
    copy_sample(server.directory)
    with pytest.raises(OSError, match="does not match"):
        dataset(False)
    assert server.list_cache() == []

    for name in (IMAGES, LABELS):
        md5 = hashlib.md5((MNIST_SAMPLE / name).read_bytes()).hexdigest()
        monkeypatch.setitem(dataset._md5, name[:11], md5)
    (server.cache / dataset.__name__ / IMAGES).write_bytes(b"\0\0")
    with pytest.raises(ValueError, match=r"truncated.*removed from the cache"):
        dataset(False)
    assert_array_equal(dataset(False).data.ravel(), PIXELS)


def test_mnist_labels_returns_class_names():
    assert MNIST.labels()[7] == "7"
    assert FashionMNIST.labels()[9] == "Ankle boot"


def test_show_plots_grid_of_images(monkeypatch):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: None)
    dataset = MNIST(False, root=MNIST_SAMPLE)
    dataset.show(2, 3)
    grid = np.asarray(plt.gca().images[0].get_array())
    plt.close()
    assert grid.shape == (56, 84)
    assert (dataset.data == grid[28:, 56:]).all(axis=(1, 2, 3)).any()


@pytest.mark.parametrize(
    ("dataset_class", "directory"),
    [
        (FashionMNIST, "MNIST/raw"),
        (MNIST, "FashionMNIST/raw"),
        (MNIST, "KMNIST"),
        (MNIST, "fmnist"),
    ],
)
def test_mnist_skips_directory_of_another_dataset(tmp_path, dataset_class, directory):
    copy_sample(tmp_path / directory)
    with pytest.raises(FileNotFoundError, match="named after another data set"):
        dataset_class(False, root=tmp_path)
    assert len(MNIST(False, root=tmp_path / directory)) == 1000


@pytest.mark.parametrize("train", [True, False])
def test_fashion_mnist_rejects_digits_in_any_directory(tmp_path, train):
    shutil.copytree(MNIST_SAMPLE, tmp_path / "raw")
    for root in tmp_path, tmp_path / "raw":
        with pytest.raises(ValueError, match="are MNIST's digits"):
            FashionMNIST(train, root=root)


def test_mnist_subclass_reads_directory_named_after_it(tmp_path):
    class KMNIST(MNIST):
        pass

    copy_sample(tmp_path / "KMNIST/raw")
    assert len(KMNIST(False, root=tmp_path)) == 1000


def test_fashion_mnist_prefers_named_directory_to_shallower_files(tmp_path):
    copy_sample(tmp_path)
    copy_sample(tmp_path / "FashionMNIST/raw")
    labels_path = tmp_path / "FashionMNIST/raw" / LABELS
    labels_path.write_bytes(b"\0\0\x08\x01\0\0\x03\xe8" + bytes(1000))
    assert not FashionMNIST(False, root=tmp_path).label.any()
    labels_path.unlink()
    with pytest.raises(FileNotFoundError):
        FashionMNIST(False, root=tmp_path)


def test_mnist_reads_images_and_labels_from_one_directory(tmp_path):
    (tmp_path / LABELS).write_bytes(b"\0\0\x08\x01\0\0\x03\xe8" + bytes(1000))
    copy_sample(tmp_path / "raw")
    assert MNIST(False, root=tmp_path).label[0] == 7
    (tmp_path / "raw" / LABELS).unlink()
    with pytest.raises(FileNotFoundError, match=f"{IMAGES} with {LABELS}"):
        MNIST(False, root=tmp_path)


def test_mnist_keeps_valid_cached_files(server):
    copy_sample(server.cache / "MNIST", recompress=gzip.decompress)
    assert len(MNIST(False)) == 1000
    shutil.copy(MNIST_SAMPLE / IMAGES, server.cache / "MNIST" / LABELS)
    with pytest.raises(ValueError, match="swapped"):
        MNIST(False)
    assert sorted(server.list_cache()) == [IMAGES, LABELS]
