import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fastgrad._kernels.runtime.cpu_count import get_default_thread_count

MPIEXEC = shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpi4py and mpiexec"
)


def run_command(*command):
    root = Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8", timeout=120)


def run_on_two_ranks(*arguments):
    return run_command(MPIEXEC, "-n", "2", sys.executable, "-m", "tests.mpi_script", *arguments)


@needs_mpi
def test_setup_matches_one_process_with_doubled_batch(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    job = run_on_two_ranks("check_doubled_batch")
    assert job.returncode == 0, job.stderr
    assert job.stdout.count(f"matched on {max(1, get_default_thread_count() // 2)} threads") == 2


@needs_mpi
def test_gradient_accumulation_matches_one_process_with_uneven_and_empty_shards():
    job = run_command(
        MPIEXEC, "-n", "3", sys.executable, "-m", "tests.mpi_script", "check_accumulation"
    )
    assert (job.returncode, job.stdout.count("accumulated")) == (0, 3), job.stderr


@needs_mpi
def test_load_checkpoint_resumes_ranks_within_epoch(tmp_path):
    job = run_on_two_ranks("check_resume", str(tmp_path))
    assert (job.returncode, job.stdout.count("resumed")) == (0, 2), job.stderr


@needs_mpi
@pytest.mark.parametrize(
    ("failure", "message"),
    [("raise", "only rank 1 fails"), ("exit", "rank 1 is at (exit)"), ("weights", "checksum")],
)
def test_failure_on_one_rank_aborts_job(failure, message):
    job = run_on_two_ranks("fail_on_rank_one", failure)
    assert job.returncode != 0
    assert message in job.stderr


@needs_mpi
@pytest.mark.parametrize(
    ("imports", "failure"),
    [
        ("import fastgrad", "raise KeyError"),
        ("from mpi4py import MPI; import fastgrad", "raise KeyError"),
        ("import fastgrad.distributed", "sys.exit"),
        ("import fastgrad", "sys.exit"),
        ("from mpi4py import MPI; import fastgrad", "raise SystemExit"),
    ],
)
def test_failure_before_setup_aborts_job(imports, failure):
    script = f"""
import os, sys
{imports}
if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1":
    {failure}("only rank 1 fails")
fastgrad.distributed.broadcast(fastgrad.Parameter(1.0))
"""
    job = run_command(MPIEXEC, "-n", "2", sys.executable, "-c", script)
    assert job.returncode != 0
    assert "only rank 1 fails" in job.stderr


@needs_mpi
def test_successful_or_caught_exit_does_not_abort_independent_ranks():
    script = """
import contextlib, sys, fastgrad
with contextlib.suppress(SystemExit):
    sys.exit(1)
print("finished")
sys.exit(0)
"""
    job = run_command(MPIEXEC, "-n", "2", sys.executable, "-c", script)
    assert (job.returncode, job.stdout.count("finished")) == (0, 2), job.stderr


def test_rank_without_mpi4py_names_packages_to_install():
    script = "import sys, fastgrad; sys.modules['mpi4py'] = None; fastgrad.distributed.rank()"
    assert "pip install mpi4py mpich" in run_command(sys.executable, "-c", script).stderr
