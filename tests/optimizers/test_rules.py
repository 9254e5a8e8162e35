import copy
import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16

import fastgrad as fg
import fastgrad.functions as F
from fastgrad import optimizers
from fastgrad.core.config import INTERCEPTOR, Mode
from fastgrad.core.function import Interceptor
from tests.layouts import LAYOUTS, make_read_only


def sum_discounted(values, decay):
    """Return the sum of `values`, each multiplied by `decay` once per later element."""
    return sum(value * decay**age for age, value in enumerate(reversed(values)))


def square_all(values):
    return [value**2 for value in values]


def compute_adam_step(p, gs, steps):
    mean = 0.2 * sum_discounted(gs, 0.8) / (1 - 0.8 ** len(gs))
    root = np.sqrt(0.05 * sum_discounted(square_all(gs), 0.95)) + 1e-3
    return 0.1 * mean * np.sqrt(1 - 0.95 ** len(gs)) / root


def compute_adadelta_step(p, gs, steps):
    past, present = (0.1 * sum_discounted(square_all(values), 0.9) + 1e-3 for values in (steps, gs))
    return np.sqrt(past / present) * gs[-1]


# Each step in closed form, from the parameter, all gradients so far, and all earlier steps.
RULES = {
    optimizers.SGD: ((0.1,), lambda p, gs, _: 0.1 * gs[-1]),
    optimizers.MomentumSGD: ((0.1, 0.8), lambda p, gs, _: 0.1 * sum_discounted(gs, 0.8)),
    optimizers.AdaGrad: (
        (0.1, 1e-3),
        lambda p, gs, _: 0.1 * gs[-1] / (np.sqrt(sum(square_all(gs))) + 1e-3),
    ),
    optimizers.RMSprop: (
        (0.1, 0.8, 1e-3),
        lambda p, gs, _: 0.1 * gs[-1] / (np.sqrt(0.2 * sum_discounted(square_all(gs), 0.8)) + 1e-3),
    ),
    optimizers.AdaDelta: ((0.9, 1e-3), compute_adadelta_step),
    optimizers.Adam: ((0.1, 0.8, 0.95, 1e-3), compute_adam_step),
    optimizers.AdamW: (
        (0.1, 0.8, 0.95, 1e-3, 0.5),
        lambda p, *rest: 0.05 * p + compute_adam_step(p, *rest),
    ),
}
every_rule = pytest.mark.parametrize("optimizer_class", RULES)


def run_updates(optimizer_class, start, gradients):
    param = fg.Parameter(start)
    optimizer = optimizer_class(*RULES[optimizer_class][0]).setup(param)
    for gradient in gradients:
        param.grad = gradient
        optimizer.update()
    return param.data, optimizer


@every_rule
@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-5), (bfloat16, 0.1)]
)
def test_update_matches_closed_form(optimizer_class, kernels, dtype, tolerance):
    start, *gradients = np.random.randn(7, 3, 401).astype(dtype)
    expected, steps, float64_gradients = (
        start.astype(float),
        [],
        [g.astype(float) for g in gradients],
    )
    for count in range(1, 7):
        steps.append(RULES[optimizer_class][1](expected, float64_gradients[:count], steps))
        expected = expected - steps[-1]
    with fg.using_config("kernels", kernels):
        actual, _ = run_updates(optimizer_class, start, gradients)
    assert actual is start
    np.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=tolerance)


@every_rule
def test_update_is_bitwise_equal_across_layouts_and_threads(optimizer_class, set_num_threads):
    start, *gradients = np.random.randn(3, 150, 301).astype(np.float32)
    expected, _ = run_updates(optimizer_class, start.copy(), gradients)
    set_num_threads(3)
    for layout in LAYOUTS:
        initial = start.copy() if layout is make_read_only else layout(start)
        np.testing.assert_array_equal(
            run_updates(optimizer_class, initial, map(layout, gradients))[0], expected
        )


@pytest.mark.parametrize("shape", [(9,), (9, 2), (2, 9), (2, 1, 2)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_apply_accepts_gradient_with_another_layout(shape, layout):
    start, gradient = np.random.randn(2, *shape)
    (actual,) = optimizers.SGD(0.5).apply([start], [layout(gradient)])
    np.testing.assert_array_equal(actual, start - 0.5 * gradient)


@every_rule
def test_update_flushes_subnormal_state(optimizer_class):
    _, optimizer = run_updates(optimizer_class, np.ones(40, np.float32), [np.ones(40, np.float32)])
    optimizer.target.grad = np.zeros(40, np.float32)
    for _ in range(2000):
        optimizer.update()
        for state in optimizer.state[optimizer.target][: optimizer.rule.buffer_count]:
            assert not 0 < abs(state[0]) < np.finfo(np.float32).tiny
    assert np.float32(1e-38) / np.float32(4) > 0  # the process still has its subnormals


@every_rule
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_optimizer_copy_is_independent_and_equal(optimizer_class, clone):
    def run_step(model, optimizer):
        model.cleargrads()
        F.mean_squared_error(model(np.eye(3, dtype=np.float32)), 1).backward()
        optimizer.update()
        return model.l0.W.data.copy()

    model = fg.models.MLP([4, 2])
    optimizer = optimizer_class().setup(model)
    optimizer.lr = optimizers.cosine(0.1, 10)
    optimizer.add_hook(optimizers.FreezeParam(model.l1))
    run_step(model, optimizer)
    clones = clone((model, optimizer))
    for expected in [run_step(model, optimizer) for _ in range(2)]:
        np.testing.assert_array_equal(run_step(*clones), expected)


def test_adamw_decay_if_selects_parameters():
    layer = fg.layers.Linear(2, in_size=2)
    for param in layer.params():
        param.data[...], param.grad = 1, np.zeros_like(param.data)
    optimizers.AdamW(lr=0.5, weight_decay=1, decay_if=lambda p: p.name == "W").setup(layer).update()
    assert (layer.W.data == 0.5).all()
    assert (layer.b.data == 1).all()


def test_update_applies_once_to_shared_parameter():
    param = fg.Parameter(1.0)
    param.grad = 1.0
    optimizers.SGD(0.25).setup({"a": param, "b": [param]}).update()
    assert param.item() == 0.75


def test_update_between_forward_and_backward_is_detected():
    param = fg.Parameter(3.0)
    param.grad, loss = 1.0, param * param
    optimizers.SGD().setup(param).update()
    with pytest.raises(RuntimeError, match="modified in place"):
        loss.backward()


def test_adam_alpha_aliases_lr():
    optimizer = optimizers.Adam(lr=0.5)
    optimizer.alpha /= 2
    assert optimizer.lr == 0.25


def test_optimizers_reject_invalid_hyperparameters():
    with pytest.raises(ValueError, match=r"RMSprop: alpha must be in \[0, 1\)"):
        optimizers.RMSprop(alpha=1)
    with pytest.raises(ValueError, match="weight_decay"):
        optimizers.AdamW(weight_decay=-1)


@pytest.mark.parametrize("optimizer_class", [optimizers.Adam, optimizers.AdamW])
@pytest.mark.parametrize("exclusion", ["frozen", "unused", "hook"])
def test_adam_counts_steps_per_parameter(optimizer_class, exclusion):
    trained, late = fg.Parameter([0.0]), fg.Parameter([0.0], requires_grad=exclusion != "frozen")
    optimizer = optimizer_class(0.01, eps=0).setup([trained, late])
    if exclusion == "hook":
        optimizer.add_hook(optimizers.FreezeParam(late))
    for _ in range(100):
        optimizer.cleargrads()
        (trained * 1 if exclusion == "unused" else trained + late).backward()
        optimizer.update()
    late.requires_grad, optimizer.hooks = True, []
    late.grad = np.array([7.0])
    optimizer.update()
    assert late.item() == pytest.approx(-0.01)  # Adam's first step is lr * sign(g)


def test_update_with_one_invalid_gradient_modifies_no_parameter():
    valid, invalid = fg.Parameter(np.zeros(2)), fg.Parameter(np.zeros(2))
    valid.grad, invalid.grad = np.ones(2), np.ones(3)
    optimizer = optimizers.Adam(0.5, eps=0).setup([valid, invalid])
    with pytest.raises(ValueError, match=r"shape \(2,\) has a gradient of shape \(3,\)"):
        optimizer.update()
    invalid.cleargrad()
    optimizer.update()
    np.testing.assert_allclose(valid.data, -0.5)


def test_update_and_hooks_replay_from_intercepted_ops():
    class Recorder(Interceptor):
        def intercept(self, op, inputs):
            calls.append((op, inputs))
            return super().intercept(op, inputs)

    def run_first_step():
        params = [fg.Parameter([1.0, -2.0]), fg.Parameter(3.0)]
        params[0].grad, params[1].grad = np.array([3.0, 0.0]), np.array(4.0)
        optimizer = optimizers.Adam(0.1).setup(params)
        optimizer.hooks = [optimizers.WeightDecay(0.1), optimizers.ClipGrad(1.0)]
        optimizer.update()
        return params, optimizer

    calls = []
    with Mode(INTERCEPTOR, Recorder()):
        actual, _ = run_first_step()
    expected, optimizer = run_first_step()
    for _ in range(3):
        optimizer.update()
        for op, inputs in calls:
            op(*inputs)
    np.testing.assert_equal([p.data for p in actual], [p.data for p in expected])
