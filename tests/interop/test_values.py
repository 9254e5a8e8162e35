"""Results of NumPy's functions on Variables at inputs that random samples rarely reach."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgrad as fg


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (lambda fp: np.interp(0.5, [0, 1], fp), np.uint8([200, 100]), 150),
        (lambda x: np.interp(x, [0, 1], np.int16([-20000, 20000])), 0.5, 0),
        (np.gradient, np.uint8([200, 100, 250]), [-100, 25, 150]),
        (lambda x: np.average(x, weights=np.uint8([2, 3])), np.uint8([200, 100]), 140),
        (lambda x: np.vander(x, 3), np.uint8([200]), [[40000, 200, 1]]),
        (np.linalg.cholesky, np.uint8([[225, 0], [150, 200]]), [[15, 0], [10, 10]]),
        (lambda x: np.polyval([1, 0, 0], x), np.uint8([200]), [40000]),
        (lambda x: np.dot(x, 2), np.uint8([200]), [400]),
        (lambda x: np.linspace(x, np.uint8(100), 3), np.uint8(200), [200, 150, 100]),
        (np.sinc, np.int8([-128]), [0]),
        (np.nanmean, np.int64([2**62, 2**62]), 2.0**62),
    ],
)
def test_integer_operands_do_not_wrap(function, values, expected):
    assert_allclose(function(fg.Variable(values)).data, expected, atol=1e-15)


def test_gradient_over_nanosecond_timestamps():
    timestamps = 1_700_000_000 * 10**9 + np.array([0, 1, 3, 7])
    assert_allclose(np.gradient(fg.Variable([0.0, 2, 6, 14]), timestamps).data, 2)


def test_float16_cov_does_not_overflow():
    assert np.cov(fg.Variable(np.float16([-400, 400]))).item() == 320_000


def test_ufunc_dtype_selects_the_output():
    assert np.equal(fg.Variable([1.0, 2.0]), 2.0, dtype=bool).tolist() == [False, True]
    assert np.abs(fg.Variable(3 + 4j), dtype=float).item() == 5


def test_gradient_skips_a_nan_center():
    x = fg.Variable([1.0, np.nan, 5.0])
    assert np.gradient(x)[1].item() == np.gradient(x, [0, 1, 2])[1].item() == 2


def test_convolve_with_an_infinite_weight():
    actual = np.convolve(fg.Variable([1.0, 2, 3]), [np.inf, 1]).data
    assert_array_equal(actual, [np.inf, np.inf, np.inf, 3])


def test_linspace_between_equal_endpoints_is_constant():
    assert_array_equal(np.linspace(fg.Variable(0.1), 0.1, 50).data, 0.1)


@pytest.mark.parametrize("rcond", [None, 1e-3, 0, -1])
def test_lstsq_rank_and_residuals_of_ill_conditioned_float32(rcond):
    a, b = np.float32([[1, 0], [0, 1e-8], [0, 0]]), np.float32([1, 1e-8, 2])
    actual = np.linalg.lstsq(fg.Variable(a), b, rcond)
    for y, expected in zip(actual, np.linalg.lstsq(a, b, rcond), strict=True):
        assert_allclose(y.data, expected, rtol=1e-6, strict=True)


def test_cov_reads_a_single_row_of_y_as_one_variable():
    m, y = np.array([[1.0, 2], [3, 7], [4, 1]]), np.array([[2.0, 0, 5]])
    assert_allclose(np.cov(fg.Variable(m), y, rowvar=False).data, np.cov(m, y, rowvar=False))


def test_range_checks():
    x = fg.Variable([1.0, 2.0])
    with pytest.raises(ZeroDivisionError, match="average"):
        np.average(x, weights=[1, -1])
    with pytest.raises(ValueError, match=r"quantile.*1\.5"):
        np.quantile(x, 1.5)
    with pytest.raises(ValueError, match=r"gradient.*\(3,\)"):
        np.gradient(x, [0, 1, 2])
