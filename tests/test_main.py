import gzip
import re
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest

import fastgrad as fg
from fastgrad.__main__ import main
from fastgrad._kernels.runtime import isa
from fastgrad.datasets import MNIST_SAMPLE


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_images(directory, train_shape=(6, 3, 2), test_shape=(4, 3, 2)):
    directory.mkdir()
    for split, shape in ("train", train_shape), ("t10k", test_shape):
        pixels = np.random.randint(256, size=shape, dtype=np.uint8).tobytes()
        labels = struct.pack(">2I", 0x801, shape[0]) + bytes(range(20, 20 + shape[0]))
        (directory / f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 0x803, *shape) + pixels
        )
        (directory / f"{split}-labels-idx1-ubyte").write_bytes(labels)


def test_train_default_accuracy_matches_pytorch():
    """PyTorch reaches 90.7% and 91.1% on this sample, with two seeds."""
    run = subprocess.run(
        [sys.executable, "-m", "fastgrad", "train"],
        cwd=MNIST_SAMPLE.parents[2],
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    match = re.fullmatch(r"test accuracy: (\d\d\.\d\d)%\ntraining time: [\d.]+ s\n", run.stdout)
    assert 89.5 < float(match[1]) < 93
    assert "500/500" in run.stderr


def test_info_prints_instruction_set_and_threads(capsys, set_num_threads):
    set_num_threads(3)
    assert main(["info"]) == 0
    assert re.search(f"instruction set: {isa.ACTIVE} .*\nthreads: 3\n", capsys.readouterr().out)


def test_train_resume_matches_uninterrupted_run(tmp_path):
    options = ["--batch-size", "300", "--lr", "0.05", "--seed", "3"]
    assert main(["train", *options, "--epochs", "2", "--save", "uninterrupted"]) == 0
    assert main(["train", *options, "--epochs", "1", "--save", "resumed"]) == 0
    assert main(["train", "--resume", "resumed", "--epochs", "2", "--save", "resumed"]) == 0
    uninterrupted, resumed = fg.models.MLP([200, 50, 10]), fg.models.MLP([200, 50, 10])
    assert fg.load_checkpoint("uninterrupted", uninterrupted, None) == fg.load_checkpoint(
        "resumed", resumed, None
    )
    np.testing.assert_equal(uninterrupted.state_dict(), resumed.state_dict())
    assert main(["train", "--resume", "resumed", "--epochs", "1"]) == 1
    assert main(["train", "--resume", "resumed", "--seed", "4"]) == 1


def test_train_adapts_to_image_size_and_plots(tmp_path):
    write_images(tmp_path / "letters")
    assert main(["train", "--data", "letters", "--plot", "run.svg"]) == 0
    assert "Test accuracy" in (tmp_path / "run.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--epochs 0", "--epochs: must be a positive integer, not '0'"),
        ("--batch-size 1.5", "--batch-size: must be a positive integer"),
        ("--lr nan", "--lr: must be a positive number"),
        ("--seed -1", "--seed: must be from 0"),
        ("--data cifar", "--data must be mnist, fashion-mnist or a directory"),
        ("--data .", "found no train-images"),
        ("--plot run.txt", "must end in one of .png"),
        ("--plot a.png --save a.png", "overwrite the checkpoint"),
        ("--save .", "it is a directory"),
        ("--save nowhere/run", "No such directory.*nowhere"),
        ("--resume nothing", "No such file.*nothing"),
        ("--resume foreign", "did not write it"),
    ],
)
def test_train_reports_invalid_option_in_one_line(capsys, arguments, message):
    fg.save_checkpoint("foreign", None, None)
    with pytest.raises(SystemExit, match=r"[12]"):
        sys.exit(main(["train", *arguments.split()]))
    assert re.fullmatch(f".*{message}.*\n", capsys.readouterr().err)


def test_train_reports_invalid_data_in_one_line(tmp_path, capsys):
    write_images(tmp_path / "mixed", test_shape=(4, 2, 2))
    write_images(tmp_path / "empty", test_shape=(0, 3, 2))
    truncated = shutil.copytree(MNIST_SAMPLE, tmp_path / "truncated") / "t10k-labels-idx1-ubyte.gz"
    truncated.write_bytes(gzip.decompress(truncated.read_bytes())[:50])
    for directory, message in {
        "mixed": "one data set",
        "empty": "no images",
        "truncated": "truncated",
    }.items():
        assert main(["train", "--data", directory]) == 1
        assert re.fullmatch(f"error: .*{message}.*\n", capsys.readouterr().err)


def test_train_stops_before_saving_nonfinite_loss(tmp_path, capsys):
    assert main(["train", "--lr", "1e30", "--save", "run"]) == 1
    assert "Try an --lr below" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
