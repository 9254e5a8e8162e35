import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests.functions.test_indexing import compute_gradient

for_each_float_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(params=[True, False], ids=["kernels", "reference"])
def select_implementation(request):
    with fg.using_config("kernels", request.param):
        yield


def test_max_and_min_split_gradient_among_ties(select_implementation):
    assert compute_gradient(F.max, np.float32([5, 5, 1])).tolist() == [0.5, 0.5, 0]
    assert compute_gradient(F.min, np.float32([1, np.nan, 1])).tolist() == [0, 1, 0]


@pytest.mark.parametrize(("order", "axis"), [("C", 0), ("F", 0), ("C", None)])
def test_sum_of_million_rows_is_accurate(select_implementation, order, axis):
    x = np.full((10**6, 2 if axis == 0 else 1), 0.1, np.float32, order)
    np.testing.assert_allclose(F.sum(x, axis).data, 1e5, rtol=1e-5)
    np.testing.assert_allclose(F.mean(x, axis).data, 0.1, rtol=1e-5)
    np.testing.assert_allclose(F.cumsum(x, axis).data[-1], 1e5, rtol=1e-5)


@for_each_float_dtype
@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_extremum_special_values_in_every_lane(dtype, name, special):
    for n in (*range(1, 20), 31, 32, 33, 64, 67, 131):
        x = np.random.randn(n, n).astype(dtype)
        x[::2, -1] = -special
        np.fill_diagonal(x, special)
        for axis in (0, 1, None):
            expected = getattr(np, name)(x, axis)
            np.testing.assert_array_equal(getattr(F, name)(x, axis).data, expected)


@for_each_float_dtype
@pytest.mark.parametrize("shape", [(40_000,), (3, 20_000), (300, 1100), (5, 300, 40)])
def test_reduction_is_independent_of_thread_count(set_num_threads, dtype, shape):
    x = np.random.randint(-999, 999, shape).astype(dtype)  # with ties
    for name in ("max", "min", "argmax", "argmin", "var", "cumsum"):
        for axis in (*range(x.ndim), None):
            actual = []
            for count in (1, 3):
                set_num_threads(count)
                actual.append(getattr(F, name)(x, axis).data)
            np.testing.assert_array_equal(*actual)
            expected = getattr(np, name)(x.astype(float), axis)
            np.testing.assert_allclose(actual[0], expected, rtol=1e-5 if name == "var" else 0)


def test_var_is_accurate_with_large_mean(select_implementation):
    assert F.var(np.float32([10000, 10001, 10002]), ddof=1).item() == 1


@for_each_float_dtype
@pytest.mark.parametrize("count", [3, 7, 127, 3000])
@pytest.mark.parametrize("axis", [0, 1])
def test_std_of_equal_values_has_zero_gradient(select_implementation, dtype, count, axis):
    x = np.stack([np.array([0, 1, 0.1, -1 / 3, 1e9 + 0.7], dtype)] * count, axis)
    assert not F.std(x, axis).data.any()
    assert not compute_gradient(lambda x: F.std(x, axis), x).any()


def test_hessian_of_squared_std_at_equal_values_is_nan(select_implementation):
    assert np.isnan(fg.hessian(lambda x: F.std(x) ** 2)(np.full(3, 0.1))).all()


@pytest.mark.parametrize("values", [[1.0, 2, 3], [2.0, 2, 2]])
def test_var_hessian_when_element_equals_mean(select_implementation, values):
    np.testing.assert_allclose(fg.hessian(F.var)(np.array(values)), 2 / 3 * (np.eye(3) - 1 / 3))


@pytest.mark.parametrize(("dtype", "count"), [(fg.f16, 2**17), (fg.bf16, 2**10)])
@pytest.mark.parametrize("create_graph", [False, True])
def test_max_counts_half_precision_ties_in_float32(dtype, count, create_graph):
    x = fg.Variable(np.ones(count, dtype))
    (F.max(x) * 64).backward(create_graph=create_graph)
    np.testing.assert_array_equal(x.grad.data.astype(float), 64 / count)


def test_logsumexp_hessian_with_negative_infinity(select_implementation):
    x = np.array([[0, 0, -np.inf], [-np.inf] * 3])
    expected = np.zeros((2, 3, 2, 3))
    expected[0, :2, 0, :2] = [[0.25, -0.25], [-0.25, 0.25]]
    np.testing.assert_array_equal(fg.hessian(lambda x: F.logsumexp(x, 1).sum())(x), expected)


def test_variance_of_too_few_values_is_nan(select_implementation):
    assert np.isnan(F.var([1.0], ddof=1).item())
    assert np.isnan(F.var(np.ones(0)).item())


def test_logsumexp_of_extreme_values(select_implementation):
    inf = np.inf
    x = np.float32([[1e8, 1e8], [-inf, 0], [-inf, -inf], [inf, 0], [np.nan, 0]])
    np.testing.assert_array_equal(F.logsumexp(x, 1).data, [1e8, 0, -inf, inf, np.nan])
    assert compute_gradient(lambda x: F.logsumexp(x, 1), x[:3]).tolist() == [
        [0.5, 0.5],
        [0, 1],
        [0, 0],
    ]
    assert F.logsumexp(np.ones(0)).item() == -inf


@for_each_float_dtype
@pytest.mark.parametrize("axes", [(0,), (2,), (2, 1), (0, 2), (0, 1, 2)])
def test_prod_matches_numpy_along_any_axes(select_implementation, dtype, axes):
    x = np.random.choice([-2, -1, -0.5, 0.5, 1, 2], (5, 3, 7)).astype(
        dtype
    )  # their products are exact
    for keepdims in False, True:
        actual = F.prod(x, axes, keepdims).data
        np.testing.assert_array_equal(actual, x.prod(axes, keepdims=keepdims), strict=True)
    np.testing.assert_array_equal(F.cumprod(x, axes[0]).data, x.cumprod(axes[0]), strict=True)


def test_prod_gradient_with_zero_and_overflowing_factors():
    expected = [0, 0, 0, pytest.approx(1e10)]
    assert compute_gradient(F.prod, np.float32([1e20, 1e20, 1e-30, 0])).tolist() == expected


def test_dot_of_long_vectors_is_accurate(select_implementation):
    x = np.full(10**6, 0.1, np.float32)
    assert F.dot(x, np.ones_like(x)).item() == pytest.approx(1e5, 1e-6)


def test_prod_gradient_when_product_underflows():
    x = np.array([1e-200, 1e-200])
    assert compute_gradient(F.prod, x).tolist() == [1e-200, 1e-200]


@pytest.mark.parametrize("length", [9, 300])
@pytest.mark.parametrize("distinct_count", [5, 10**9])
@pytest.mark.parametrize("nan_count", [0, 2, 6])
def test_sorting_is_stable_and_puts_nan_highest(length, distinct_count, nan_count):
    x = np.random.randint(0, distinct_count, (3, length)).astype(float)
    x[0, 1 : 1 + nan_count] = np.nan
    keys = np.nan_to_num(x, nan=np.inf)
    descending_order = np.argsort(-keys, kind="stable")
    np.testing.assert_array_equal(F.argsort(x).data, np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(F.argsort(x, descending=True).data, descending_order)
    for k in (0, 1, 4, length):
        np.testing.assert_array_equal(F.top_k(x, k)[1].data, descending_order[:, :k])


@pytest.mark.parametrize("name", ["sum", "mean", "max", "var", "logsumexp", "cumsum"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_fused_reduction_matches_eager(name, axis):
    def function(x):
        square = x * x
        first = getattr(F, name)(square + 1, axis)
        square.tolist()  # materializes it
        return first + getattr(F, name)(square, axis)

    x = np.random.randn(300, 400)
    fused = fg.fuse(function)
    np.testing.assert_allclose(fused(fg.Variable(x)).data, function(fg.Variable(x)).data, 1e-12)
    np.testing.assert_allclose(compute_gradient(fused, x), compute_gradient(function, x), 1e-12)
