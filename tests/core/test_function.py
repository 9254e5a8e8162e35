"""Custom Functions, and the parameters of built-in ops."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastgrad as fg
import fastgrad.functions as F
from fastgrad.core.function import Op


def make_function(forward, backward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (fg.Function,), members)()


class Power(fg.Function):
    def __init__(self, n):  # as in DeZero, without a call to super
        self.n = n

    def forward(self, x):
        self.base = x
        return x**self.n

    def backward(self, gy):
        assert self.base is self.inputs[0].data
        return self.n * self.inputs[0] ** (self.n - 1) * gy


class SinCos(fg.Function):
    def forward(self, x):
        return np.sin(x), np.cos(x)

    def backward(self, gsin, gcos):
        (x,) = self.inputs
        return gsin * F.cos(x) - gcos * F.sin(x)


def test_forward_gets_arrays_and_backward_gets_variables():
    seen = []

    def forward(*arrays):
        seen.extend(map(type, arrays))
        return sum(arrays)

    def backward(gy):
        seen.append(type(gy))
        return gy, gy, gy

    x = fg.Variable(1.0)
    y = make_function(forward, backward)(x, 2, [3.0])
    y.backward()
    assert seen == [np.ndarray] * 3 + [fg.Variable]
    assert (y.tolist(), x.grad.tolist()) == ([6], 1)


def test_function_instance_is_the_graph_node():
    x, cube = fg.Variable(2.0), Power(3)
    y = cube(x)
    assert y.creator is cube and cube.inputs[0] is x and cube.outputs[0]() is y
    assert y.generation == x.generation + 1


def test_reused_instance_keeps_state_per_call():
    a, b, cube = fg.Variable(2.0), fg.Variable(5.0), Power(3)
    (cube(cube(a)) + cube(b)).backward()
    assert (a.grad.item(), b.grad.item()) == (9 * 2**8, 3 * 5**2)


def test_rule_made_of_ops_has_derivatives_of_every_order():
    f, derivatives = Power(4), []
    for _ in range(4):
        f = fg.grad(f)
        derivatives.append(f(2.0))
    assert derivatives == [32, 48, 48, 24]


@pytest.mark.parametrize(("kept", "expected"), [(0, np.cos(0.5)), (1, -np.sin(0.5))])
def test_dropped_output_has_zero_gradient(kept, expected):
    x = fg.Variable(0.5)
    SinCos()(x)[kept].backward()
    assert x.grad.item() == pytest.approx(expected, rel=1e-14)


def test_tuple_of_one_output_is_unpacked():
    assert make_function(lambda x: (x * 2,), None)(3.0).item() == 6


@pytest.mark.parametrize("count", [2, 4, 5, 9])
def test_needs_lists_tracked_inputs(count):
    class SumAll(fg.Function):
        def forward(self, *xs):
            return sum(xs)

        def backward(self, gy):
            seen.append(self.needs)
            return [gy if need else None for need in self.needs]

    seen, needs = [], tuple(i % 3 == 1 for i in range(count))
    xs = [fg.Variable(1.0, requires_grad=need) for need in needs]
    SumAll()(*xs).backward()
    assert seen == [needs]
    assert tuple(x.grad is not None for x in xs) == needs


def test_none_stops_a_gradient():
    a, b = fg.Variable(1.0), fg.Variable(1.0)
    make_function(np.add, lambda gy: (None, gy))(a * 2, b * 3).backward()
    assert (a.grad, b.grad.item()) == (None, 3)


def test_gradient_is_unbroadcast_and_cast():
    x = fg.Variable(np.zeros((3, 1), np.float32))
    make_function(np.add, lambda gy: (gy.data, None))(x, np.zeros((2, 3, 4))).backward()
    assert_array_equal(x.grad.data, np.full((3, 1), 8, np.float32), strict=True)


@pytest.mark.parametrize("wrap", [np.asarray, fg.Variable])
def test_leaf_gradient_does_not_alias_an_array_that_the_rule_keeps(wrap):
    kept, x = np.ones(3), fg.Variable(np.zeros(3))
    make_function(np.copy, lambda gy: wrap(kept))(x).backward()
    x.grad.data[...] = 5
    assert kept.tolist() == [1, 1, 1]


@pytest.mark.parametrize("size", [3, 100_000])
def test_upstream_gradient_that_the_rule_keeps_is_not_modified(size):
    kept, x = [], fg.Variable(np.zeros(size))
    (make_function(np.copy, lambda gy: kept.append(gy) or gy)(x * 5 + x) * 2).backward()
    assert (kept[0].data == 2).all() and (x.grad.data == 12).all()


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda gy: (gy, gy), ValueError, "Custom.backward returned 2 gradients for 1"),
        (lambda gy: np.ones(4), ValueError, r"Custom.backward .*\(4,\).*\(3,\)"),
        (lambda gy: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_failing_rule_changes_no_gradient_or_mode(rule, error, message):
    a, b = fg.Variable(np.ones(3)), fg.Variable(np.ones(3))
    b.grad = np.full(3, 7.0)
    with pytest.raises(error, match=message):
        F.sum(make_function(np.copy, rule)(a) * b).backward()
    assert (a.grad, b.grad.tolist()) == (None, [7, 7, 7])
    assert (a * b).creator is not None


def test_missing_forward_or_backward_raises():
    class Nothing(fg.Function):
        pass

    class Forward(fg.Function):
        def forward(self, x):
            return x + 1

    with pytest.raises(NotImplementedError, match="Nothing defines no forward"):
        Nothing()(1.0)
    y = Forward()(fg.Variable(1.0))
    with pytest.raises(NotImplementedError, match="Forward defines no backward"):
        y.backward()


def test_untracked_call_is_not_recorded():
    class Fixed(Power):
        differentiable = False

    x = fg.Variable(2.0)
    with fg.no_grad():
        untracked = Power(3)(x)
    for y in (untracked, Power(3)(2.0), Fixed(3)(x)):
        assert (y.item(), y.creator, y.requires_grad) == (8, None, False)


def test_rule_may_run_a_nested_backward_pass():
    def rule(gy):
        with fg.using_config("enable_backprop", True):
            inner = fg.Variable(3.0)
            (inner * inner).backward()
        return gy * inner.grad

    x = fg.Variable(1.5)
    make_function(np.square, rule)(x * 2).backward()
    assert x.grad.item() == 12


def test_names_follow_the_first_operand_unless_the_function_says_otherwise():
    class Flip(fg.Function):
        def forward(self, x):
            return x.T

        def output_names(self, x):
            return x.names[::-1]

    x = fg.Variable(np.ones((2, 3)), names=("a", "b"))
    assert Power(2)(x).names == ("a", "b")
    assert make_function(np.ravel, None)(x).names is None
    assert Flip()(x).names == ("b", "a")


class Scale(Op):
    factor: float
    saved_for_backward = ()

    def forward(self, x):
        return x * self.factor

    def backward(self, gy):
        return Scale(self.factor)(gy)


def test_op_is_cloned_as_a_graph_node_and_keeps_its_params():
    x, triple = fg.Variable(2.0), Scale(3.0)
    y = triple(triple(x))
    y.backward()
    assert (triple.inputs, y.creator.params, x.grad.item()) == (None, (3.0,), 9)


def test_op_is_immutable():
    for name in "factor", "statistics":
        with pytest.raises(AttributeError, match="immutable"):
            setattr(Scale(3.0), name, 1.0)
    with pytest.raises(TypeError, match="factor"):
        Scale()


def test_generation_is_the_longest_path_from_a_leaf():
    x = fg.Variable(1.0)
    y = F.sin(F.sin(x)) + x
    assert (x.generation, y.generation) == (0, 3)


def test_custom_function_may_use_any_attribute_names_and_slots():
    class Affine(fg.Function):
        __slots__ = ("__dict__", "offset")

        def __init__(self):
            self.params, self.residuals, self.offset = [2.0], None, 1.0

        def forward(self, x):
            return x * self.params[0] + self.offset

        def backward(self, gy):
            return gy * self.params[0]

    affine = Affine()
    assert fg.value_and_grad(lambda x: affine(affine(x)))(1.0) == (7, 4)


def test_custom_rule_reads_an_output_that_the_caller_dropped():
    class SinCosFromOutputs(SinCos):
        def backward(self, gsin, gcos):
            sin, cos = (reference() for reference in self.outputs)
            return gsin * cos - gcos * sin

    compute_derivative = fg.grad(lambda x: SinCosFromOutputs()(x)[0])
    assert compute_derivative(1.0) == pytest.approx(np.cos(1))
    assert fg.grad(compute_derivative)(1.0) == pytest.approx(-np.sin(1))


def test_rule_may_return_a_buffer_that_it_reuses():
    def backward(gy):
        return np.multiply(gy.data, 2, out=buffer)

    buffer, x = np.zeros(1), fg.Variable([1.0])
    first, second = (make_function(lambda x: 2 * x, backward)(x) for _ in range(2))
    (first + 20 * second).backward()
    assert x.grad.item() == 42


def test_second_derivative_through_an_array_in_a_closure_raises():
    saved = {}

    class Exp(fg.Function):
        def forward(self, x):
            saved["output"] = np.exp(x)
            return saved["output"]

        def backward(self, gy):
            return gy * saved["output"]

    assert fg.grad(Exp())(0.0) == 1
    with pytest.raises(TypeError, match="cannot be differentiated"):
        fg.grad(fg.grad(Exp()))(0.0)


def test_modifying_the_outputs_list_does_not_change_the_graph():
    x = fg.Variable(0.0)
    sin, cos = SinCos()(x)
    sin.creator.outputs.clear()
    (sin + cos).backward()
    assert x.grad.item() == 1
