"""Derivatives of NumPy's functions, against finite differences and at special points."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgrad as fg
from tests.functions.test_ops import estimate_derivative
from tests.functions.test_replay import assert_replay_matches_eager
from tests.interop.calls import DIFFERENTIABLE_CALLS, sample_complex


def sample_arrays(call, seed):
    rng = np.random.default_rng(seed)
    return [np.array(x.domain(rng, x.shape)) for x in call.get_placeholders()]


def compute_loss(call, operands):
    """Return a random quadratic of the results, so that linear functions have a Hessian too."""
    rng = np.random.default_rng(1)
    terms = [np.real(y * sample_complex(rng, np.shape(y))) for y in call.run(operands)]
    return sum(np.sum(term + term * term / 8) for term in terms)


def compute_gradients(call, arrays):
    xs = [fg.Variable(x) for x in arrays]
    if getattr(loss := compute_loss(call, xs), "requires_grad", False):
        loss.backward(create_graph=True)
    return xs, [x.grad for x in xs]


def project(gradients, directions):
    pairs = zip(gradients, directions, strict=True)
    return sum(np.sum(np.real(np.conj(g) * v)) for g, v in pairs if g is not None)


def get_value(x):
    return x.data if isinstance(x, fg.Variable) else x


@pytest.mark.parametrize("call", DIFFERENTIABLE_CALLS, ids=str)
def test_numpy_call_value_and_derivatives(call):
    rng, arrays = np.random.default_rng(2), sample_arrays(call, 0)
    for actual, expected in zip(call.run(map(fg.Variable, arrays)), call.run(arrays), strict=True):
        assert_allclose(get_value(actual), expected, rtol=1e-12, atol=1e-12, strict=True)

    directions = [
        (sample_complex(rng, x.shape) if x.dtype.kind == "c" else rng.normal(size=x.shape)) / 4
        for x in arrays
    ]
    xs, gradients = compute_gradients(call, arrays)
    for index in range(len(arrays)):
        direction = [v * (i == index) for i, v in enumerate(directions)]
        expected = estimate_derivative(lambda *at: compute_loss(call, at), arrays, direction)
        actual = get_value(project(gradients, direction))
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-7)

    if getattr(derivative := project(gradients, directions), "requires_grad", False):
        for x in xs:
            x.cleargrad()
        derivative.backward()
        expected = estimate_derivative(
            lambda *at: get_value(project(compute_gradients(call, at)[1], directions)),
            arrays,
            directions,
        )
        actual = get_value(project([x.grad for x in xs], directions))
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("call", DIFFERENTIABLE_CALLS, ids=str)
def test_recorded_ops_replay_on_new_inputs(call):
    def run_step(*arrays):
        xs, gradients = compute_gradients(call, arrays)
        return [y for y in [*call.run(xs), *gradients] if isinstance(y, fg.Variable)]

    assert_replay_matches_eager(run_step, sample_arrays(call, 0), sample_arrays(call, 1))


CENTERING_MATRIX = np.eye(3) - 1 / 3


@pytest.mark.parametrize("values", [[1.0, 2, 3], [2.0, 2, 2]])
@pytest.mark.parametrize("nan_count", [0, 1])
def test_nanvar_hessian_when_an_element_equals_the_mean(values, nan_count):
    actual = fg.hessian(np.nanvar)(np.array(values + [np.nan] * nan_count))
    assert_allclose(actual, np.pad(2 / 3 * CENTERING_MATRIX, (0, nan_count)))


def test_nanstd_hessian_when_an_element_equals_the_mean():
    deviations, std = np.array([-1.0, 0, 1]), np.sqrt(2 / 3)
    expected = CENTERING_MATRIX / (3 * std) - np.outer(deviations, deviations) / (9 * std**3)
    assert_allclose(fg.hessian(np.nanstd)(deviations + 2), expected, atol=1e-15)


def test_complex_nanvar_hessian_when_an_element_equals_the_mean():
    actual = fg.hessian(lambda x: np.nanvar(x * (3 + 4j)))(np.array([1.0, 2, 3]))
    assert_allclose(actual, 25 * 2 / 3 * CENTERING_MATRIX)


@pytest.mark.parametrize("values", [[2.0, 2.0], [0.1, 0.1, 0.1], [2.0, np.nan, 2.0]])
def test_nanstd_gradient_of_equal_values_is_zero(values):
    assert_allclose(fg.grad(np.nanstd)(np.array(values)), 0, atol=1e-15)


@pytest.mark.parametrize("function", [np.nanmean, np.nanvar, np.nanstd, np.nanmax])
def test_all_nan_row_does_not_affect_other_gradients(function):
    x = np.array([[1.0, 2, 4], [np.nan] * 3])
    actual = fg.grad(lambda x: np.nansum(function(x, 1)))(x)
    assert_allclose(actual, [fg.grad(function)(x[0]), [0, 0, 0]])


def test_lstsq_residual_hessian_at_zero_residual():
    actual = fg.hessian(lambda b: np.linalg.lstsq(np.ones((3, 1)), b)[1][0])(np.zeros(3))
    assert_allclose(actual, 2 * CENTERING_MATRIX)


def test_corrcoef_hessian_where_the_result_is_clipped():
    # For y = 3x + e with e orthogonal to 1 and x, the correlation is 1 - |e|^2 / (18 |x|^2) + ...
    e = np.array([1.0, -2, 1])
    for scale in np.linspace(0.1, 3, 30):
        x = scale * np.array([-1.0, 0, 1])
        assert np.corrcoef(fg.Variable(x), 3 * x)[0, 1].item() <= 1
        actual = fg.hessian(lambda t, x=x: np.corrcoef(x, 3 * x + t * e)[0, 1])(0.0)
        assert_allclose(actual, -(e @ e) / (9 * x @ x))


def test_interp_gradient_adjacent_to_nan():
    fp = np.array([1.0, 2, np.nan, 4])
    value, gradient = fg.value_and_grad(lambda fp: np.interp([0.5, 1, 3], range(4), fp).sum())(fp)
    assert value == 7.5
    assert_array_equal(gradient, [0.5, 1.5, 0, 1])


def test_interp_gradient_at_a_sample_is_the_slope():
    actual = fg.grad(lambda x: np.interp(x, [0, 1, 2], [0, 3, 8]).sum())(np.array([0.0, 1, 2]))
    assert_array_equal(actual, [3, 5, 5])


def test_vander_derivatives_at_zero():
    assert_array_equal(fg.jacobian(lambda x: np.vander(x, 4)[0])(np.zeros(1)).ravel(), [0, 0, 1, 0])
    assert fg.hessian(lambda x: np.vander(x, 4).sum())(np.zeros(1)).item() == 2


def test_linspace_gradient_at_equal_endpoints():
    assert_allclose(fg.jacobian(lambda stop: np.linspace(1.0, stop, 3))(1.0), [0, 0.5, 1])


def test_fmod_gradient_at_zero():
    assert fg.grad(lambda x: np.fmod(x, 2))(0.0) == 1
