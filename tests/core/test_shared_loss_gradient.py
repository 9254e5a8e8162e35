"""A leaf's `grad` may share memory with a loss's residual, which later passes read again."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastgrad as fg
import fastgrad.functions as F
from fastgrad import optimizers

WRITES = {
    "data": lambda x: x.grad.data.fill(7),
    "view": lambda x: np.asarray(x.grad.detach().T).fill(7),
    "ClipGrad": lambda x: optimizers.ClipGrad(1e-3)([x]),
    "WeightDecay": lambda x: optimizers.WeightDecay(0.5)([x]),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("options", [{}, {"retain_grad": True}, {"create_graph": True}], ids=str)
@pytest.mark.parametrize("row_count", [3, 1500])
def test_write_to_grad_does_not_change_a_second_backward(write, options, row_count):
    x, targets = fg.Parameter(np.random.randn(row_count, 4)), np.random.randn(row_count, 4)
    loss = F.mean_squared_error(x, targets)
    loss.backward()
    write(x)
    x.cleargrad()
    loss.backward(**options)
    assert_allclose(x.grad.data, 2 * (x.data - targets) / row_count)
