"""Complex gradients: dL/d(real) + i dL/d(imag), as in PyTorch."""

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F

UNARY = """neg square reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin
    arccos arctan sinh cosh tanh arcsinh arccosh arctanh sigmoid abs sign real imag conj angle"""
# Each takes `F` or `torch`, and two operands.
CASES = {name: lambda m, a, b, name=name: getattr(m, name)(a) * b for name in UNARY.split()} | {
    "sign": lambda m, a, b: getattr(m, "sgn", m.sign)(a) * b,
    "add": lambda m, a, b: a + b,
    "sub": lambda m, a, b: a - b,
    "div": lambda m, a, b: a / b,
    "pow": lambda m, a, b: a**b,
    "scalars": lambda m, a, b: (2 - 1j) * a**3 + 2**b + 1j**b,
    "where": lambda m, a, b: m.where(m.real(a) > 0, a, b),
    "real base": lambda m, a, b: m.abs(a) ** b,
}
for_each_case = pytest.mark.parametrize("case", CASES)


def sample_operands(seed):
    """Return two operands with values in every quadrant, away from the axes and branch cuts."""
    rng = np.random.default_rng(seed)
    parts = rng.uniform(0.2, 1.5, (2, 2, 8))
    return (parts[0] * [1, 1, -1, -1, 1, 1, -1, -1] + 1j * parts[1] * ([1, -1] * 4)).copy()


def compute_loss(module, case, a, b):
    y = CASES[case](module, a, b)
    return (module.real(y * (0.3 - 0.8j)) + module.imag(y) ** 2).sum()


def compute_gradients(function, arrays, **options):
    xs = [fg.Variable(x) for x in arrays]
    function(*xs).backward(**options)
    return xs, [x.grad for x in xs]


def assert_matches_differences(function):
    arrays, h = sample_operands(0), 1e-6
    actual = np.array([g.data for g in compute_gradients(function, arrays)[1]])
    for direction in sample_operands(1), 1j * sample_operands(1):
        upper, lower = (function(*map(fg.Variable, arrays + s * direction)) for s in (h, -h))
        expected = (upper - lower).item() / (2 * h)
        assert np.vdot(actual, direction).real == pytest.approx(expected, rel=1e-6)


@for_each_case
def test_complex_op_first_derivative(case):
    assert_matches_differences(lambda a, b: compute_loss(F, case, a, b))


@for_each_case
def test_complex_op_second_derivative(case):
    def compute_gradient_sum(a, b):
        compute_loss(F, case, a, b).backward(create_graph=True)
        total = F.real(a.grad * (1 + 2j) + b.grad * (0.5 - 1j)).sum()
        a.cleargrad()
        b.cleargrad()
        return total

    assert_matches_differences(compute_gradient_sum)


@for_each_case
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.complex64, 1e-4), (np.complex128, 1e-12)])
def test_value_and_gradients_match_torch(case, dtype, tolerance):
    torch = pytest.importorskip("torch")
    arrays = sample_operands(0).astype(dtype)
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = compute_loss(torch, case, *tensors)
    expected.backward()
    assert compute_loss(F, case, *map(fg.Variable, arrays)).item() == pytest.approx(
        expected.item(), tolerance
    )
    actual = compute_gradients(lambda a, b: compute_loss(F, case, a, b), arrays)[1]
    for gradient, tensor in zip(actual, tensors, strict=True):
        assert gradient.dtype == dtype
        np.testing.assert_allclose(gradient.data, tensor.grad.resolve_conj(), rtol=tolerance)


def test_real_input_gets_real_gradient():
    x = fg.Variable(np.float32([0.5, 2]))
    F.imag(F.exp(1j * x)).backward()
    assert x.grad.dtype == np.float32
    np.testing.assert_allclose(x.grad.data, np.cos([0.5, 2]), rtol=1e-6)


def test_pow_of_negative_base_and_complex_exponent():
    z = fg.Variable([0.5 + 0.25j])
    F.real((-2.0) ** z + np.array([-3.0]) ** z).backward()
    derivative = sum(base**z.data * np.log(base) for base in (-2 + 0j, -3 + 0j))
    np.testing.assert_allclose(z.grad.data, derivative.conj())


@pytest.mark.parametrize("function", [F.abs, F.angle, F.sign])
def test_gradient_at_origin_is_zero(function):
    z = fg.Variable([0j])
    y = function(z)
    y.backward()
    assert (y.tolist(), z.grad.tolist()) == ([0], [0])


@pytest.mark.parametrize(
    "function",
    [
        *(F.relu, F.leaky_relu, F.elu, F.softplus, F.silu, F.gelu, F.erf, F.cbrt, F.floor, F.round),
        lambda z: F.maximum(z, 0),
        lambda z: F.clip(z, 0, 1),
        lambda z: F.hypot(z, 1),
        lambda z: z % 2,
    ],
)
def test_real_only_ops_reject_complex_input(function):
    with pytest.raises(TypeError, match=r"complex|not supported"):
        function(fg.Variable([1 + 1j])).backward()
