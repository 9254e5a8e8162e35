"""Importing with unusable binaries raises an error that gives the remedy."""

import shutil

import pytest

from fastgrad._kernels import build_digest
from fastgrad._kernels.runtime import isa
from tests.subprocesses import PACKAGE, run_python


@pytest.mark.parametrize("name", sorted({"sse9", "avx2", "avx512"} - set(isa.SUPPORTED)))
def test_import_rejects_unsupported_instruction_set(name):
    message = run_python("import fastgrad", FASTGRAD_ISA=name).stderr.splitlines()[-1]
    assert message.startswith(f"ImportError: FASTGRAD_ISA is {name!r}") and "baseline" in message


@pytest.mark.skipif(
    not build_digest.list_cython_sources(), reason="an installed copy has no Cython sources"
)
@pytest.mark.parametrize(
    ("invalidate", "problem"),
    [
        (lambda package: (package / build_digest.DIGEST_PATH).unlink(), "has not been compiled"),
        (
            lambda package: (package / "_kernels/runtime/thread_pool.pyx").write_text("#"),
            "since changed",
        ),
        (
            lambda package: (package / "_kernels/loops/elementwise.pxi").write_text("#"),
            "since changed",
        ),
        (lambda package: (package / "core/variable.pyx").write_text("#"), "since changed"),
    ],
)
def test_import_rejects_missing_or_stale_binaries(invalidate, problem, tmp_path):
    # The check comes before any binary is loaded, so the copy needs none.
    package = tmp_path / "fastgrad"
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("*.so", "*.c", "__pycache__"))
    (tmp_path / "setup.py").touch()
    assert problem not in run_python("import fastgrad", tmp_path).stderr
    invalidate(package)
    message = run_python("import fastgrad", tmp_path).stderr.splitlines()[-1]
    assert message.startswith("ImportError") and problem in message and "pip install ." in message
