import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastgrad as fg
import fastgrad.functions as F

A = np.random.default_rng(0).normal(size=(3, 2))
X = np.array([0.3, -0.7])
J = np.cos(A @ X)[:, None] * A
H = -(A.T * np.sin(A @ X)) @ A


def f(x):
    return F.sin(A @ x)


def sum_f(x):
    return F.sum(f(x))


def test_transforms_match_analytic_derivatives():
    u, v = np.array([1.0, 2.0, 3.0]), np.array([0.5, -2.0])
    y, pullback = fg.vjp(f, X)
    pairs = [
        (y, np.sin(A @ X)),
        (pullback(u)[0], u @ J),
        (pullback(-u)[0], -u @ J),
        (fg.jvp(f, (X,), (v,))[1], J @ v),
        (fg.jacobian(f)(X), J),
        (fg.hessian(sum_f)(X), H),
        (fg.hvp(sum_f, X, v), H @ v),
        (fg.jvp(fg.grad(sum_f), [X], [v])[1], H @ v),
        (fg.grad(lambda x: F.sum(fg.jvp(f, (x,), (v,))[1]))(X), H @ v),
        (fg.jacobian(fg.jacobian(f))(X).sum(0), H),
        (fg.grad(lambda v: F.sum(fg.jvp(f, (X,), (v,))[1]))(v), J.sum(0)),
        (fg.grad(lambda u: F.sum(pullback(u)[0]))(u), J.sum(1)),
    ]
    for actual, expected in pairs:
        assert type(actual) is np.ndarray
        assert_allclose(actual, expected, rtol=1e-12)


def test_jvp_nests_at_zero_derivative():
    def d(g):
        return lambda x: fg.jvp(g, (x,), (1.0,))[1]

    assert d(d(lambda x: F.sin(x) ** 2))(0.0) == 2
    assert d(lambda x: x * d(lambda y: x * y)(1.0))(1.0) == 2


def test_transforms_of_pytrees():
    def g(p, c):
        return {"product": p["a"] * c, "again": p["a"] * c, "c": c, "constant": np.ones(2)}

    xs = {"a": 2.0, "unused": np.ones(3)}, 5.0
    _, tangent = fg.jvp(g, xs, ({"a": 1.0, "unused": np.ones(3)}, 10.0))
    assert_equal(tangent, {"product": 25, "again": 25, "c": 10, "constant": np.zeros(2)})
    vector = {"product": 1.0, "again": 2.0, "c": 100.0, "constant": np.ones(2)}
    assert_equal(fg.vjp(g, *xs)[1](vector), ({"a": 15, "unused": np.zeros(3)}, 106))
    blocks = fg.jacobian(g, (0, 1))(*xs)
    assert blocks["product"][1] == 2 and blocks["constant"][0]["unused"].shape == (2, 3)
    assert fg.hessian(lambda a, b: a * a * b, (0, 1))(2.0, 3.0) == ((6, 4), (4, 0))


def test_transforms_of_layers():
    layer, x = fg.layers.Linear(1, dtype=np.float64), np.array([[3.0]])
    v = {"W": np.ones((1, 1)), "b": np.zeros(1)}
    assert_equal(fg.jvp(lambda m: m(x), (layer,), (v,))[1], [[3]])
    assert_equal(fg.hvp(lambda m: F.sum(m(x) ** 2), layer, v), {"W": [[18]], "b": [6]})
    assert fg.jacobian(lambda m: m(x))(layer)["b"].shape == (1, 1, 1)


def test_jacobian_preserves_dtypes_names_and_empty_shapes():
    x = np.float32([1, 2])
    assert fg.jvp(F.exp, (x,), ([1, 0],))[1].dtype == fg.jacobian(F.exp)(x).dtype == np.float32
    assert fg.jacobian(lambda x: x[:0])(x).shape == (0, 2)
    named = fg.Variable(np.ones((2, 3)), names=("i", "j"))
    assert fg.jacobian(lambda x: F.sum(x * x, "j").rename(i="o"))(named).names == ("o", "i", "j")


def test_jvp_of_complex_function():
    assert_array_equal(fg.jvp(lambda z: z * z, (1 + 2j,), (1j,))[1], 2 * (1 + 2j) * 1j)


def test_jvp_rejects_backward_on_arrays():
    class Double(fg.Function):
        def forward(self, x):
            return 2 * x

        def backward(self, gy):
            return 2 * gy.data

    with pytest.raises(TypeError, match="works on arrays"):
        fg.jvp(Double(), (1.0,), (1.0,))


def test_vjp_and_jvp_reject_wrong_shapes():
    with pytest.raises(ValueError, match=r"vjp.*\(2,\), not \(3,\)"):
        fg.vjp(f, X)[1](X)
    with pytest.raises(ValueError, match=r"jvp.*\(3,\), not \(2,\)"):
        fg.jvp(f, (X,), (np.ones(3),))
    with pytest.raises(TypeError, match="tuples"):
        fg.jvp(f, X, X)


def test_pullback_detects_modified_argument():
    x = X.copy()
    _, pullback = fg.vjp(F.sin, x)
    x += 1
    with pytest.raises(RuntimeError, match="modified in place"):
        pullback(X)


@pytest.mark.parametrize(
    "wrap",
    [fg.fuse, lambda g: fg.fuse(fg.checkpoint(g)), lambda g: fg.checkpoint(fg.fuse(g))],
    ids=["fuse", "checkpoint in fuse", "fuse in checkpoint"],
)
def test_transforms_compose_with_fuse(wrap):
    x, v = np.random.randn(2, 1 << 17)
    g = wrap(lambda x: F.sum(F.sin(x) * x))
    gradient = np.cos(x) * x + np.sin(x)
    assert_allclose(fg.grad(g)(x), gradient, atol=1e-12)
    assert_allclose(fg.fuse(fg.grad(g))(x), gradient, atol=1e-12)
    assert_allclose(fg.jvp(g, (x,), (v,))[1], gradient @ v)
    with fg.detect_nan(), fg.profile():
        assert_allclose(fg.hvp(g, x, v), (2 * np.cos(x) - np.sin(x) * x) * v, atol=1e-12)


def test_jvp_keeps_leaf_created_inside_function_tracked():
    created = []

    def f(x):
        created.append(fg.Variable(3.0))
        return created[0] * x * x

    assert fg.jvp(f, (2.0,), (1.0,))[1] == 12
    assert created[0].requires_grad


@pytest.mark.parametrize("function", [F.exp, lambda x: F.exp(x)[::-1], lambda x: x, F.sin])
def test_vjp_value_can_be_modified_in_place(function):
    x = np.zeros(3)
    value, pullback = fg.vjp(function, x)
    value -= 1
    assert_array_equal(pullback(np.ones(3))[0], 1)
    assert not x.any()


def test_pullback_is_differentiable_to_any_order_in_its_vector():
    _, pullback = fg.vjp(f, X)
    u = np.array([1.0, 2.0, 3.0])
    hessian = fg.hessian(lambda u: F.sum(pullback(u)[0] ** 3))(u)
    assert type(hessian) is np.ndarray
    assert_allclose(hessian, (J * 6 * (u @ J)) @ J.T)
    _, complex_pullback = fg.vjp(lambda z: z * z, 1 + 2j)
    assert fg.grad(lambda u: F.real(complex_pullback(u)[0]))(1j) == 2 + 4j
