import copy
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgrad as fg
from fastgrad.optimizers import SGD, Adam, MomentumSGD, Optimizer


class SignSGD(Optimizer):
    def update_one(self, param):
        param.data = param.data - self.lr * np.sign(param.grad.data)


def double_gradients(params):
    for param in params:
        param.grad.data *= 2


@pytest.mark.parametrize("has_hook", [False, True])
@pytest.mark.parametrize("optimizer_class", [SGD, MomentumSGD, Adam, SignSGD])
def test_apply_matches_update_and_preserves_inputs(optimizer_class, has_hook):
    params = [np.random.randn(3, 4).astype(np.float32).T, np.random.randn(5)]
    references = [fg.Parameter(p.copy()) for p in params]
    functional, in_place = optimizer_class(0.1), optimizer_class(0.1).setup(references)
    if has_hook:
        functional.add_hook(double_gradients)
        in_place.add_hook(double_gradients)
    for _ in range(3):
        grads = [np.random.randn(*p.shape).astype(p.dtype) for p in params]
        for reference, grad in zip(references, grads, strict=True):
            reference.grad = grad.copy()
        in_place.update()
        inputs = [*params, *grads]
        before = copy.deepcopy(inputs)
        params = functional.apply(params, grads)
        np.testing.assert_equal(inputs, before)
    for param, reference in zip(params, references, strict=True):
        assert_array_equal(param, reference.data, strict=True)
    assert functional.t == 3


@dataclass(frozen=True)
class Point:
    x: float
    rest: dict


def test_apply_preserves_pytree_structure():
    params = (Point(1.0, {"b": np.array([2, 3]), "a": 4}), None)
    grads = (Point(1.0, {"a": 2.0, "b": np.array([2.0, 4.0])}), None)
    point, none_leaf = SGD(0.5).apply(params, grads)
    assert (point.x, none_leaf, list(point.rest)) == (0.5, None, ["b", "a"])
    np.testing.assert_equal(point.rest, {"a": 3, "b": [1, 1]})


def test_apply_copies_layer_and_skips_frozen_parameters():
    layer = fg.layers.Linear(2, in_size=3)
    layer.mean = fg.Parameter(np.ones(2), requires_grad=False)
    W = layer.W.data.copy()
    grads = {"W": np.ones((3, 2)), "b": np.ones(2), "mean": np.ones(2)}
    first, second = SGD(0.5).apply([layer, layer], [grads, grads])
    assert first is second is not layer
    assert_allclose(first.W.data, W - 0.5, rtol=1e-6)
    assert_array_equal(first.mean.data, [1, 1])
    assert_array_equal(layer.W.data, W)


@pytest.mark.parametrize(
    ("params", "grads", "message"),
    [
        ([np.ones(2)] * 2, [np.ones(2)], r"expected list with keys \[0, 1\]"),
        ([np.ones(2)], [np.ones(3)], r"\(2,\).*\(3,\)"),
        ({"a": 1.0}, {"b": 1.0}, "apply: grads"),
        (fg.layers.Linear(1), {"W": 1.0}, r"keys \['W', 'b'\]"),
    ],
)
def test_apply_rejects_mismatched_gradients(params, grads, message):
    with pytest.raises(ValueError, match=message):
        SGD().apply(params, grads)


def test_apply_rejects_state_of_another_shape():
    adam = Adam()
    adam.apply([np.ones(1)], [np.ones(1)])
    with pytest.raises(ValueError, match="new optimizer"):
        adam.apply([np.ones(3)], [np.ones(3)])


def test_apply_rejects_masked_gradient():
    with pytest.raises(TypeError, match="mask"):
        fg.optimizers.SGD().apply([np.ones(2)], [np.ma.array([1.0, 1e9], mask=[0, 1])])


@pytest.mark.parametrize("wrap", [lambda hook: hook, lambda hook: lambda params: hook(params)])
def test_apply_rejects_freeze_param(wrap):
    layer, optimizer = fg.layers.Linear(1, in_size=1), SGD()
    optimizer.add_hook(wrap(fg.optimizers.FreezeParam(layer.W)))
    with pytest.raises(TypeError, match=r"FreezeParam.*requires_grad=False"):
        optimizer.apply(layer, {"W": np.ones((1, 1)), "b": np.ones(1)})


def test_apply_keeps_state_with_its_parameter_when_another_is_frozen():
    params, optimizer = [fg.Parameter(0.0), fg.Parameter(0.0)], MomentumSGD(1, momentum=0.5)
    params = optimizer.apply(params, [100.0, 1.0])
    params[0].requires_grad = False
    params = optimizer.apply(params, [100.0, 1.0])
    assert [param.item() for param in params] == [-100, -2.5]


def test_apply_passes_parameter_names_to_decay_if():
    layer = fg.layers.Linear(1, in_size=1)
    layer.load_state_dict({"W": [[1.0]], "b": [1.0]})
    optimizer = fg.optimizers.AdamW(0.5, weight_decay=1, decay_if=lambda p: p.name == "W")
    layer = optimizer.apply(layer, {"W": np.zeros((1, 1)), "b": np.zeros(1)})
    assert (layer.W.item(), layer.b.item()) == (0.5, 1)


def test_apply_rejects_differentiation_through_step():
    with pytest.raises(TypeError, match="cannot be differentiated"):
        fg.grad(lambda x: SGD().apply([x], [np.array(1.0)])[0])(2.0)
