import gc
import weakref
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L


def rosenbrock(x, y):
    return 100 * (y - x**2) ** 2 + (x - 1) ** 2


def are_ndarrays(*results):
    return all(type(x) is np.ndarray for x in results)


def test_value_and_grad_returns_ndarrays_in_both_call_forms():
    x = np.array([0.0, 2.0], np.float32)
    build = lambda x: rosenbrock(*x)  # noqa: E731
    for value, gx in [fg.value_and_grad(x, build), fg.value_and_grad(build)(x)]:
        assert are_ndarrays(value, gx) and value == 401
        assert_array_equal(gx, np.float32([-2, 400]), strict=True)
    assert_array_equal(fg.grad(x, build), [-2, 400])


def test_grad_accepts_argnums_and_keywords():
    assert fg.grad(rosenbrock, 1)(0.0, 2.0) == fg.grad(rosenbrock, -1)(0.0, 2.0) == 400
    assert fg.grad(rosenbrock, (1, 0))(0.0, 2.0) == (400, -2)
    assert fg.grad(rosenbrock)(0.0, y=2.0) == -2


def test_integers_are_differentiated_as_float64():
    assert_array_equal(fg.grad(lambda x: x**-2)(2), -0.25, strict=True)


Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Weights:
    scale: float
    parts: list


def test_grad_matches_pytree_structure_and_is_zero_where_unused():
    params = {"z": Weights(2.0, [Pair(3.0, np.ones(2, np.float32))]), "a": (5.0, None)}
    grads = fg.grad(params, lambda p: p["z"].scale * p["z"].parts[0].left * p["a"][0])
    assert list(grads) == ["z", "a"] and grads["a"] == (6, None)
    assert (grads["z"].scale, grads["z"].parts[0].left) == (15, 10)
    assert_array_equal(grads["z"].parts[0].right, np.zeros(2, np.float32), strict=True)


def test_grad_of_layer_is_dict_by_path_and_sets_no_grad_attribute():
    model, x = fg.models.MLP([3, 1]), np.random.randn(4, 2)
    model.unused = L.Linear(2)
    loss, grads = fg.value_and_grad(model, lambda m: F.sum(m(x) ** 2))
    assert are_ndarrays(loss) and all(p.grad is None for p in model.params())
    F.sum(model(x) ** 2).backward()
    assert list(grads) == ["l0/W", "l0/b", "l1/W", "l1/b", "unused/W", "unused/b"]
    assert_array_equal(grads["l0/W"], model.l0.W.grad.data, strict=True)
    assert grads["unused/W"] is None and not grads["unused/b"].any()
    (gW,) = fg.grad([model.l1.W], lambda _: F.sum(model(x) ** 2))
    assert_array_equal(gW.data, model.l1.W.grad.data)
    assert gW.requires_grad  # it depends on Parameters that were not asked for


def test_grad_through_python_control_flow():
    def compute_sqrt(a):
        x = a
        while abs((x * x - a).item()) > 1e-14:
            x = (x + a / x) / 2
        return x if a > 1 else -x

    assert_allclose([fg.grad(compute_sqrt)(4.0), fg.grad(compute_sqrt)(0.25)], [0.25, -1])


def test_transforms_nest_to_any_depth():
    f = F.sin
    for order in range(1, 7):
        f = fg.grad(f)
        assert are_ndarrays(f(1.0))
        assert_allclose(f(1.0), np.sin(1 + order * np.pi / 2))


def test_nested_grad_has_no_perturbation_confusion():
    first = fg.grad(lambda x: x * fg.grad(lambda y: x + y)(1.0))(1.0)
    second = fg.grad(lambda x: x * fg.grad(lambda y: x * y)(1.0))(1.0)
    third = fg.grad(lambda x: x * fg.grad(lambda y: x * y * y)(x))(1.0)  # of 2 x^3
    assert are_ndarrays(first, second, third) and (first, second, third) == (1, 2, 6)


def test_nested_grad_of_layer():
    layer, x = L.Linear(1, in_size=1, dtype=np.float64), np.array([[3.0]])
    inner = fg.grad(lambda m: F.sum(m(x) ** 2))
    grads = fg.grad(lambda m: F.sum(inner(m)["W"]))(layer)
    assert are_ndarrays(*grads.values())
    assert_equal(grads, {"W": [[18]], "b": [6]})


def test_grad_result_stays_tracked_for_outer_backward():
    a, x = fg.Variable(2.0), fg.Variable([3.0], names=["t"])
    value, gx = fg.value_and_grad(lambda x: F.sum(a * x**2))(x)
    assert gx.names == ("t",) and x.grad is None
    (value + gx).backward()
    assert (a.grad.item(), x.grad.item()) == (15, 16)
    fg.grad(lambda x: F.sin(x) * a + F.exp(x))(0.0).backward()
    assert a.grad.item() == 16


def test_value_and_grad_under_no_grad():
    a = fg.Variable(2.0)
    with fg.no_grad():
        value, gx = fg.value_and_grad(lambda x: a * x * x)(a)
        assert not fg.Config.enable_backprop
    assert are_ndarrays(value, gx) and (value, gx) == (8, 8)


def test_grad_runs_only_the_subgraph_of_its_arguments():
    class Opaque(fg.Function):
        def forward(self, x):
            return x * 2

    a = fg.Variable(3.0)
    before = Opaque()(a)
    assert fg.grad(lambda x: x * before + Opaque()(a))(1.0).item() == 6


def test_has_aux_returns_ndarrays():
    def f(x):
        return x * x, {"twice": 2 * x, "note": "text"}

    (value, extras), gx = fg.value_and_grad(3.0, f, has_aux=True)
    assert are_ndarrays(value, extras["twice"], gx) and extras == {"twice": 6, "note": "text"}
    assert fg.grad(f, has_aux=True)(3.0) == (6, extras)
    assert fg.grad(lambda x: fg.grad(f, has_aux=True)(x)[1]["twice"])(3.0) == 2


def test_grad_returns_unaliased_arrays_and_frees_the_graph():
    references = []

    def f(p):
        y = p[0] + p[1]
        references.append(weakref.ref(y))
        return F.sum(y)

    gc.disable()
    try:
        a, b = fg.grad(f)([np.ones(2), np.ones(2)])
        assert references[0]() is None
    finally:
        gc.enable()
    a += 1
    assert_array_equal(b, [1, 1])


def test_grad_of_constant_and_identity_functions():
    assert fg.value_and_grad(lambda x: 3.0)(1.0) == (3, 0)
    assert fg.value_and_grad(lambda x: x)(2.0) == (2, 1)
    assert fg.grad(lambda x: x * F.stop_gradient(x))(3.0) == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fg.grad(F.sin)(np.ones(2)), ValueError, r"scalar.*\(2,\)"),
        (lambda: fg.grad(lambda x: x * 1j)(1.0), ValueError, "real scalar"),
        (lambda: fg.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: fg.grad(F.sin, has_aux=True)(1.0), TypeError, "extras"),
        (lambda: fg.grad(F.sin, 1)(1.0), TypeError, "argnums=1"),
        (lambda: fg.grad(F.sin, (0, -1))(1.0), ValueError, "twice"),
        (lambda: fg.grad([1.0]), TypeError, "expected a function"),
        (lambda: fg.grad(F.sin)("x"), TypeError, "differentiate by 'x'"),
        (lambda: fg.grad(lambda x: fg.optimizers.SGD().apply(x, x))(1.0), TypeError, "with ops"),
    ],
)
def test_grad_rejects_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert are_ndarrays(fg.grad(F.sin)(0.0))


def test_grad_returns_ndarray_despite_leaf_created_inside_function():
    inside, outside = fg.grad(lambda x: x * fg.Variable(2.0))(1.0), fg.Variable(2.0)
    assert type(inside) is np.ndarray
    assert inside == 2
    fg.grad(lambda x: x * outside)(1.0).backward()
    assert outside.grad.item() == 1


def test_where_mask_passes_through_a_tracked_argument_of_grad():
    x = fg.Variable([0.0, 2.0])
    compute_gradient = fg.grad(lambda h: F.sum(F.where([False, True], h * h, 0)))
    F.sum(compute_gradient(F.log(x))).backward()
    assert x.grad.tolist() == [0, 1]
