import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgrad as fg
import fastgrad.functions as F


@pytest.mark.parametrize("function", [F.prod, lambda x: F.cumprod(x)[-1]])
@pytest.mark.parametrize(
    "values",
    [[2, 0, 3], [0, 5, 0], [0, 0, 0], [1e-30, 1e-30, 2], [1e-22, 1e-22, 0.3], [1e20, 1e-10, 1e-40]],
)
def test_product_gradient_at_zeros_and_underflow(function, values):
    x = np.array(values, np.float32)
    expected = np.array([np.delete(x, i).prod(dtype=float) for i in range(3)], np.float32)
    assert_allclose(fg.grad(function)(x), expected, rtol=1e-4, atol=3e-45)


@pytest.mark.parametrize("function", [F.prod, lambda x: F.cumprod(x)[-1]])
@pytest.mark.parametrize("values", [(2, 0, 3), (0, 5, 0), (0, 0, 0)])
def test_product_hessian_at_zeros(function, values):
    a, b, c = values
    hessian = fg.hessian(function)(np.array(values, float))
    assert_array_equal(hessian, [[0, c, b], [c, 0, a], [b, a, 0]])


def test_cumprod_gradient_ignores_factors_that_where_does_not_select():
    gradient = fg.grad(lambda x: F.where([False, True, False], F.cumprod(x), 0).sum())
    assert_array_equal(gradient(np.array([2, 3, np.inf])), [3, 2, 0])
