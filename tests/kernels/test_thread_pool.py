"""The thread pool under forks, signals and CPU quotas."""

import os

import numpy as np
import pytest

import fastgrad.functions as F
from fastgrad._kernels.runtime import cpu_count
from tests.subprocesses import IS_SANITIZED, run_python, run_script


def test_fork_after_threaded_kernel():
    script = """
        def check_and_fork():
            return check_gradient() and time.sleep(0.1) is None and run_in_child(check_gradient)

        check_gradient()
        time.sleep(0.1)  # the workers fall asleep
        print(run_in_child(check_and_fork), check_gradient())
    """
    assert run_script(script) == ["True", "True"]


@pytest.mark.parametrize("count", [1, 3])
def test_keyboard_interrupt_stops_long_matmul(count):
    # Nearly 10^14 multiplications on little memory, which outlast the timeout unless cut short.
    script = f"""
        fg.set_num_threads({count})
        a = np.broadcast_to(np.ones((8, 10**6), np.float32), (10**6, 8, 10**6))
        print(is_interrupted(lambda: F.matmul(a, a.mT), 0.1), check_gradient())
    """
    assert run_script(script) == ["True", "True"]


def test_pool_survives_concurrent_threads_forks_and_interrupts():
    # ASan's allocator can be forked while another thread holds its lock, which hangs the child.
    script = f"""
        from concurrent.futures import ThreadPoolExecutor

        def check_until_stopped():
            results = [check_gradient()]
            while not stop.is_set():
                results.append(check_gradient())
            return all(results)

        def multiply_forever():
            while True:
                F.matmul(large, large)

        stop, large, results = threading.Event(), np.ones((700, 700)), []
        with ThreadPoolExecutor(2) as pool:
            others = [pool.submit(check_until_stopped) for _ in range(2)]
            try:
                for trial in range(20):
                    fg.set_num_threads([2, 7, 1, 4][trial % 4])
                    delay = 0.001 + 0.003 * trial
                    results += [is_interrupted(multiply_forever, delay), check_gradient()]
                    results.append({IS_SANITIZED} or run_in_child(check_gradient))
            finally:
                stop.set()
        print(all(results), *[other.result() for other in others])
    """
    assert run_script(script) == ["True"] * 3


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/", {"cpu.max": ""}, 64),
        ("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ("0::/a/b", {"c/cpu.max": "100000 100000", "a/b/cpu.max": "400000 100000"}, 4),
        ("0::/seen/from/the/host", {"cpu.max": "100000 100000"}, 1),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "9", "cpu/a/cpu.cfs_period_us": "9"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        (None, {}, 64),
    ],
)
def test_default_thread_count_follows_cgroup_quota(
    membership, files, expected, tmp_path, monkeypatch
):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    quotas = cpu_count.read_cgroup_quotas(str(tmp_path), str(tmp_path / "membership"))
    monkeypatch.setattr(cpu_count, "read_cgroup_quotas", lambda: quotas)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert cpu_count.get_default_thread_count() == expected


@pytest.mark.parametrize(
    ("requested", "expected"), [("3", 3), (" 2,1", 2), ("99", 8), ("0", 8), ("-1", 8), ("many", 8)]
)
def test_omp_num_threads_only_lowers_the_count(requested, expected, monkeypatch):
    monkeypatch.setattr(cpu_count, "read_cgroup_quotas", list)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", requested)
    assert cpu_count.get_default_thread_count() == expected


def test_get_num_threads_returns_default_count():
    process = run_python("import fastgrad; print(fastgrad.get_num_threads())", OMP_NUM_THREADS="1")
    assert process.stdout.split() == ["1"]


def test_workers_use_the_callers_floating_point_mode(set_num_threads):
    torch = pytest.importorskip("torch")
    subnormals = np.full(1 << 21, 1e-39, np.float32)
    set_num_threads(4)
    for flushes in False, True, False:
        try:
            assert torch.set_flush_denormal(flushes)
            results = [F.mul(subnormals, 2.0).data for _ in range(5)]
        finally:
            torch.set_flush_denormal(False)
        np.testing.assert_array_equal(results, 0 if flushes else subnormals[0] * 2)
