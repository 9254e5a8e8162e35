import gzip
import hashlib
import shutil
import tarfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastgrad.dataloaders import DataLoader
from fastgrad.datasets import CIFAR10, CIFAR100

IMAGES = np.random.default_rng(0).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)


@pytest.fixture
def batch_directory(tmp_path):
    directory = tmp_path / "batch_directory" / "cifar-10-batches-bin"
    directory.mkdir(parents=True)
    for i, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        (directory / f"{name}.bin").write_bytes(bytes([i]) + IMAGES[i].tobytes())
    return directory


def create_archive(batch_directory, directory, archive_format="gztar"):
    shutil.make_archive(directory / "cifar-10-binary", archive_format, batch_directory.parent)
    return next(directory.glob("cifar-10-binary.*"))


@pytest.mark.parametrize("archive_format", [None, "tar", "gztar"])
def test_cifar10_reads_archive_or_extracted_files(tmp_path, batch_directory, archive_format):
    if archive_format:
        create_archive(batch_directory, tmp_path, archive_format)
        shutil.rmtree(batch_directory)
    train, test = CIFAR10(root=tmp_path), CIFAR10(False, root=tmp_path)
    assert_array_equal(train.data, IMAGES[:5], strict=True)
    assert (train.label.tolist(), test.label.tolist()) == ([0, 1, 2, 3, 4], [5])
    assert_array_equal(test[0][0], (IMAGES[5] / 127.5 - 1).astype(np.float32), strict=True)


def test_cifar10_downloads_archive(server, batch_directory, monkeypatch):
    md5 = hashlib.md5(create_archive(batch_directory, server.directory).read_bytes()).hexdigest()
    monkeypatch.setattr(CIFAR10, "_md5", md5)
    assert_array_equal(CIFAR10().data, IMAGES[:5])


@pytest.mark.parametrize("archive_format", ["tar", "gztar"])
def test_cifar10_rejects_truncated_archive(tmp_path, batch_directory, archive_format):
    archive = create_archive(batch_directory, tmp_path, archive_format)
    shutil.rmtree(batch_directory)
    archive.write_bytes(archive.read_bytes()[:9000])
    with pytest.raises(ValueError, match=r"cifar-10-binary\.tar.*Replace it"):
        CIFAR10(root=tmp_path)


@pytest.mark.parametrize(("content", "cause"), [(bytes(99), "records"), (b"\n" * 3073, "labels")])
def test_cifar10_rejects_invalid_batch_file(batch_directory, content, cause):
    (batch_directory / "test_batch.bin").write_bytes(content)
    with pytest.raises(ValueError, match=rf"test_batch\.bin.*{cause}"):
        CIFAR10(False, root=batch_directory)


def test_cifar100_selects_fine_or_coarse_labels(tmp_path):
    (tmp_path / "train.bin").write_bytes(bytes([19, 99]) + IMAGES[0].tobytes())
    assert CIFAR100(root=tmp_path).label.tolist() == [99]
    coarse = CIFAR100(label_type="coarse", root=tmp_path)
    assert coarse.label.tolist() == [19]
    assert_array_equal(coarse.data, IMAGES[:1])
    with pytest.raises(ValueError, match="'medium'"):
        CIFAR100(label_type="medium", root=tmp_path)


def test_cifar_labels_are_unique_and_sorted():
    tables = CIFAR10.labels(), CIFAR100.labels("coarse"), CIFAR100.labels()
    assert [len(set(table.values())) for table in tables] == [10, 20, 100]
    assert all(list(table.values()) == sorted(table.values()) for table in tables)


@pytest.mark.parametrize("dataset_class", [CIFAR10, CIFAR100])
def test_cifar_default_transform_scales_from_minus_one_to_one(tmp_path, dataset_class):
    pixels = bytes([0, 255]) * 1536
    (tmp_path / "test_batch.bin").write_bytes(bytes(1) + pixels)
    (tmp_path / "test.bin").write_bytes(bytes(2) + pixels)
    x, _ = next(DataLoader(dataset_class(False, root=tmp_path), 1))
    assert x.ravel().tolist() == [-1, 1] * 1536


def test_cifar10_does_not_combine_directories(tmp_path, batch_directory):
    shutil.move(batch_directory / "data_batch_3.bin", tmp_path)
    with pytest.raises(FileNotFoundError, match="CIFAR10: found no"):
        CIFAR10(root=tmp_path)


def test_cifar10_rejects_oversized_member_from_its_header(tmp_path):
    member = tarfile.TarInfo("test_batch.bin")
    member.size = 4 << 30
    (tmp_path / "cifar-10-binary.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(4096)))
    with pytest.raises(ValueError, match="exceeds the limit"):
        CIFAR10(False, root=tmp_path)
