"""Sizes and layouts at which the elementwise and reduction drivers switch code paths."""

import math

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F


@pytest.mark.parametrize("size", [0, 1, 15, 16, 4096, 4097])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_multi_step_rule_with_constants_at_fast_path_boundary(size, dtype):
    a, b = (fg.Variable(np.random.uniform(1, 2, size), dtype=dtype) for _ in "ab")
    F.sum(3 * a**b).backward()
    x, c = a.data.astype(np.float64), b.data.astype(np.float64)
    tolerance = 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(a.grad.data, 3 * c * x ** (c - 1), tolerance)
    np.testing.assert_allclose(b.grad.data, 3 * x**c * np.log(x), tolerance)


@pytest.mark.parametrize("columns", [3, 255, 512, 700, 1537])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_column_operand_broadcasts_along_rows(columns, thread_count, set_num_threads):
    set_num_threads(thread_count)
    x = np.random.randint(9, size=(4, 13, columns)).astype(np.float64)
    for shape in (4, 13, 1), (13, 1), (4, 1, 1):
        row_values = np.random.randint(9, size=shape).astype(np.float64)
        for _ in range(2):
            row_values += 1  # a register must not reuse what the previous call broadcast
            np.testing.assert_array_equal(F.sub(x, row_values).data, x - row_values)
            np.testing.assert_array_equal(
                F.where(row_values > 4, x, 0).data, np.where(row_values > 4, x, 0)
            )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_where_with_transposed_condition(dtype):
    a, b = np.random.randn(2, 203, 311).astype(dtype)
    flags = np.random.rand(311, 204, 16) < 0.5
    for mask in flags[:, 1:, 0].copy().T, flags[:, 1:, 0].T:
        np.testing.assert_array_equal(F.where(mask, a, b).data, np.where(mask, a, b), strict=True)


@pytest.mark.parametrize("shape", [(), (1, 1), (129,), (7, 9), (2, 16, 16), (3, 171), (129, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_sum_fast_path_is_bitwise_equal(shape, dtype):
    x = np.asarray(np.random.standard_normal(shape), dtype)
    total = F.sum(x).data
    assert total.shape == ()
    assert total == F.sum(x, keepdims=True).item()
    assert abs(total - math.fsum(x.flat)) <= 4 * np.finfo(dtype).eps * np.abs(x).sum()


@pytest.mark.parametrize("size", [1, 33, 4096, 4097])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_boolean_operand_at_fast_path_boundary(size, dtype):
    x, mask = np.random.randn(size).astype(dtype), np.random.rand(size) < 0.5
    np.testing.assert_array_equal(F.where(mask, x, 2).data, np.where(mask, x, 2), strict=True)
    np.testing.assert_array_equal(F.mul(x, mask).data, x * mask, strict=True)
    np.testing.assert_array_equal(F.add(mask, mask).data, mask, strict=True)
