"""A value that changes between forward and backward must never give a wrong gradient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastgrad as fg
import fastgrad.functions as F
from tests.functions.table import OPS
from tests.layouts import make_fortran_order, make_negative_strides, make_strided, make_unaligned

every_size = pytest.mark.parametrize("size", [2, 4096, 100_000])


def assert_backward_raises(loss, message="modified in place after the forward pass"):
    with pytest.raises(RuntimeError, match=message):
        loss.backward()


@every_size
def test_refilled_batch_raises(size):
    w, batch = fg.Variable(np.ones(size)), np.random.randn(size)
    loss = F.sum(w * batch)
    batch[:] = 9
    assert_backward_raises(loss, "input 1 of Mul .* was modified.*copy")
    assert w.grad is None


@pytest.mark.parametrize(
    "layout", [np.copy, make_fortran_order, make_negative_strides, make_strided, make_unaligned]
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.uint8])
@pytest.mark.parametrize("shape", [(1, 1), (7, 11), (301, 203)], ids=str)
def test_write_to_one_element_raises(shape, dtype, layout):
    w, batch = fg.Variable(np.ones(shape)), layout(np.ones(shape, dtype))
    for index in {0, batch.size - 1, *np.random.randint(batch.size, size=20)}:
        loss = F.sum(w * batch)
        batch.flat[index] += 1
        assert_backward_raises(loss)


@pytest.mark.parametrize("change", [np.negative, np.flip, lambda x: np.nextafter(x, 99)])
def test_sum_preserving_change_raises(change):
    batch = np.array([-2.0, -1.0, 1.0, 2.0])
    loss = F.sum(fg.Variable(np.ones(4)) * batch)
    batch[:] = change(batch)
    assert_backward_raises(loss)


def replace_data(x):
    x.data = np.where(np.arange(x.size) == 1, 5, x.data)


def subtract(x):
    x.data -= np.arange(x.size) == 1


def subtract_through_a_view(x):
    x[1:2].data -= 1


def subtract_through_detach(x):
    subtract(x.detach())


@every_size
@pytest.mark.parametrize("is_leaf", [True, False])
@pytest.mark.parametrize(
    "write", [replace_data, subtract, subtract_through_a_view, subtract_through_detach]
)
def test_write_through_data_raises(write, is_leaf, size):
    x = fg.Variable(np.ones(size))
    x = x if is_leaf else x + 1
    loss = F.sum(F.sin(x))
    write(x)
    assert_backward_raises(loss)


@every_size
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-1], lambda x: x.reshape(2, -1).T])
@pytest.mark.parametrize("early", [False, True])
def test_write_to_an_intermediate_raises_whenever_its_data_was_taken(early, view, size):
    hidden = fg.Variable(np.ones(size)) + 1
    alias = hidden.data if early else None
    loss = F.sum(F.sin(view(hidden)))
    (alias if early else hidden.data)[size // 2] = 9
    assert_backward_raises(loss)


def test_error_names_the_op_and_the_variable():
    x = fg.Variable([1.0], "weights")
    y = F.sin(x)
    x.data[0] = 2
    assert_backward_raises(y, r"input 0 of Sin \('weights', float64, shape \(1,\)\)")
    y = F.exp(x)
    y.data[0] = 2
    assert_backward_raises(y, "output 0 of Exp")


def test_shape_change_raises_even_if_no_value_is_saved():
    x = fg.Variable(np.ones(3))
    y = x + 1
    x.data = np.ones(4)
    assert_backward_raises(y)


@every_size
def test_reads_and_writes_to_unsaved_arrays_are_allowed(size):
    x, offset = fg.Variable(np.zeros(size)), np.zeros(size)
    x.data += 1
    hidden = x + offset
    loss = F.sum(hidden * hidden)
    offset[:] = 9  # no derivative reads it
    assert hidden.data.sum() == x.data.sum() == loss.item() == size
    loss.backward()
    assert (x.grad.data == 2).all()


def test_nan_is_not_a_change():
    w = fg.Variable([1.0, 1.0])
    (w * np.array([np.nan, 2.0])).backward()
    assert_allclose(w.grad.data, [np.nan, 2])


def test_new_forward_pass_works_after_an_error():
    x = fg.Variable(2.0)
    stale = x * x
    x.data += 1
    assert_backward_raises(stale)
    (x * x).backward()
    assert x.grad.item() == 6


@pytest.mark.parametrize("changed", ["input", "output"])
def test_custom_function_saves_all_inputs_and_outputs(changed):
    class Exp(fg.Function):
        def forward(self, x):
            self.input, self.output = x, np.exp(x)
            return self.output

        def backward(self, gy):
            return gy * self.output

    exp = Exp()
    y = exp(fg.Variable([1.0]) * 2)
    getattr(exp, changed)[0] = 9
    assert_backward_raises(y, f"{changed} 0 of Exp")


def test_transforms_and_second_order_passes_check_saved_tensors():
    scale = np.array([2.0])

    def compute_and_modify(x):
        y = F.sum(x * scale)
        scale[0] += 1
        return y

    with pytest.raises(RuntimeError, match="modified"):
        fg.grad(compute_and_modify)(np.ones(1))
    x = fg.Variable([1.0])
    (F.sin(x) * scale).backward(create_graph=True)
    x.data[0] = 2
    assert_backward_raises(x.grad)


def compute_gradients_or_none(ys, xs):
    """Return the gradients after a pass from each output, or None if a modification is detected."""
    try:
        for y in ys:
            y.grad = np.cos(np.arange(y.size)).reshape(y.shape)
            y.backward()
    except RuntimeError as error:
        assert "modified in place after the forward pass" in str(error)
        return None
    return [x.grad.data for x in xs if x.grad is not None]


def test_modified_labels_give_the_original_gradient_or_an_error():
    x, labels = fg.Variable(np.zeros((1, 2))), np.array([0])
    loss = F.softmax_cross_entropy(x, labels)
    labels[0] = 1
    actual = compute_gradients_or_none([loss], [x])
    assert actual is None or actual[0].tolist() == [[-0.5, 0.5]]


@pytest.mark.parametrize("op", [op for op in OPS if op.differentiable], ids=str)
def test_backward_after_in_place_write_is_correct_or_raises(op):
    def forward():
        xs = [fg.Variable(x) for x in op.sample_inputs()]
        ys = op(*xs)
        return [y for y in (ys if isinstance(ys, (list, tuple)) else [ys]) if y.requires_grad], xs

    ys, xs = forward()
    expected = compute_gradients_or_none(ys, xs)
    assert expected
    for modified_index in range(len(ys) + len(xs)):
        ys, xs = forward()
        array = [*ys, *xs][modified_index].data
        if array.flags.writeable:
            array[...] = np.random.uniform(0.1, 0.9, array.shape)
        if (actual := compute_gradients_or_none(ys, xs)) is not None:
            for gradient, reference in zip(actual, expected, strict=True):
                assert_allclose(gradient, reference, rtol=1e-12, atol=1e-14)


def test_one_hot_batch_refilled_with_other_labels_raises():
    batch = np.eye(32, 5000, dtype=np.float32)
    loss = F.sum(batch @ fg.Variable(np.ones(5000, np.float32)))
    batch[:] = np.eye(32, 5000, 1)
    assert_backward_raises(loss)


@pytest.mark.parametrize("is_leaf", [True, False])
@pytest.mark.parametrize(
    "index", [np.s_[:2], np.s_[:, 1:4000], np.s_[::2, ::-3], np.s_[1], np.s_[:, 7]], ids=str
)
def test_write_raises_only_inside_the_saved_view(index, is_leaf):
    x = fg.Variable(np.ones((5, 5000)))
    x = x if is_leaf else x + 1
    is_saved = np.zeros(x.shape, bool)
    is_saved[index] = True
    loss = F.sum(F.sin(x[index]))
    x.data -= ~is_saved
    loss.backward()
    x.data.flat[np.flatnonzero(is_saved)[-1]] = 9
    assert_backward_raises(loss)


def test_backward_verifies_every_saved_view():
    hidden = fg.Variable(np.ones(100)) + 1
    outputs = [F.sin(hidden[i : i + 1]) for i in range(100)]
    hidden.data[40] = 9
    assert_backward_raises(outputs[40])
    for y in outputs[:40] + outputs[41:]:
        y.backward()


def test_optimizer_update_of_an_array_used_as_a_constant_raises():
    param, x = fg.Parameter(np.zeros(10_000)), fg.Variable(np.ones(10_000))
    loss = F.sum(x * param.data)
    param.grad = np.eye(1, 10_000, 4321)[0]
    fg.optimizers.SGD(1.0).setup(param).update()
    assert_backward_raises(loss)


def test_write_is_detected_after_earlier_aliases_were_dropped():
    x = fg.Variable(np.ones(10_000))
    first = F.sin(x)
    x.data[5] = 2
    second = F.sin(x)
    second.backward()
    assert_backward_raises(first)
    x.data[6] = 2
    assert_backward_raises(second)


@pytest.mark.parametrize("make_alias", [memoryview, np.from_dlpack, np.transpose, np.frombuffer])
def test_write_through_an_indirect_alias_raises(make_alias):
    x = fg.Variable(np.ones(10_000))
    alias = make_alias(x.data)
    y = F.sin(x)
    alias[777] = 2.0
    assert_backward_raises(y)


def test_write_to_a_dropped_output_of_a_custom_function_raises():
    class ExpPair(fg.Function):
        def forward(self, x):
            self.exponential = np.exp(x)
            return self.exponential * 2, self.exponential

        def backward(self, g_double, g_single):
            return (2 * g_double + g_single) * self.exponential

    double, single = ExpPair()(fg.Variable([0.0]))
    single.data[0] = 9
    del single
    assert_backward_raises(double, "output 1 of ExpPair")


def test_to_cpu_on_a_cpu_model_is_not_a_write():
    layer, x = fg.layers.Linear(2, in_size=3), fg.Variable(np.ones((1, 3), np.float32))
    loss = F.sum(layer(x))
    layer.to_cpu()
    loss.backward()
    assert_allclose(x.grad.data[0], layer.W.data.sum(1), rtol=1e-6)


def test_write_to_an_array_attribute_of_a_custom_function_raises_only_if_the_rule_reads_it():
    class Scale(fg.Function):
        def __init__(self, factor, call_count):
            self.factor, self.call_count = factor, call_count

        def forward(self, x):
            self.call_count += 1
            return x * self.factor

        def backward(self, gy):
            return gy * self.factor

    x, factor, call_count = fg.Variable([1.0, 1.0]), np.array([1.0, 2.0]), np.zeros(1)
    y = Scale(factor, call_count)(Scale(factor, call_count)(x))
    y.backward()
    assert x.grad.tolist() == [1, 4]
    factor[0] = 5
    assert_backward_raises(y, "an array attribute of Scale")
