import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L

FLOAT_OPERATORS = ["iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul"]
INTEGER_OPERATORS = ["iand", "ior", "ixor", "ilshift", "irshift"]
every_operator = pytest.mark.parametrize("name", FLOAT_OPERATORS + INTEGER_OPERATORS)


def make_operands(name):
    dtype = np.int32 if name in INTEGER_OPERATORS else np.float32
    return np.array([[5, 6], [7, 8]], dtype), np.array([[1, 2], [3, 2]], dtype)


@every_operator
def test_augmented_assignment_under_no_grad_matches_numpy_in_place(name):
    values, operand = make_operands(name)
    expected, param = getattr(operator, name)(values.copy(), operand), fg.Parameter(values)
    with fg.no_grad():
        assert getattr(operator, name)(param, operand) is param
    np.testing.assert_allclose(values, expected, rtol=1e-6, strict=True)


@every_operator
def test_augmented_assignment_raises_while_recording(name):
    values, operand = make_operands(name)
    with pytest.raises(RuntimeError, match="no_grad"):
        getattr(operator, name)(fg.Parameter(values), operand)
    np.testing.assert_array_equal(values, make_operands(name)[0])


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])
def test_manual_sgd_step_updates_layer_and_keeps_dtype(dtype):
    layer = L.Linear(1, dtype=dtype)
    layer.load_state_dict({"W": [[4.0]], "b": [0.0]})
    layer(np.ones((1, 1), dtype)).backward()
    with fg.no_grad():
        layer.W *= np.array(0.5)
        for param in layer.params():
            param -= 0.5 * param.grad
    assert [(p.item(), p.dtype) for p in layer.params()] == [(1.5, dtype), (-0.5, dtype)]


def test_augmented_assignment_before_backward_is_detected():
    param = fg.Parameter([1.0, 2.0])
    loss = F.sum(param * param)
    with fg.no_grad():
        param += 1
    with pytest.raises(RuntimeError, match="modified in place"):
        loss.backward()


@pytest.mark.parametrize(
    ("values", "operand", "error"),
    [([1.0], [1.0, 2.0], ValueError), ([1.0], 1j, TypeError), ([1], 0.5, TypeError)],
)
def test_augmented_assignment_rejects_change_of_shape_or_kind(values, operand, error):
    param = fg.Parameter(values)
    with fg.no_grad(), pytest.raises(error, match="in-place assignment"):
        param += operand
    assert param.item() == 1


def test_augmented_assignment_inside_fuse_keeps_earlier_results():
    def scale_and_increment(param):
        doubled = param * 2
        param += param * 3
        return doubled

    param = fg.Parameter(np.ones((300, 300)))
    with fg.no_grad():
        doubled = fg.fuse(scale_and_increment)(param)
    assert (np.unique(doubled.data).item(), np.unique(param.data).item()) == (2, 4)


@pytest.mark.parametrize("function", [F.dropout, L.Dropout(), lambda x: x.astype(x.dtype)])
def test_augmented_assignment_on_unchanged_result_does_not_modify_parameter(function):
    param = fg.Parameter(np.zeros(2))
    with fg.no_grad(), fg.test_mode():
        y = function(param)
        y += 1
    assert (param.data.tolist(), y.data.tolist()) == ([0, 0], [1, 1])
