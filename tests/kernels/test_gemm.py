"""Every GEMM tile shape and packing path, against NumPy in float64."""

import ctypes
import itertools
import mmap

import numpy as np
import pytest

import fastgrad.functions as F
from fastgrad._kernels.drivers.matmul import matmul

from .checks import measure_peak_bytes

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
TRANSPOSE_FLAGS = list(itertools.product([False, True], repeat=2))
LARGE_SHAPES = [
    (1, 531, 300),
    (1, 9, 2500),
    (5, 70, 333),
    (101, 300, 277),
    (59, 515, 130),
    (9, 5000, 16),
    (300, 2100, 1),
    (150, 37, 2),
    (70, 2100, 3),
    (13, 700, 800),
    (200, 2100, 180),
    (512, 300, 277),
    (333, 300, 40),
    (50, 30, 128),
    (32, 131, 129),
    (100, 1000, 600),
    (67, 40, 7),
]


def make_operands(m, k, n, dtype, flags):
    """Return small integers, whose products are exact in any order."""
    a, b, bias = (np.random.randint(-4, 5, size).astype(dtype) for size in [(m, k), (k, n), n])
    stored = [x.T.copy() if flag else x for x, flag in zip((a, b), flags, strict=True)]
    return *stored, bias, np.einsum("ik,kj->ij", a, b)


@both_dtypes
@pytest.mark.parametrize("flags", TRANSPOSE_FLAGS)
def test_matmul_with_every_tile_shape(dtype, flags):
    for m, n in itertools.product([*range(1, 12), 15], [*range(1, 67), 80, 96, 112, 128, 131]):
        a, b, bias, expected = make_operands(m, 5, n, dtype, flags)
        assert np.array_equal(matmul(a, b, bias, *flags), expected + bias), (m, n)


@both_dtypes
@pytest.mark.parametrize("flags", TRANSPOSE_FLAGS)
@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
def test_matmul_with_several_blocks(shape, dtype, flags):
    a, b, bias, expected = make_operands(*shape, dtype, flags)
    np.testing.assert_array_equal(matmul(a, b, None, *flags), expected)
    np.testing.assert_array_equal(matmul(a, b, bias, *flags), expected + bias)


@both_dtypes
@pytest.mark.parametrize("n", range(1, 18))
def test_matmul_does_not_read_past_end_of_operand(n, dtype):
    a, b, _, expected = make_operands(8, 5, n, dtype, (False, False))
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype).reshape(2, -1)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages[1].ctypes.data), mmap.PAGESIZE, 0) == 0
    page_end_b = pages[0, -b.size :].reshape(b.shape)
    page_end_b[...] = b
    np.testing.assert_array_equal(matmul(a, page_end_b), expected)


@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
def test_matmul_does_not_depend_on_thread_count(shape, set_num_threads):
    m, k, n = shape
    a, b = (np.random.randn(*size).astype(np.float32) for size in [(m, k), (k, n)])
    results = set()
    for thread_count in (1, 2, 5):
        set_num_threads(thread_count)
        results.add(matmul(a, b).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(("a_batch", "b_batch"), [((2, 1), (3,)), ((1,), (0,)), ((), (2, 2))])
def test_matmul_broadcasts_batch_axes(a_batch, b_batch):
    a, b = np.random.randn(*a_batch, 4, 5), np.random.randn(*b_batch, 5, 3)
    np.testing.assert_allclose(matmul(a, b), a @ b, atol=1e-14, strict=True)


def test_matmul_rejects_batch_axes_that_do_not_broadcast():
    with pytest.raises(ValueError, match="batch axes must broadcast"):
        matmul(np.ones((2, 4, 5)), np.ones((3, 5, 3)))


@pytest.mark.parametrize("shapes", [((200, 200), (500, 200, 1)), ((500, 1, 200), (1, 200, 200))])
def test_matmul_backward_does_not_store_a_gradient_per_batch_element(shapes):
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    assert measure_peak_bytes(F.matmul, arrays) < 10 * sum(x.nbytes for x in arrays)
