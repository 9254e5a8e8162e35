"""Higher derivatives through a custom `backward` that computes with plain arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastgrad as fg
import fastgrad.functions as F


def make_exp(backward):
    class Exp(fg.Function):
        def forward(self, x):
            self.y = np.exp(x)
            self.cache = {"value": float(np.exp(x).sum())}
            return self.y

    Exp.backward = backward
    return lambda x: Exp()(x)


class StatelessExp(fg.Function):
    def forward(self, x):
        return np.exp(x)


def make_stateless_exp(backward):
    return lambda x: type("Exp", (StatelessExp,), {"backward": backward})()(x)


class Scale(fg.Function):
    def __init__(self, factor):
        self.factor = factor

    def forward(self, x):
        return x * self.factor

    def backward(self, gy):
        return gy * self.factor


EXPS = {
    "input": make_stateless_exp(lambda self, gy: gy * np.exp(self.inputs[0].data)),
    "output": make_stateless_exp(lambda self, gy: gy * self.outputs[0]().data),
    "intermediate": make_stateless_exp(lambda self, gy: gy * F.exp(self.inputs[0]).data),
    "item": make_stateless_exp(lambda self, gy: gy * self.outputs[0]().item()),
    "arrays only": make_stateless_exp(lambda self, gy: gy.data * np.exp(self.inputs[0].data)),
    "attribute of op": make_stateless_exp(lambda self, gy: Scale(self.outputs[0]().data)(gy)),
    "new Variable": make_stateless_exp(
        lambda self, gy: gy * F.exp(fg.Variable(self.inputs[0].data))
    ),
    "returned Variable": make_stateless_exp(
        lambda self, gy: fg.Variable(gy.data * np.exp(self.inputs[0].data))
    ),
    "saved array": make_exp(lambda self, gy: gy * self.y),
    "saved float": make_exp(lambda self, gy: gy * self.cache["value"]),
}
for_each_exp = pytest.mark.parametrize("exp", EXPS.values(), ids=EXPS)


@for_each_exp
@pytest.mark.parametrize("x", [0.0, np.float32(1.5), -30.0, 2])
def test_second_derivative_through_arrays_raises(exp, x):
    with pytest.raises(TypeError, match=r"Exp\.backward works on arrays"):
        fg.hessian(lambda x: exp(x) + x**2)(x)
    variable = fg.Variable(x)
    exp(variable).backward(create_graph=True)
    assert_allclose(variable.grad.item(), np.exp(x), rtol=1e-6)
    with pytest.raises(TypeError, match="works on arrays"):
        variable.grad.backward()


@for_each_exp
def test_first_derivative_through_arrays_stays_differentiable_elsewhere(exp):
    def f(a):
        return fg.grad(lambda x: exp(x))(1.0) * a + fg.grad(lambda x: exp(x) + a * a * x)(1.0)

    assert_allclose(fg.grad(f)(3.0), np.e + 6)


def test_nan_constant_in_backward_is_not_a_dropped_term():
    exp = make_exp(lambda self, gy: F.where(self.y > 0, gy * self.outputs[0](), np.nan))
    assert_allclose(fg.hessian(exp)(1.0), np.e)


def test_jvp_needs_only_the_dependence_on_the_gradient():
    assert_allclose(fg.jvp(EXPS["input"], (1.0,), (2.0,))[1], 2 * np.e)
    partial = make_stateless_exp(lambda self, gy: (gy + gy.data) * self.outputs[0]() / 2)
    for exp in EXPS["arrays only"], partial:
        with pytest.raises(TypeError, match="works on arrays"):
            fg.jvp(exp, (1.0,), (2.0,))


class LeakyReLU(fg.Function):
    def forward(self, x):
        return np.where(x > 0, x, 0.25 * x)

    def backward(self, gy):
        mask = (self.inputs[0].data > 0).astype(gy.dtype)
        mask[mask <= 0] = 0.25
        return gy * mask


class SavedMaskLeakyReLU(fg.Function):
    def forward(self, x):
        self.mask = np.where(x > 0, 1, 0.25).astype(x.dtype)
        return x * self.mask

    def backward(self, gy):
        return gy * self.mask


@pytest.mark.parametrize("function_class", [LeakyReLU, SavedMaskLeakyReLU])
def test_second_derivative_through_mask_is_correct(function_class):
    x = np.float32([*np.random.randn(1000), 0, -1e-6, -2.5e-6])
    actual = fg.hvp(lambda x: F.sum(function_class()(x) ** 2), x, np.ones_like(x))
    assert_allclose(actual, np.where(x > 0, 2, 2 / 16))


def test_second_derivative_through_max_with_ties_and_integer_labels():
    class PickTimesMax(fg.Function):
        def forward(self, x, index):
            return x.max() * np.ones(2)[index]

        def backward(self, gy):
            x, index = self.inputs
            is_max = x.data == self.outputs[0]().data
            return gy * np.ones(2)[index.data] * (is_max / is_max.sum()), None

    hessian = fg.hessian(lambda x: PickTimesMax()(x, fg.Variable(1)) ** 2)(np.array([3.0, 3, 1]))
    assert_allclose(hessian.data, [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 0]])


def test_second_derivative_through_random_mask_leaves_state_unchanged():
    class Noise(fg.Function):
        def __init__(self):
            self.call_count, self.saved = np.zeros(()), {}

        def forward(self, x):
            self.call_count += 1
            self.saved["noise"] = np.random.rand(*x.shape)
            return x * self.saved["noise"]

        def backward(self, gy):
            return gy * self.saved["noise"]

    noise, expected = Noise(), np.random.RandomState(0).rand(4)
    assert_allclose(
        fg.hessian(lambda x: F.sum(noise(x) ** 2))(np.ones(3)), np.diag(2 * expected[:3] ** 2)
    )
    assert (noise.call_count, np.random.rand()) == (1, expected[3])


def test_backward_written_with_ops_does_not_run_again():
    calls = []

    class Cube(fg.Function):
        def forward(self, x):
            calls.append(x)
            return x**3

        def backward(self, gy):
            return 3.0 * self.inputs[0] ** 2 * gy

    assert fg.hessian(Cube())(2.0) == 12
    assert len(calls) == 1
