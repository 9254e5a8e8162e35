"""0 * inf is NaN, except for the elements that `where` did not select."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgrad as fg
import fastgrad.functions as F

UNARY_NAMES = """square reciprocal sqrt rsqrt cbrt exp exp2 expm1 log log2 log10 log1p erf sin cos
    tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh abs sigmoid relu leaky_relu elu
    softplus silu gelu neg"""
BINARY_NAMES = "add sub mul div pow hypot arctan2 logaddexp remainder copysign maximum leaky_relu"
SELECTED = np.array([[0, 1, 1], [0, 0, 0], [1, 1, 0], [1, 1, 1]], bool)


@pytest.fixture(autouse=True, params=[True, False], ids=["kernels", "reference"])
def select_implementation(request):
    with fg.using_config("kernels", request.param):
        yield


def compute_derivatives(function, x, order=3):
    """Return the gradient of the sum of `function`, the gradient of the sum of that, and so on."""
    derivatives = []
    for _ in range(order):
        function = fg.grad(lambda x, inner=function: F.sum(inner(x)))
        derivatives.append(function(x))
    return np.array(derivatives)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.sqrt(x) ** 2,
        lambda x: F.cos(F.sqrt(x)),
        lambda x: F.exp(F.log(x)),
        lambda x: F.cbrt(x) ** 3,
        lambda x: (x**0.25) ** 4,
        lambda x: F.sigmoid(F.log(x)),
        lambda x: F.tanh(F.log(x) / 2),
        lambda x: F.arctan(F.log(x)),
        lambda x: 1 / (1 / x),
        lambda x: F.where(x >= 0, F.sqrt(x), 0) ** 2,
        lambda x: F.where(x > 0, y := F.sqrt(x), 0) + y**2,
    ],
)
def test_zero_from_arithmetic_does_not_hide_infinite_derivative(function):
    assert np.isnan(compute_derivatives(function, np.zeros(1), 2)).all()


def test_where_derivatives_of_every_order():
    actual = compute_derivatives(lambda x: F.where(x > 0, F.log(x), 0), np.array([0.0, 2]), 4)
    assert actual.tolist() == [[0, 0.5], [0, -0.25], [0, 0.25], [0, -0.375]]


@pytest.mark.parametrize("name", UNARY_NAMES.split())
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_unselected_unary_op_has_zero_derivatives(name, dtype):
    x = np.array([0, 1, -1, -2, 1000, np.inf, -np.inf, np.nan], dtype)
    assert not compute_derivatives(lambda x: F.where(False, getattr(F, name)(x), 0) ** 2, x).any()


@pytest.mark.parametrize("name", BINARY_NAMES.split())
def test_unselected_binary_op_has_zero_derivatives(name):
    operands = np.array(np.meshgrid(*[[0, -1, np.inf, np.nan]] * 2))
    actual = compute_derivatives(lambda x: F.where(True, 0, getattr(F, name)(*x)), operands)
    assert not actual.any()


ROWS = SELECTED.all(1)
# Each uses y only where SELECTED is true.
CONSUMERS = {
    "elementwise": lambda y: np.where(SELECTED, np.tanh(y * 2 + 1) - y, 0),
    "piecewise": lambda y: np.where(SELECTED, F.relu(y) * np.floor(y) + np.clip(y, 0, 9), 0),
    "second branch": lambda y: np.where(~SELECTED, 0, y * y),
    "nested where": lambda y: np.where(ROWS[:, None], 1, np.where(SELECTED | ROWS[:, None], y, 2)),
    "outer where": lambda y: np.where(SELECTED, np.where([True, True, False], y, -y), 0),
    "select": lambda y: np.select([SELECTED & ROWS[:, None], SELECTED], [y, y * y]),
    "two consumers": lambda y: np.where(SELECTED, y, 0) * np.where(ROWS[:, None], y, 1),
    "broadcast value": lambda y: np.where([SELECTED, SELECTED & ROWS[:, None]], y, 0),
    "broadcast operand": lambda y: np.where(SELECTED[..., None], y[..., None] * np.ones(2), 0),
    "broadcast condition": lambda y: np.where(ROWS[:, None], y, 0),
    "broadcast_to": lambda y: np.where(SELECTED, np.broadcast_to(y, (2, 4, 3)), 0),
    "astype": lambda y: np.where(SELECTED, y.astype(np.longdouble), 0).astype(float),
    "complex": lambda y: np.where(SELECTED, np.abs(np.conj(y * (1 + 2j))), 0),
    "copy": lambda y: np.where(SELECTED, y.copy(), 0),
    "reshape": lambda y: np.where(SELECTED.ravel(), y.reshape(-1), 0),
    "transpose": lambda y: np.where(SELECTED.T, y.T, 0),
    "flip": lambda y: np.where(SELECTED[::-1], np.flip(y, 0), 0),
    "roll": lambda y: np.where(np.roll(SELECTED, 1, 1), np.roll(y, 1, 1), 0),
    "tile": lambda y: np.where(np.tile(SELECTED, 2), np.tile(y, 2), 0),
    "pad": lambda y: np.where(np.pad(SELECTED, 1), np.pad(y, 1), 0),
    "slices": lambda y: np.where(SELECTED[1:], y[1:], 0) * np.where(SELECTED[:3], y[:3], 1),
    "gather": lambda y: np.where(SELECTED[[2, 0, 2]], y[[2, 0, 2]], 0),
    "concatenate": lambda y: np.where(np.tile(SELECTED, (2, 1)), np.concatenate([y, 2 * y]), 0),
    "stack": lambda y: np.where(SELECTED, np.stack([y, y * y]), 0),
    "unstack": lambda y: sum(map(np.where, SELECTED[:3], np.unstack(y), [0] * 3, strict=False)),
    "split": lambda y: (lambda a, b: np.where(SELECTED[:3], a, 0) * b)(*np.split(y, [3])),
    "cumprod": lambda y: np.where(np.cumprod(SELECTED, 1), np.cumprod(y, 1), 0),
    "assignment": lambda y: np.where(SELECTED, y.at[0].set(2 * y[0]), 0),
    "cumsum": lambda y: np.where(np.cumprod(SELECTED, 1), np.cumsum(y, 1), 0),
    **{
        name: lambda y, name=name: np.where(ROWS, getattr(np, name)(y, axis=1), 0)
        for name in ("sum", "mean", "max", "var", "std", "prod")
    },
    "keepdims": lambda y: np.where(ROWS[:, None], np.var(y, 1, keepdims=True), 0),
    "logsumexp": lambda y: F.where(ROWS, F.logsumexp(y, 1), 0),
    "norm": lambda y: np.where(ROWS, np.linalg.norm(y, axis=1), 0),
}


@pytest.mark.parametrize("name", CONSUMERS)
@pytest.mark.parametrize("invalid_value", [0, -1])
def test_derivatives_do_not_depend_on_unselected_elements(name, invalid_value):
    def function(x):
        return CONSUMERS[name](np.log(x)) ** 2

    x = np.random.uniform(2, 3, SELECTED.shape)
    expected = compute_derivatives(function, x)
    actual = compute_derivatives(function, np.where(SELECTED, x, invalid_value))
    assert_allclose(actual, expected, atol=1e-12, equal_nan=False)

    # The gradient that a mask lets through is checked against the forward pass.
    direction, step = np.random.randn(*x.shape), 1e-6
    after, before = (function(fg.Variable(x + h * direction)).sum().item() for h in (step, -step))
    assert np.vdot(actual[0], direction) == pytest.approx((after - before) / (2 * step), 1e-5, 1e-7)


@pytest.mark.parametrize("step", [F.floor, F.sign, lambda y: F.round(y, 1), lambda y: y // 2])
def test_piecewise_constant_op_has_zero_derivatives(step):
    def function(x):
        return step(F.unstack(F.sqrt(x))[0] + 0.25)

    assert not compute_derivatives(function, np.zeros(2)).any()


def test_broadcast_element_is_exempt_only_if_never_selected():
    def function(x):
        return F.where(np.array([[False, False], [False, True]]), F.sqrt(x), 0) ** 2

    assert_array_equal(compute_derivatives(function, np.zeros(2), 1), [[0, np.nan]])


def test_jvp_and_hessian_ignore_unselected_elements():
    def function(x):
        return F.sum(F.where(x > 0, x * F.log(x), 0))

    x = np.array([0.0, 1])
    assert fg.jvp(function, (x,), (np.ones(2),))[1] == 1
    assert fg.hessian(function)(x).tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("wrap", [fg.fuse, lambda function: function])
def test_mask_on_large_array(wrap):
    x = np.tile([0.0, 4], 100_000)
    function = wrap(lambda x: F.where(x > 0, F.sqrt(x * 1) * 2, 0))
    assert_array_equal(compute_derivatives(function, x, 1)[0], x / 8)


@pytest.mark.parametrize(
    "log",
    [fg.checkpoint(F.log), lambda x: fg.checkpoint(lambda x: (F.sqrt(x), F.log(x)))(x)[1]],
    ids=["one output", "unused output"],
)
def test_mask_applies_inside_checkpoint(log):
    actual = compute_derivatives(lambda x: F.where(x > 0, log(x), 0), np.array([0.0, 2]))
    assert actual.tolist() == [[0, 0.5], [0, -0.25], [0, 0.25]]
