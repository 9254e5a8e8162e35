"""Derivatives of linear algebra at repeated values, zeros and rank-deficient matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgrad as fg
import fastgrad.functions as F
from tests.functions.test_linalg import compute_leibniz_det, generate_derivatives
from tests.functions.test_ops import estimate_derivative

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def sample_orthogonal(n, seed):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(n, n))).Q


def make_symmetric(eigenvalues, seed=0):
    q = sample_orthogonal(len(eigenvalues), seed)
    return q * eigenvalues @ q.T


def make_rectangular(m, n, singular_values):
    k = len(singular_values)
    return sample_orthogonal(m, 1)[:, :k] * singular_values @ sample_orthogonal(n, 2)[:k]


def assert_gradient_matches_finite_differences(function, a):
    direction = np.random.default_rng(3).normal(size=a.shape)
    expected = estimate_derivative(lambda x: function(fg.Variable(x)).item(), [a], [direction])
    assert np.vdot(fg.grad(function)(a), direction) == pytest.approx(expected, rel=1e-6)


def compute_weighted_sum(y):
    return (y * np.random.default_rng(4).normal(size=y.shape)).sum()


def apply_matrix_function(function, a):
    w, v = F.eigh(a)
    return v * function(w) @ v.T


@both_dtypes
@pytest.mark.parametrize("function", [F.sqrt, F.log, F.exp, lambda w: w - 1])
@pytest.mark.parametrize("a", [np.eye(2), *(make_symmetric([1, 1, 3], seed) for seed in range(5))])
def test_eigh_vector_gradient_is_nan_at_repeated_eigenvalues(a, function, dtype):
    gradient = fg.grad(lambda a: apply_matrix_function(function, a)[0, 1])(a.astype(dtype))
    assert np.isnan(gradient).all()


@both_dtypes
@pytest.mark.parametrize(
    "a",
    [
        np.eye(2),
        sample_orthogonal(3, 0),
        make_rectangular(3, 3, [2]),
        make_rectangular(4, 2, [2]),
        make_rectangular(2, 4, [2]),
    ],
)
def test_svd_vector_gradient_is_nan_at_repeated_or_zero_singular_values(a, dtype):
    def compute_polar_element(a):
        u, _, vh = F.svd(a, False)
        return (u @ vh)[0, 1]

    assert np.isnan(fg.grad(compute_polar_element)(a.astype(dtype))).all()


@pytest.mark.parametrize("a", [np.zeros((2, 2)), np.eye(3), make_symmetric([1, 1, 3])])
@pytest.mark.parametrize("get_values", [lambda a: F.eigh(a)[0], lambda a: F.svd(a).S])
def test_repeated_values_have_a_gradient_and_a_nan_hessian(get_values, a):
    def sum_squares(a):
        return (get_values(a) ** 2).sum()

    assert_allclose(fg.grad(sum_squares)(a), 2 * a, atol=1e-14)
    assert np.isnan(fg.hessian(sum_squares)(a)).all()


@pytest.mark.parametrize(
    "select",
    [
        lambda x: x[..., -2:],
        lambda x: x[..., ::-1][..., :2],
        lambda x: x[..., [4, 3, 2, 1, 0]][..., :2],
        lambda x: F.flip(x.T, 0)[:2].T,
    ],
)
def test_eigh_differentiates_simple_eigenvectors_despite_repeated_eigenvalues(select):
    def reconstruct(a):
        w, v = map(select, F.eigh(a))
        return compute_weighted_sum(v * w @ v.T)

    assert_gradient_matches_finite_differences(reconstruct, make_symmetric([0, 0, 0, 1, 3]))


@pytest.mark.parametrize("full_matrices", [False, True])
@pytest.mark.parametrize("shape", [(4, 4), (6, 4), (4, 6)])
def test_truncated_svd_is_differentiable_at_low_rank(shape, full_matrices):
    def reconstruct(a):
        u, s, vh = F.svd(a, full_matrices)
        return compute_weighted_sum(u[:, :2] * s[:2] @ vh[:2])

    assert_gradient_matches_finite_differences(reconstruct, make_rectangular(*shape, [3, 1]))


def test_svd_differentiates_the_null_vector_of_a_tall_matrix():
    assert_gradient_matches_finite_differences(
        lambda a: compute_weighted_sum(F.svd(a).Vh[-1] ** 2), make_rectangular(5, 3, [3, 1])
    )


def test_eigh_confines_nan_to_the_degenerate_matrix_of_a_batch():
    gradient = fg.grad(lambda a: (F.eigh(a)[1] ** 4).sum())(np.stack([np.eye(2), np.diag([1, 2])]))
    assert np.isnan(gradient[0]).all()
    assert_array_equal(gradient[1], 0)


def test_svd_second_derivative_through_arbitrary_basis_vectors_is_nan():
    a, t = make_rectangular(4, 2, [3, 1]), fg.Variable(0.0)
    fg.grad(lambda a: t * F.svd(a).U[0, 3] ** 2)(a).sum().backward()
    assert np.isnan(t.grad.item())


@both_dtypes
@pytest.mark.parametrize("a", [np.zeros((2, 2)), np.ones((3, 2)), make_rectangular(4, 3, [3, 1])])
def test_qr_gradient_is_nan_at_dependent_columns(a, dtype):
    assert np.isnan(fg.grad(lambda a: F.matmul(*F.qr(a))[0, 1])(a.astype(dtype))).any()


def test_cholesky_gradient_is_nan_at_a_numerically_singular_matrix():
    a = np.array([[1, 1], [1, 1 + 2.0**-52]])
    assert np.isnan(fg.grad(lambda a: (F.cholesky(a) ** 2).sum())(a)).all()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16])
def test_cholesky_and_eigh_do_not_overflow_narrow_dtypes(dtype):
    a = np.array([[121, 110], [110, 125]], dtype) * dtype(256 if dtype == np.float16 else 1)
    assert_allclose(F.cholesky(a).data, np.linalg.cholesky(a.astype(float)), rtol=1e-3)
    assert_allclose(F.eigh(a)[0].data, np.linalg.eigvalsh(a.astype(float)), rtol=1e-3)


@pytest.mark.parametrize("shape", [(4, 4), (6, 4), (4, 6)])
@pytest.mark.parametrize("singular_values", [[3, 2, 0.5, 0.2], [2, 2, 0.5, 0.5], [2, 2], [2] * 4])
@pytest.mark.parametrize("order", [1, 2])
def test_pinv_differentiates_the_truncation_by_rcond(shape, singular_values, order):
    def compute_loss(a):
        return compute_weighted_sum(F.pinv(a, 0.4))

    function = compute_loss if order == 1 else lambda a: fg.grad(compute_loss)(a)[0, 1]
    assert_gradient_matches_finite_differences(function, make_rectangular(*shape, singular_values))


def test_pinv_with_rcond_has_accurate_float32_gradients():
    a = make_rectangular(6, 4, [1, 0.5, 0.1, 0.01])
    compute_gradient = fg.grad(lambda a: compute_weighted_sum(F.pinv(a, 1e-4)))
    expected = compute_gradient(a)
    actual = compute_gradient(a.astype(np.float32))
    assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())


def test_pinv_is_differentiable_at_constant_rank():
    right = np.random.default_rng(0).normal(size=(2, 3))
    assert_gradient_matches_finite_differences(
        lambda a: compute_weighted_sum(F.pinv(a @ right, 1e-10)), make_rectangular(4, 2, [3, 1])
    )


def test_det_third_derivative_is_nan_at_a_numerically_singular_matrix():
    a = make_rectangular(3, 3, [3, 1, 1e-15])
    *actual, third = generate_derivatives(F.det, a, 3)
    assert_allclose(actual, list(generate_derivatives(compute_leibniz_det, a, 2)), atol=1e-12)
    assert np.isnan(third).any()


@pytest.mark.parametrize(
    ("shape", "order"),
    [((2,), None), ((1,), 3), ((1,), 0.5), ((1,), -2), ((2, 2), "fro"), ((2, 1), "nuc")],
)
def test_squared_norm_hessian_is_nan_at_zero(shape, order):
    assert np.isnan(fg.hessian(lambda x: F.norm(x, order) ** 2)(np.zeros(shape))).all()


def test_norm_hessian_confines_nan_to_the_zero_row():
    hessian = fg.hessian(lambda x: (F.norm(x, axis=1) ** 2).sum())(np.array([[0.0, 0], [3, 4]]))
    assert_allclose(hessian[1, :, 1], 2 * np.eye(2), atol=1e-15)


@pytest.mark.parametrize("order", [None, 3, 0.5])
def test_norm_propagates_nan(order):
    value, gradient = fg.value_and_grad(lambda x: F.norm(x, order))(np.array([np.nan, 1]))
    assert np.isnan(value) and np.isnan(gradient).all()
