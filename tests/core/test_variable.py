import copy
import dataclasses
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L


def test_variable_shares_its_array_unless_it_converts():
    array = np.arange(6.0).reshape(2, 3)
    x = fg.Variable(array, "x")
    assert x.data is array
    assert (x.name, x.shape, x.ndim, x.size, len(x), x.dtype) == ("x", (2, 3), 2, 6, 2, float)
    assert (x.grad, x.creator, x.names, x.requires_grad) == (None, None, None, True)
    assert fg.Variable(array, dtype=np.float64).data is array
    assert_array_equal(fg.Variable(array, dtype="f").data, array.astype("f"), strict=True)


@pytest.mark.parametrize("data", [2.0, 3, True, 1j, np.float32(2), [[1, 2]], (0.5,), range(3)])
def test_variable_converts_array_likes_as_numpy_does(data):
    x = fg.Variable(data)
    assert type(x.data) is np.ndarray
    assert_array_equal(x.data, np.asarray(data), strict=True)


@pytest.mark.parametrize("data", ["1.5", {"a": 1}, [None], np.ma.masked_array([1.0], [True])])
def test_non_numeric_data_raises(data):
    for use in (fg.Variable, fg.as_array, F.sin):
        with pytest.raises(TypeError, match=r"expected numbers|mask"):
            use(data)


def test_as_variable_wraps_once():
    x = fg.as_variable([1.0])
    assert x.requires_grad and fg.as_variable(x) is x


def test_data_may_be_assigned_later():
    x = fg.Variable(None, "late")
    assert x.data is None and repr(x) == "variable(None)"
    with pytest.raises(ValueError, match="'late' has no data"):
        F.sin(x)
    x.data = [1.0, 2.0]
    assert (x * 2).tolist() == [2, 4]


def test_conversions_and_printing():
    x = fg.Variable([[1, 2], [3, 4]])
    assert repr(x) == "variable([[1 2]\n          [3 4]])"
    assert [row.tolist() for row in x] == [[1, 2], [3, 4]]
    assert (int(x[0, 1]), "abc"[x[0, 1]], f"{x[0, 1] / 3:.2f}") == (2, "c", "0.67")
    assert x[0, 0] and not x[0, 0] - 1
    assert float(fg.Variable(2.5, requires_grad=False)) == 2.5
    with pytest.raises(ValueError, match="ambiguous"):
        bool(x)
    with pytest.raises(TypeError, match="without axes"):
        len(x[0, 0])


@pytest.mark.parametrize("other", [2, 2.0, np.float32(2), np.array([2.0]), [2.0]], ids=repr)
@pytest.mark.parametrize(
    ("op", "left_derivative", "right_derivative"),
    [
        (operator.add, 1, 1),
        (operator.sub, 1, -1),
        (operator.mul, 2, 2),
        (operator.truediv, 1 / 2, -2 / 9),
        (operator.pow, 6, 8 * np.log(2)),
    ],
)
def test_operators_take_a_constant_on_either_side(op, left_derivative, right_derivative, other):
    left, right = fg.Variable([3.0]), fg.Variable([3.0])
    ys = op(left, other), op(other, right)
    for y in ys:
        y.backward()
    assert [y.item() for y in ys] == pytest.approx([op(3, 2), op(2, 3)], rel=1e-14)
    derivatives = [left.grad.item(), right.grad.item()]
    assert derivatives == pytest.approx([left_derivative, right_derivative], rel=1e-14)


def test_augmented_assignment_makes_a_new_variable():
    y = x = fg.Variable(3.0)
    y *= x
    y += x
    y.backward()
    assert (x.item(), y.item(), x.grad.item()) == (3, 12, 7)


def test_gradients_accumulate_until_cleared():
    x = fg.Variable(3.0)
    (x * x).backward()
    first = x.grad
    (x * 4).backward()
    assert (first.item(), x.grad.item()) == (6, 10)
    x.cleargrad()
    assert x.grad is None


@pytest.mark.parametrize("retain_grad", [False, True])
def test_second_backward_adds_the_same_gradient(retain_grad):
    x = fg.Variable(3.0, dtype=np.float32)
    square = x * x
    y = square * 2
    for _ in range(2):
        y.backward(retain_grad=retain_grad)
    assert x.grad.item() == 24
    assert (square.grad is not None, y.grad is not None) == (retain_grad, retain_grad)


def test_backward_on_a_leaf():
    x = fg.Variable([2.0, 3.0], dtype=np.float32)
    x.backward()
    assert_array_equal(x.grad.data, np.ones(2, np.float32), strict=True)


def test_assigned_grad_seeds_backward_and_is_not_aliased():
    x, seed = fg.Variable([1.0, 1.0]), np.array([2.0, 3.0])
    y = x + 1
    y.grad = seed
    y.backward()
    assert x.grad.tolist() == [2, 3] and not np.shares_memory(x.grad.data, seed)
    y.grad = np.ones(3)
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        y.backward()


def test_second_derivative_of_a_squared_sine_at_zero():
    x = fg.Variable(0.0, dtype=np.float32)
    (F.sin(x) ** 2).backward(create_graph=True)
    gradient = x.grad
    x.cleargrad()
    gradient.backward()
    assert (gradient.item(), x.grad.item()) == (0, 2)


def test_untracked_variable_gets_no_gradient_and_has_no_backward():
    x, constant = fg.Variable(2.0), fg.Variable(3.0, requires_grad=False)
    (x * constant).backward()
    assert (x.grad.item(), constant.grad) == (3, None)
    for untracked in (constant * 2, x.grad, x.detach()):
        with pytest.raises(RuntimeError, match="not tracked"):
            untracked.backward()


def test_detach_shares_memory_and_names_but_not_the_graph():
    x = fg.Variable([3.0], names=("n",))
    detached = x.detach()
    (x * detached).backward()
    assert x.grad.item() == 3
    assert detached.names == ("n",) and np.shares_memory(detached.data, x.data)


@pytest.mark.parametrize("cut", [lambda h, y: h.unchain(), lambda h, y: y.unchain_backward()])
def test_unchain_makes_a_leaf(cut):
    x = fg.Variable(2.0)
    h = x * 3
    y = h * h
    cut(h, y)
    y.backward()
    assert (h.creator, h.grad.item(), x.grad) == (None, 12, None)


@pytest.mark.parametrize("cls", [fg.Variable, fg.Parameter])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_variable_copy_keeps_attributes_and_drops_graph(cls, clone):
    x = cls([1.0, 2.0], "x", names=("n",))
    x.note = "kept"
    y = x * x
    y.backward()
    copied = clone(x)
    x.data[...] = x.grad.data[...] = 0
    assert (type(copied), copied.name, copied.names, copied.note) == (cls, "x", ("n",), "kept")
    assert (copied.tolist(), copied.grad.tolist()) == ([1, 2], [2, 4])
    assert (clone(y).creator, clone(y).tolist()) == (None, [1, 4])


def test_params_lists_each_parameter_once_and_no_other_variable():
    layer, W = fg.Layer(), fg.Parameter([1.0])
    layer.first = layer.second = W
    layer.state, layer.result = fg.Variable([1.0]), W * 2
    assert [id(param) for param in layer.params()] == [id(W)]


def test_copies_of_an_empty_parameter_get_equal_values_in_separate_memory():
    param = fg.Parameter.empty("W", (None, 2), np.float64)
    copied = copy.deepcopy(param)
    assert copied.expected() == ((None, 2), np.float64)
    for each in (copied, param):
        each.initialize((3, 2), lambda: np.random.randn(3, 2))
    assert param.expected() == ((3, 2), np.float64)
    assert_array_equal(param.data, copied.data)
    assert not np.shares_memory(param.data, copied.data)


def test_float32_stays_float32():
    x = fg.Variable([[1.0, 2.0]], dtype=np.float32)
    assert [y.dtype for y in (x * 0.5, F.mean(x), L.Linear(3)(x))] == [np.float32] * 3


@pytest.fixture(params=["kernel", "reference", "recorded"])
def cross_entropy(request):
    """Gives the loss at float32 logits, and its gradient, by each path."""

    def run(logits, labels):
        x = fg.Variable(logits, dtype=np.float32)
        with fg.using_config("kernels", request.param != "reference"):
            loss = F.softmax_cross_entropy(x, labels)
            loss.backward(create_graph=request.param == "recorded")
        return loss.item(), x.grad.data

    return run


@pytest.mark.parametrize(
    ("logits", "label", "loss", "gradient"),
    [
        ([1e8] * 3, 0, np.log(3), [-2 / 3, 1 / 3, 1 / 3]),
        ([-np.inf, 0, 0], 1, np.log(2), [0, -0.5, 0.5]),
    ],
)
def test_cross_entropy_of_extreme_logits(cross_entropy, logits, label, loss, gradient):
    actual = cross_entropy([logits], [label])
    assert actual[0] == pytest.approx(loss, rel=1e-6)
    assert_allclose(actual[1], [gradient], rtol=1e-6)


@pytest.mark.parametrize("label", [3, -1, 2**32 + 1])
def test_cross_entropy_names_an_out_of_range_label(cross_entropy, label):
    with pytest.raises((IndexError, ValueError), match=rf"softmax_cross_entropy.* {label}\b"):
        cross_entropy(np.zeros((2, 3)), [0, label])


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
@pytest.mark.parametrize("dtype", [*"bBhHiIqQ", ">i4"])
def test_cross_entropy_takes_any_integer_labels_as_vector_or_column(cross_entropy, dtype, shape):
    p = np.array([[0.5, 0.25, 0.25], [0.125, 0.375, 0.5]])
    loss, gradient = cross_entropy(np.log(p), np.array([2, 0], dtype).reshape(shape))
    assert loss == pytest.approx(np.log(4 * 8) / 2, rel=1e-6)
    assert_allclose(gradient, (p - np.eye(3)[[2, 0]]) / 2, rtol=1e-6)


FUNCTIONS = {
    "elementwise": lambda x: F.tanh(x) * x,
    "sum": lambda x: F.sum(x, (0, -1)),
    "max": lambda x: F.max(x, -2),
    "cumsum": lambda x: F.cumsum(x, -1),
    "reshape": lambda x: x.reshape(-1),
    "index": lambda x: x[[1, 0, 1]],
    "join": lambda x: F.concatenate([x, x], -1),
    "matmul": lambda x: x @ x,
    "softmax": F.softmax,
    "layer_norm": F.layer_norm,
    "batch_norm": lambda x: L.BatchNorm()(x),
    "conv2d": lambda x: F.conv2d(x, x, pad=1),
    "pooling": lambda x: F.pooling(x, 2),
    "attention": lambda x: F.attention(x, x, x),
    "loss": lambda x: F.mean_squared_error(x, x[::-1] * 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("layout", ["mapped", 0, 1, 2, 3])
def test_mapped_and_stride_0_arrays_act_as_their_copies(name, layout, tmp_path):
    def compute_results(array):
        x = fg.Variable(array)
        y = FUNCTIONS[name](x)
        y.grad = np.cos(np.arange(y.size)).reshape(y.shape)
        y.backward()
        return y.data, x.grad.data

    array = np.random.randn(2, 3, 5, 5)
    if layout == "mapped":
        np.save(tmp_path / "x.npy", array)
        array = np.load(tmp_path / "x.npy", mmap_mode="r")
    else:
        array = np.broadcast_to(array.take([0], layout), array.shape)
    for actual, expected in zip(
        compute_results(array), compute_results(np.array(array, order="C")), strict=True
    ):
        assert_allclose(actual, expected, rtol=1e-11, atol=1e-12, strict=True)


def test_masked_array_operand_raises():
    with pytest.raises(TypeError, match="gradient"):
        np.ma.array([1.0, 2.0], mask=[0, 1]) * fg.Variable(np.ones(2))


def test_astype_copies_on_request_and_nonzero_returns_arrays():
    x = fg.Variable([0.0, 2.0])
    assert not np.shares_memory(x.astype(float, copy=True).data, x.data)
    assert x.nonzero()[0].tolist() == [1]


@dataclasses.dataclass
class Point:
    x: object


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: dataclasses.asdict(Point(x))["x"]]
)
def test_copy_inside_a_transform_is_differentiated(clone):
    assert fg.grad(lambda x: clone(x) ** 2)(3.0) == 6
    assert fg.grad(fg.grad(lambda x: clone(x * x) * x))(3.0) == 18


def test_shallow_copy_of_an_intermediate_is_differentiated():
    x = fg.Variable(3.0)
    (copy.copy(x * 2) ** 2).backward()
    assert x.grad.item() == 24


def test_pickling_or_copying_a_parameter_inside_a_transform_raises():
    with pytest.raises(TypeError, match="would drop its gradient"):
        fg.grad(lambda x: pickle.loads(pickle.dumps(x)) ** 2)(3.0)
    with pytest.raises(TypeError, match="would drop its gradient"):
        fg.grad(lambda param: copy.deepcopy(param) ** 2)(fg.Parameter(3.0))


def test_augmented_assignment_to_unary_plus_does_not_modify_the_parameter():
    param = fg.Parameter([1.0])
    with fg.no_grad():
        y = +param
        y += 1
    assert (param.item(), y.item()) == (1, 2)
