import numpy as np
import pytest

import fastgrad.functions as F
from tests.subprocesses import IS_SANITIZED, run_script


@pytest.mark.parametrize("size", [3, 2048, 1 << 15])
def test_block_is_not_reused_while_a_view_is_alive(size):
    x = np.ones(size)
    view = F.neg(x).data[1:]
    F.exp(x)
    np.testing.assert_array_equal(view, -1)


@pytest.mark.parametrize(("size", "alignment"), [(2048, 64), (16384, 64), (16385, 4096)])
def test_large_output_is_aligned(size, alignment):
    results = [F.neg(np.ones(size)).data for _ in range(5)]
    assert {y.ctypes.data % alignment for y in results} == {0}


def test_freed_block_is_reused():
    x = np.ones(1 << 15)
    address = F.neg(x).data.ctypes.data
    occupant = np.empty_like(x)  # takes the block if it went back to malloc
    assert F.exp(x).data.ctypes.data == address != occupant.ctypes.data


@pytest.mark.skipif(IS_SANITIZED, reason="ASan reserves terabytes of address space")
def test_failed_allocation_releases_idle_blocks():
    script = """
        def compute_ones(mebibytes):
            return F.abs(np.broadcast_to(np.float32(1), (mebibytes << 18,)))

        fg.set_num_threads(1)  # each thread reserves address space for its own malloc arena
        used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (600 << 20),) * 2)
        results = [compute_ones(4) for _ in range(120)]
        del results
        print(compute_ones(200).data[-1])
    """
    assert run_script(script) == ["1.0"]
