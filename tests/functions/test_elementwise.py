"""Cases beyond the op table: non-differentiable points, ties, limits and integer operators."""

import operator

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F

INF = np.inf


@pytest.fixture(autouse=True, params=[True, False], ids=["kernels", "reference"])
def select_implementation(request):
    with fg.using_config("kernels", request.param):
        yield


def make_variable(values):
    return fg.Variable(values, dtype=np.float32)


def compute_gradients(function, *values):
    """Return each input's gradient, which must not depend on whether the pass is recorded."""
    results = []
    for create_graph in False, True:
        xs = [make_variable(x) for x in values]
        function(*xs).backward(create_graph=create_graph)
        results.append([x.grad.tolist() for x in xs])
    assert results[0] == results[1]
    return results[0]


def compute_second_derivative(function, values):
    x = make_variable(values)
    function(x).backward(create_graph=True)
    gradient = x.grad
    x.cleargrad()
    gradient.backward()
    return x.grad.tolist()


@pytest.mark.parametrize(
    "function", [lambda x: x**0, lambda x: x**0.0, abs, F.relu, F.sign, lambda x: F.hypot(x, x)]
)
def test_subgradient_at_zero_is_zero(function):
    assert compute_gradients(function, [0]) == [[0]]


def test_pow_gradients_at_zero_base_are_zero():
    assert compute_gradients(F.pow, [0], [2]) == [[0], [0]]


@pytest.mark.parametrize("rectify", [F.relu, lambda x: F.maximum(x, 0), lambda x: F.clip(x, 0)])
def test_rectifier_blocks_infinite_upstream_gradient(rectify):
    assert compute_gradients(lambda x: F.sqrt(rectify(x)), [-1, 4]) == [[0, 0.25]]


def test_second_derivative_at_zero_upstream_gradient():
    assert compute_second_derivative(lambda x: F.sin(x) ** 2, [0]) == [2]
    assert compute_second_derivative(lambda x: F.tanh(x) ** 2, [0]) == [2]
    assert compute_second_derivative(lambda x: (F.sigmoid(x) - 0.5) ** 2, [0]) == [1 / 8]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: abs(x) ** 2,
        lambda x: F.cos(abs(x)),
        lambda x: F.exp(abs(x)) - abs(x),
        lambda x: F.copysign(x, -1) ** 2,
        lambda x: F.hypot(x, 0) ** 2,
        lambda x: abs(x * (1 + 1j)) ** 2,
    ],
)
def test_second_derivative_through_abs_at_zero_is_nan(function):
    assert compute_gradients(function, [0]) == [[0]]
    at_zero, elsewhere = compute_second_derivative(function, [0, 1])
    assert np.isnan(at_zero)
    assert np.isfinite(elsewhere)


@pytest.mark.parametrize(
    "function",
    [F.relu, F.leaky_relu, F.elu, lambda x: F.maximum(x, 0), lambda x: F.clip(x, 0, 1)],
)
def test_rectifier_second_derivatives_are_finite(function):
    actual = compute_second_derivative(lambda x: function(x) ** 2, [-1000, 0, 1, 1000])
    assert np.isfinite(actual).all()


def test_pow_derivatives_in_exponent_at_zero_base():
    function = fg.grad(lambda b: F.sum(np.arange(3.0) ** b))
    for order in (1, 2, 3):
        assert function(1.5) == pytest.approx(2**1.5 * np.log(2) ** order)
        function = fg.grad(function)


def test_pow_derivatives_of_polynomial_at_zero():
    def function(x):
        return F.sum(x ** np.arange(4.0))

    for expected in (1, 2, 6, 0):
        function = fg.grad(function)
        assert function(0.0) == expected


def test_pow_mixed_derivatives():
    hessian = fg.hessian(lambda x: x[0] ** x[1])
    assert hessian(np.array([0.0, 2])).tolist() == [[2, 0], [0, 0]]
    np.testing.assert_allclose(hessian(np.array([2.0, 0])), [[0, 0.5], [0.5, np.log(2) ** 2]])
    assert not np.isfinite(hessian(np.array([0.0, 1]))[[0, 1], [1, 0]]).any()  # log(0) + 1


def test_activations_do_not_overflow():
    np.testing.assert_allclose(
        F.sigmoid(make_variable([-100, -20, 100])).data, [0, 2.0611537e-9, 1], 1e-6, 1e-43
    )
    assert F.softplus(make_variable([100])).tolist() == [100]


@pytest.mark.parametrize("function", [F.softplus, F.silu, F.gelu, lambda x: F.gelu(x, "tanh")])
def test_smooth_rectifier_limits(function):
    values = [-INF, -(2.0**100), -1000, 1000, 2.0**100, INF]
    assert function(make_variable(values)).tolist() == [0, 0, 0, *values[3:]]
    assert compute_gradients(function, values) == [[0, 0, 0, 1, 1, 1]]
    assert compute_second_derivative(function, values) == [0] * 6


def test_binary_ops_split_gradient_at_ties():
    assert compute_gradients(F.maximum, [1, 2, 3], [2, 2, 2]) == [[0, 0.5, 1], [1, 0.5, 0]]
    assert compute_gradients(F.minimum, [1, 2, 3], [2, 2, 2]) == [[1, 0.5, 0], [0, 0.5, 1]]
    assert compute_gradients(F.logaddexp, [1, -INF, -INF], [1, -INF, 0]) == [
        [0.5, 0.5, 0],
        [0.5, 0.5, 1],
    ]
    assert compute_gradients(F.leaky_relu, [0], [0.25]) == [[0.25], [0]]


def test_clip_gives_each_gradient_to_one_operand():
    assert compute_gradients(F.clip, [-1, 0, 1, 2, 3], 0, 2) == [[0, 1, 1, 1, 0], 1, 1]
    assert compute_gradients(F.clip, [0, 1, 2], 1, 1) == [[0, 0, 0], 0, 3]
    assert compute_gradients(F.clip, [-1, 0, 1, 3], 2, 0) == [[0, 0, 0, 0], 0, 4]


def test_clip_with_one_bound_keeps_integers():
    x = fg.Variable([1, 5], dtype=fg.u8)
    for y, expected in (x.clip(2), [2, 5]), (x.clip(max=2), [1, 2]), (x.clip(), [1, 5]):
        assert (y.dtype, y.tolist()) == (fg.u8, expected)
    assert x.clip(-1).tolist() == x.clip(max=300).tolist() == [1, 5]


def test_where_condition_does_not_promote_result():
    y = F.where(np.array([0, 1e-300, np.nan]), make_variable([1, 2, 3]), -1)
    assert (y.dtype, y.tolist()) == (np.float32, [-1, 2, 3])


def test_nan_to_num_matches_numpy():
    values = np.float32([np.nan, INF, -INF, 2])
    np.testing.assert_array_equal(F.nan_to_num(values).data, np.nan_to_num(values), strict=True)
    assert F.nan_to_num(values, nan=1, posinf=3, neginf=4).tolist() == [1, 3, 4, 2]
    assert compute_gradients(F.nan_to_num, values) == [[0, 0, 0, 1]]


def test_round_keeps_integers():
    y = round(fg.Variable([15, 25, 2**62 + 1]))
    assert y.tolist() == [15, 25, 2**62 + 1]
    assert round(fg.Variable([15, 25, 26]), -1).tolist() == [20, 20, 30]


@pytest.mark.parametrize("name", ["and_", "or_", "xor", "lshift", "rshift", "floordiv", "mod"])
def test_integer_operators_match_python(name):
    op, values = getattr(operator, name), [1, 2, 5]
    assert op(fg.Variable(values), 3).tolist() == [op(n, 3) for n in values]
    assert op(-7, fg.Variable(values)).tolist() == [op(-7, n) for n in values]


def test_boolean_operators_are_untracked():
    x = make_variable([0, 1, 2])
    mask = ~((x > 0) & (x < 2)) | (x == 5)
    assert (mask.tolist(), mask.requires_grad) == ([True, False, True], False)


def test_comparison_aligns_by_name():
    x = fg.Variable([[1, 2], [3, 4]], names=("y", "x"))
    y = F.where(x > fg.Variable([1, 3], names=("y",)), x.T, 0)
    assert (y.tolist(), y.names) == ([[0, 2], [0, 4]], ("y", "x"))


def test_gradient_dtype_follows_input():
    x, n = make_variable([1]), fg.Variable([3])
    (x * np.array([2.0]) + n**2).backward()
    assert (x.grad.dtype, n.grad.dtype, n.grad.tolist()) == (np.float32, np.float64, [6])


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match=r"gelu: .* 'erf'"):
        F.gelu(make_variable([1]), "erf")
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        F.maximum(make_variable([1, 2]), make_variable([1, 2, 3]))
    with pytest.raises(TypeError, match="bitwise_and"):
        make_variable([1]) & 1


def test_activations_match_pytorch():
    torch = pytest.importorskip("torch")
    values = np.arange(-48, 49) / 8
    for name, options, torch_options in [
        ("gelu", {}, {}),
        ("gelu", {"approximate": "tanh"}, {"approximate": "tanh"}),
        ("silu", {}, {}),
        ("elu", {"alpha": 0.5}, {"alpha": 0.5}),
        ("softplus", {"beta": 2}, {"beta": 2}),
        ("leaky_relu", {}, {"negative_slope": 0.2}),
    ]:
        x, tensor = fg.Variable(values), torch.tensor(values, requires_grad=True)
        y, expected = (
            getattr(F, name)(x, **options),
            getattr(torch.nn.functional, name)(tensor, **torch_options),
        )
        y.backward()
        expected.sum().backward()
        np.testing.assert_allclose(y.data, expected.detach(), atol=1e-14, rtol=0, err_msg=name)
        np.testing.assert_allclose(x.grad.data, tensor.grad, atol=1e-14, rtol=0, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_operands_with_different_layouts(dtype):
    a, b, c = np.random.default_rng(0).normal(size=(3, 211, 190)).astype(dtype)
    transposed, mask = np.asfortranarray(b), np.asfortranarray(c > 0)
    np.testing.assert_array_equal(F.sub(a, transposed).data, a - b)
    np.testing.assert_array_equal(F.sub(transposed, a[::-1]).data, b - a[::-1])
    np.testing.assert_array_equal(F.where(mask, a, transposed).data, np.where(mask, a, b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("decimals", [-25, -2, 1, 3, 12, 25])
def test_round_is_bitwise_equal_to_numpy(dtype, decimals):
    x = (np.random.randn(999) * 10.0 ** np.random.randint(-4, 5, 999)).astype(dtype)
    np.testing.assert_array_equal(F.round(x, decimals).data, x.round(decimals), strict=True)


def test_nan_to_num_differentiates_replacement_values():
    x, nan, high, low = (
        make_variable([INF, INF, -INF, np.nan, 2]),
        make_variable(5),
        make_variable(6),
        make_variable(7),
    )
    y = F.nan_to_num(x, nan=nan, posinf=high, neginf=low)
    (y * np.float32([1, 2, 4, 8, 16])).backward()
    assert (y.tolist(), x.grad.tolist()) == ([6, 6, 7, 5, 2], [0, 0, 0, 0, 16])
    assert (nan.grad.item(), high.grad.item(), low.grad.item()) == (8, 3, 4)
