"""Indices do not overflow 32 bits."""

import os

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F


@pytest.mark.skipif(
    os.environ.get("FASTGRAD_TEST_HUGE") != "1", reason="set FASTGRAD_TEST_HUGE=1; it needs 9 GiB"
)
def test_ops_on_more_than_2_to_the_31_elements():
    rows, columns = 2**16 + 1, 2**15
    # Pages of zeros that are only read take no memory.
    x = np.zeros((rows, columns), np.float32)
    x[0, 0], x[-1, -1] = 1, 5
    assert (F.sum(x).item(), F.max(x).item(), F.argmax(x).item()) == (6, 5, x.size - 1)
    assert F.sum(x, 0).data[[0, -1]].tolist() == F.sum(x, 1).data[[0, -1]].tolist() == [1, 5]
    assert F.matmul(x, np.ones(columns, np.float32)).data[[0, -1]].tolist() == [1, 5]
    assert F.get_item(x, [rows - 1]).data[0, -1] == 5
    y = F.add(x, 2).data
    assert (y[0, 0], y[-1, -1], y.min()) == (3, 7, 2)
    del y
    w = fg.Variable(x)
    F.sum(w[[rows - 1, rows - 1]]).backward()
    assert (w.grad.data[-1] == 2).all() and not w.grad.data[:-1].any()
