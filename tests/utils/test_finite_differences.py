import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import fastgrad as fg
import fastgrad.functions as F
from fastgrad import utils


class WrongSoftmax(fg.Function):
    def forward(self, x):
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)

    def backward(self, gy):
        y = self.outputs[0]()
        return 2 * y * (gy - F.sum(y * gy, 1, keepdims=True))


def test_gradient_check_detects_wrong_softmax_backward(capsys):
    x = np.random.randn(2, 3).astype(np.float32)
    assert utils.gradient_check(F.softmax, x, axis=0)
    assert not utils.gradient_check(WrongSoftmax(), x)
    assert "6 of 6 elements differ" in capsys.readouterr().out


def test_gradient_check_detects_dropped_gradient():
    assert not utils.gradient_check(lambda x: fg.Variable(x.data * 2), 1.0)


def test_gradient_check_restores_parameter():
    layer, x = fg.layers.Linear(2, in_size=3), np.random.randn(4, 3)
    data, values = layer.W.data, layer.W.data.copy()
    assert_allclose(utils.numerical_grad(lambda _: layer(x), layer.W), x.T @ np.ones((4, 2)))
    assert utils.gradient_check(lambda _: layer(x), layer.W)
    assert layer.W.data is data and layer.W.grad is None and layer.b.grad is None
    assert_array_equal(data, values)


def test_gradient_check_of_multiple_outputs_complex_and_random_functions():
    assert utils.gradient_check(lambda x: (x * x, x[::-1]), np.array([1 + 2j, -1j]))
    assert utils.gradient_check(lambda x, k: x * np.random.rand(3) * k, [1, 2, 3], 2)


def test_dezero_array_helpers():
    x = fg.Variable([[1000.0, 1000.0], [0.0, 0.0]])
    assert_allclose(utils.logsumexp(x), np.log(2) + np.array([[1000], [0]]), strict=True)
    assert_array_equal(utils.sum_to(x.data, (1, 2)), [[1000.0, 1000.0]], strict=True)
    assert utils.array_equal(x, x.data) and not utils.array_equal(x, x + 1e-6)
    assert utils.array_allclose(x, x + 1e-6) and not utils.array_allclose(x, x + 1e-3)
