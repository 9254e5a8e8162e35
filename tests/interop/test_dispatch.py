"""NumPy calls return arrays where no gradient exists, and raise rather than drop one."""

import inspect
import math
import operator

import numpy as np
import pytest

import fastgrad as fg
from fastgrad.interop.dispatch import IMPLEMENTATIONS


@pytest.fixture
def x():
    return fg.Variable([3.0, 1.0, 2.0])


@pytest.mark.parametrize(
    "function",
    [np.shape, np.ndim, np.argmax, np.argsort, np.isnan, np.any, np.zeros_like, np.where],
)
def test_nondifferentiable_function_returns_numpy_type(function, x):
    assert type(function(x)) is type(function(x.data))
    np.testing.assert_equal(function(x), function(x.data))


def test_nondifferentiable_function_of_several_operands(x):
    assert np.allclose(x, x + 1e-12) is True
    assert np.searchsorted([0, 1.5], v=x).tolist() == [2, 1, 2]
    assert type(np.full_like(x, 2)) is np.ndarray


@pytest.mark.parametrize(
    "function",
    [
        np.asarray,
        lambda x: np.array([x[0], x[1]]),
        lambda x: np.sum([x, x]),
        lambda x: np.full(3, x[0]),
        lambda x: math.exp(x[0]),
        lambda x: operator.iadd(np.ones(3), x),
        lambda x: operator.setitem(np.ones(3), slice(None), x),
        lambda x: np.copyto(np.ones(3), x),
        lambda x: np.add.at(np.ones(3), [0, 1, 2], x),
        lambda x: np.sin(x, out=np.ones(3)),
        lambda x: np.sin(np.ones(3), out=x),
        lambda x: np.isnan(np.ones(3), out=x),
        lambda x: np.isnan.at(x, [0]),
        lambda x: np.isposinf(np.ones(3), x),
        lambda x: np.any(np.ones((2, 3)), 0, x),
        lambda x: np.argmax(np.ones((2, 3)), 0, out=x),
        lambda x: np.sin(x, where=np.ones(3, bool)),
        lambda x: np.sum(x, out=np.ones(())),
        lambda x: np.sum(x, 0, None, np.ones(())),
        lambda x: np.max(x, initial=9),
        lambda x: np.dot(x, x, np.ones(())),
        lambda x: np.subtract.reduce(x),
        lambda x: np.quantile(x, 0.5, method="lower"),
        lambda x: np.quantile(np.ones(3), x / 3),
        lambda x: np.unique(x),
        lambda x: np.histogram(np.ones(3), weights=x),
        lambda x: np.linalg.eig(np.diag(x)),
    ],
)
def test_call_that_would_drop_a_gradient_raises(function, x):
    with pytest.raises(TypeError, match=r"drop .* gradient.*\.data"):
        function(x)


def test_assigning_to_an_array_element_raises(x):
    with pytest.raises((TypeError, ValueError)) as caught:
        np.ones(3)[0] = x[0]
    assert ".item()" in f"{caught.value} {caught.value.__cause__}"


def test_error_names_the_function_and_keyword(x):
    with pytest.raises(TypeError, match=r"numpy\.max with initial="):
        np.max(x, initial=9)


def test_neutral_keywords_are_accepted(x):
    np.sum(np.sin(x, where=True, casting="same_kind"), out=None).backward()
    np.testing.assert_allclose(x.grad, np.cos(x.data))


def test_untracked_variable_is_accepted_as_an_array(x):
    total = np.ones(3)
    total += x.detach()
    assert total.tolist() == [4, 2, 3]
    assert np.unique(x.detach()).tolist() == [1, 2, 3]
    assert total[x > 1.5].tolist() == [4, 3]


def test_write_through_out_is_detected_in_backward(x):
    y = np.exp(x)
    np.isnan(np.ones(3), out=y.detach())
    with pytest.raises(RuntimeError, match=r"changed|modified"):
        y.backward()


MASKED = np.ma.array([1.0, 2.0, 3.0], mask=[False, True, False])


@pytest.mark.parametrize(
    "operand", [MASKED, [MASKED, MASKED], ([MASKED],), [1.0, np.ma.masked, 3.0], list(MASKED)]
)
@pytest.mark.parametrize("function", [operator.add, np.maximum, np.append, fg.functions.mul])
def test_masked_array_operand_raises(function, operand, x):
    with pytest.raises(TypeError, match="masked array"):
        function(x, operand)


def test_positional_defaults_are_accepted(x):
    assert np.std(x, 0, None, None, 1, True).tolist() == [1]


def test_copy_with_c_order_is_contiguous():
    assert np.copy(fg.Variable(np.ones((2, 3))).T, order="C").data.flags.c_contiguous


def test_bincount_without_weights_returns_an_array():
    np.testing.assert_array_equal(np.bincount(fg.Variable([2, 0, 2])), [1, 0, 2], strict=True)


@pytest.mark.parametrize("function", IMPLEMENTATIONS, ids=lambda function: function.__name__)
def test_implementation_parameters_match_numpy_signature(function):
    actual = inspect.getfullargspec(IMPLEMENTATIONS[function])
    parameters = inspect.signature(function).parameters
    names = list(parameters)
    positional_count = sum(p.kind is p.POSITIONAL_ONLY for p in parameters.values())
    assert actual.args[positional_count:] == names[positional_count : len(actual.args)]
    assert set(actual.kwonlyargs) <= set(names) or "kwargs" in names


def test_dtype_keyword(x):
    assert np.sum(x, dtype=np.float32).dtype == np.exp(x, dtype=np.float32).dtype == np.float32


@pytest.mark.parametrize("ufunc", [np.heaviside, np.logaddexp2, np.fmod, np.fmax, np.hypot])
def test_python_numbers_do_not_widen(ufunc, x):
    single = x.astype(np.float32)
    assert ufunc(single, 0.5).dtype == ufunc(0.5, single).dtype == np.float32


def test_nan_reductions_of_integers_and_all_nan_slices():
    assert np.nanmin(fg.Variable([0, 2**63 + 1], dtype=np.uint64)).item() == 0
    assert np.nanmax(fg.Variable([0, 2**62 + 1])).item() == 2**62 + 1
    np.testing.assert_equal(np.nanmax(fg.Variable([[np.nan, 1], [np.nan, 2]]), 0).data, [np.nan, 2])


def test_numpy_functions_take_axis_names():
    t = fg.Variable(np.arange(6.0).reshape(2, 3), names=("y", "x"))
    for function in (np.sum, np.median, np.trapezoid, np.linalg.norm, np.add.reduce):
        y = function(t, axis="y")
        assert y.names == ("x",)
        np.testing.assert_allclose(y.data, function(t.data, axis=0))


def test_average_aligns_weights_by_name():
    t = fg.Variable([[1.0, 2, 3], [3, 2, 1]], names=("y", "x"))
    assert np.average(t, "y", weights=t.T).tolist() == [2.5, 2, 2.5]


def test_median_of_nan_and_infinity():
    rows = np.array([[1, np.nan, 2], [1, np.inf, np.inf], [-np.inf, 1, np.inf]])
    np.testing.assert_equal(np.median(fg.Variable(rows), 1).data, [np.nan, np.inf, 1])


@pytest.mark.parametrize("name", ["erf", "expit", "log_expit", "logit"])
def test_scipy_special(name):
    function = getattr(pytest.importorskip("scipy.special"), name)
    x = fg.Variable([0.2, 0.7])
    y = function(x)
    y.backward()
    np.testing.assert_allclose(y.data, function(x.data), rtol=1e-12)
    expected = (function(x.data + 1e-6) - function(x.data - 1e-6)) / 2e-6
    np.testing.assert_allclose(x.grad, expected, rtol=1e-8)


@pytest.mark.parametrize("name", ["argmax", "argsort", "any", "count_nonzero", "nanargmin", "size"])
def test_nondifferentiable_function_takes_axis_names(name):
    function, x = getattr(np, name), fg.Variable([[0.0, 5, 1], [0, 0, 2]], names=("a", "b"))
    np.testing.assert_array_equal(function(x, "b"), function(x.data, 1))
    np.testing.assert_array_equal(function(x, axis="a"), function(x.data, 0))


def test_array_comparisons_align_by_name():
    x = fg.Variable([[1.0, 2], [3, 4]], names=("a", "b"))
    assert np.array_equal(x, x.T)
    assert np.allclose(x, x.T)
