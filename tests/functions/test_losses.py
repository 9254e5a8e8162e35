import tracemalloc

import numpy as np
import pytest
from ml_dtypes import bfloat16

import fastgrad as fg
import fastgrad.functions as F

LOSSES = [F.mean_squared_error, F.sigmoid_cross_entropy, F.binary_cross_entropy]
for_each_loss = pytest.mark.parametrize("loss", LOSSES)


@pytest.fixture(params=["kernel", "reference", "recorded"])
def evaluate(request):
    """A function that returns the loss and its gradient for float32 predictions."""

    def run(loss, x, t):
        x = fg.Variable(x, dtype=np.float32)
        with fg.using_config("kernels", request.param != "reference"):
            y = loss(x, np.array(t, np.float32))
            y.backward(create_graph=request.param == "recorded")
        assert y.dtype == np.float32
        return y.item(), x.grad.item()

    return run


@pytest.mark.parametrize(
    ("logit", "target", "expected"),
    [(50, 0, (50, 1)), (-50, 1, (50, -1)), (np.inf, 1, (0, 0)), (-np.inf, 0, (0, 0))],
)
def test_sigmoid_cross_entropy_is_exact_for_extreme_logits(evaluate, logit, target, expected):
    assert evaluate(F.sigmoid_cross_entropy, [logit], [target]) == expected


def test_binary_losses_are_accurate_near_zero(evaluate):
    small = pytest.approx(np.exp(-20), rel=1e-6, abs=0)
    assert evaluate(F.sigmoid_cross_entropy, [-20], [0]) == (small, small)
    assert evaluate(F.binary_cross_entropy, [np.exp(-20)], [0])[0] == small


@pytest.mark.parametrize("p", [0, 1])
@pytest.mark.parametrize("target", [0, 1])
def test_binary_cross_entropy_is_finite_at_zero_and_one(evaluate, p, target):
    loss, gradient = evaluate(F.binary_cross_entropy, [p], [target])
    assert loss == 100 * (p != target)
    assert np.isfinite(gradient)
    assert np.sign(gradient) == p - target


@pytest.mark.parametrize("p", [-0.5, 1.5])
def test_binary_cross_entropy_rejects_invalid_probabilities(evaluate, p):
    with pytest.raises(ValueError, match=f"contains {p}.*sigmoid_cross_entropy"):
        evaluate(F.binary_cross_entropy, [p], [1])


@for_each_loss
def test_losses_propagate_nan(evaluate, loss):
    assert np.isnan(evaluate(loss, [np.nan], [1])).all()


def test_mean_squared_error_rejects_outer_broadcast():
    for shapes in [((3, 1), (3,)), ((3,), (3, 1)), ((3, 2), (2, 3))]:
        with pytest.raises(ValueError, match=r"mean_squared_error.*do not match"):
            F.mean_squared_error(*map(np.ones, shapes))
    assert F.mean_squared_error([[3.0]], [1.0]).item() == 4


def test_mean_squared_error_accepts_scalars_integers_and_empty_batches():
    loss = F.mean_squared_error(np.full((2, 3), 3, np.float32), 1.0)
    assert (loss.item(), loss.dtype) == (12, np.float32)
    assert F.mean_squared_error(1.0, np.ones(2, np.float32)).dtype == np.float32
    assert F.mean_squared_error(3.0, 1).item() == 4
    assert F.mean_squared_error(np.uint8([1]), np.uint8([21])).item() == 400
    assert F.mean_squared_error(np.ones((0, 2)), np.ones((0, 2))).item() == 0


def test_integer_targets_do_not_promote_loss_dtype():
    assert F.sigmoid_cross_entropy(np.zeros((2, 1), np.float32), [0, 1]).dtype == np.float32


def test_mean_squared_error_aligns_targets_by_axis_name():
    x = fg.Variable([[1.0, 2.0], [3.0, 4.0]], names=("n", "k"))
    assert F.mean_squared_error(x, x.transpose("k", "n")).item() == 0
    with pytest.raises(ValueError, match="meets"):
        F.mean_squared_error(x, fg.Variable(x.data, names=("n", "other")))


@for_each_loss
@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_losses_accumulate_half_precision_in_float32(loss, dtype):
    x, t = np.random.uniform(0.1, 0.9, (2, 3000, 2)).astype(dtype)
    half_x, double_x = fg.Variable(x), fg.Variable(x, dtype=np.float64)
    losses = loss(half_x, t), loss(double_x, t.astype(np.float64))
    for y in losses:
        y.backward()
    assert losses[0].dtype == half_x.grad.dtype == dtype
    assert losses[0].item() == pytest.approx(losses[1].item(), rel=0.01)
    np.testing.assert_allclose(half_x.grad.data.astype(float), double_x.grad.data, 0.01, 1e-7)


@pytest.mark.parametrize("x_requires_grad", [False, True])
@pytest.mark.parametrize(
    ("loss", "derivative"),
    [
        (F.mean_squared_error, lambda x, t: 2 * (t - x)),
        (F.sigmoid_cross_entropy, lambda x, t: -x),
        (F.binary_cross_entropy, lambda x, t: np.log((1 - x) / x)),
    ],
)
def test_losses_differentiate_targets(loss, derivative, x_requires_grad):
    x, t = np.random.uniform(0.01, 0.99, (2, 50, 70))
    targets = fg.Variable(t)
    (3 * loss(fg.Variable(x, requires_grad=x_requires_grad), targets)).backward()
    np.testing.assert_allclose(targets.grad.data, 3 / 50 * derivative(x, t), rtol=1e-12, atol=1e-15)


@for_each_loss
def test_losses_support_scaling_and_repeated_backward(loss):
    x, t = fg.Variable(np.random.rand(4, 3)), np.random.rand(4, 3)
    y = loss(x, t)
    (3 * y).backward()
    first = x.grad.data
    x.cleargrad()
    y.backward()
    np.testing.assert_allclose(first, 3 * x.grad.data)


@for_each_loss
def test_losses_are_bitwise_equal_across_thread_counts(loss, set_num_threads):
    x, t = np.random.rand(2, 300, 700).astype(np.float32)
    values = set()
    for count in (1, 3):
        set_num_threads(count)
        values.add(loss(x, t).item())
    assert len(values) == 1


@pytest.mark.parametrize("loss", [F.sigmoid_cross_entropy, F.binary_cross_entropy])
@pytest.mark.parametrize("target", [255, -1, 1.5, np.inf])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_binary_losses_reject_targets_outside_unit_interval(loss, target, dtype):
    x, t = np.full((2, 3000), 0.5, dtype)
    t[2500] = target
    with pytest.raises(ValueError, match=rf"{loss.__name__}: t must be in \[0, 1\].* {target}"):
        loss(x, t)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_binary_losses_accept_targets_with_rounding_errors(dtype):
    t = np.array([-1, 1], dtype) * np.finfo(dtype).eps + np.array([0, 1], dtype)
    for loss in F.sigmoid_cross_entropy(t * 0, t), F.binary_cross_entropy(t * 0 + 0.5, t):
        assert loss.item() == pytest.approx(np.log(2), 1e-3)


def test_binary_cross_entropy_rejects_integer_target_of_255():
    with pytest.raises(ValueError, match="contains 255"):
        F.binary_cross_entropy(np.array([[0.9]]), np.array([255]))


@pytest.mark.parametrize("loss", [*LOSSES, F.softmax_cross_entropy])
@pytest.mark.parametrize("shape", [(4, 3), (200, 300)])
class TestPrecomputedGradient:
    """The forward pass computes the gradient, and so saves neither x nor t."""

    @pytest.fixture(autouse=True)
    def run_forward(self, loss, shape):
        self.x_data, self.t = np.random.uniform(0.1, 0.9, (2, *shape))
        self.expected = fg.grad(lambda x: 2 * loss(x, self.t))(self.x_data) / 2
        self.x = fg.Variable(self.x_data)
        self.y = loss(self.x, self.t)

    def test_backward_uses_values_of_forward_pass(self):
        self.x_data[1, 1] = self.t[0, 0] = 0.95
        self.y.backward()
        np.testing.assert_array_equal(self.x.grad.data, self.expected)

    @pytest.mark.parametrize("name", ["x_data", "t"])
    def test_create_graph_rejects_modified_input(self, name):
        getattr(self, name)[1, 1] = 0.95
        with pytest.raises(RuntimeError, match="modified in place"):
            self.y.backward(create_graph=True)

    @pytest.mark.parametrize(
        "modify",
        [
            lambda x: x.grad.data.fill(7),
            lambda x: F.transpose(x.grad).data.fill(7),
            lambda x: x.grad.detach().data.fill(7),
            lambda x: fg.optimizers.ClipGrad(1e-6)([x]),
            lambda x: F.sum(x).backward(),
        ],
        ids=["data", "view", "detach", "clip", "accumulate"],
    )
    def test_backward_repeats_after_gradient_was_modified(self, modify):
        self.y.backward()
        first = self.x.grad
        modify(self.x)
        self.x.cleargrad()
        self.y.backward()
        np.testing.assert_array_equal(self.x.grad.data, self.expected)
        assert not np.shares_memory(first.data, self.x.grad.data)


def test_cross_entropy_backward_does_not_copy_its_gradient():
    x, labels = fg.Variable(np.zeros((100, 3000))), np.zeros(100, int)
    fg.release_memory()
    tracemalloc.start()
    try:
        F.softmax_cross_entropy(x, labels).backward()
        assert x.grad.data[0, 1] == pytest.approx(1 / x.size)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * 8 * x.size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("loss", [F.mean_squared_error, F.softmax_cross_entropy])
@pytest.mark.parametrize("create_graph", [False, True])
def test_loss_that_where_does_not_select_has_zero_gradient(loss, create_graph):
    x = fg.Variable([[-1.0, 0.0]])
    F.where(False, loss(F.sqrt(x), np.array([[1.0, 0.0]])), 0).backward(create_graph=create_graph)
    assert x.grad.data.tolist() == [[0, 0]]
