import numpy as np
import pytest

import fastgrad as fg
from fastgrad.optimizers import SGD, ClipGrad, FreezeParam, MomentumSGD, WeightDecay
from tests.layouts import make_big_endian, make_fortran_order, make_strided, make_unaligned


def run_sgd_step(target, *hooks):
    optimizer = SGD(1).setup(target)
    for hook in hooks:
        optimizer.add_hook(hook)
    optimizer.update()


def make_params_with_gradients(gradients, dtype=np.float32):
    params = [fg.Parameter(np.zeros(np.shape(gradient), dtype)) for gradient in gradients]
    for param, gradient in zip(params, gradients, strict=True):
        param.grad = np.array(gradient, dtype)
    return params


def test_weight_decay_applies_once_to_each_operand_of_sum():
    a, b = fg.Parameter(np.float32(1)), fg.Parameter(np.float32(1))
    ((a + b) * 3).backward()
    run_sgd_step([a, b], WeightDecay(0.5))
    assert a.item() == b.item() == -2.5


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "layout", [np.copy, make_fortran_order, make_strided, make_big_endian, make_unaligned]
)
@pytest.mark.parametrize("later_hooks", [[], [len]])
def test_weight_decay_updates_gradient_and_state(dtype, layout, later_hooks):
    values, gradient = np.random.randint(-8, 8, (2, 301, 257)).astype(dtype)  # all steps are exact
    for stored in (layout(values), gradient.copy()), (values.copy(), layout(gradient)):
        param = fg.Parameter(stored[0])
        param.grad = stored[1]
        optimizer = MomentumSGD(0.25).setup(param)
        for hook in WeightDecay(0.5), *later_hooks:
            optimizer.add_hook(hook)
        optimizer.update()
        decayed = gradient + values / 2
        np.testing.assert_array_equal(param.grad.data, decayed)
        np.testing.assert_array_equal(optimizer.state[param][0], -decayed / 4)
        np.testing.assert_array_equal(param.data, values - decayed / 4)


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.float32, 1), (np.float32, 1e25), (np.float16, 100), (np.complex64, 1j)]
)
def test_clip_grad_scales_by_global_norm(dtype, size):
    params, hook = make_params_with_gradients([[3 * size, 0], 4 * size, []], dtype), ClipGrad(1)
    run_sgd_step(params, hook)
    assert hook.norm == pytest.approx(5 * abs(size))
    np.testing.assert_allclose(abs(np.hstack([p.data for p in params])), [0.6, 0, 0.8], rtol=1e-3)


@pytest.mark.parametrize("hooks", [[], [WeightDecay(0.5)]])
def test_update_calls_update_one_assigned_on_instance(hooks):
    params, updated = make_params_with_gradients([3]), []
    optimizer = SGD(1).setup(params)
    optimizer.hooks, optimizer.update_one = hooks, updated.append
    optimizer.update()
    assert (len(updated), params[0].item()) == (1, 0)


def test_clip_grad_keeps_gradients_below_max_norm():
    params = make_params_with_gradients([3, 4])
    run_sgd_step(params, ClipGrad(6))
    assert [param.item() for param in params] == [-3, -4]


def test_freeze_param_excludes_parameters_from_update_and_norm():
    params = make_params_with_gradients([300, 4])
    run_sgd_step(params, FreezeParam(params[0]), ClipGrad(2), WeightDecay(0.1))
    assert [param.item() for param in params] == [0, pytest.approx(-2)]


def test_freeze_param_accepts_uninitialized_layer():
    model = fg.models.MLP([3, 2])
    hook = FreezeParam(model.l0)
    model(np.ones((1, 2))).backward()
    run_sgd_step(model, hook)
    assert not model.l0.b.data.any()
    assert model.l1.b.data.all()


def test_hooks_reject_invalid_arguments():
    with pytest.raises(TypeError, match="no Parameter in this str"):
        FreezeParam("l0")
    with pytest.raises(ValueError, match="max_norm"):
        ClipGrad(0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
@pytest.mark.parametrize("stride", [1, 2])
def test_clip_grad_writes_in_place(dtype, stride):
    param, buffer = fg.Parameter(np.zeros(4, dtype)), np.full(4 * stride, 8, dtype)
    param.grad = buffer[::stride]
    fg.optimizers.ClipGrad(np.float64(4))([param])
    assert param.grad.dtype == dtype
    np.testing.assert_allclose(buffer[::stride], 2, 1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
def test_clip_grad_rejects_nonfinite_norm_and_changes_nothing(value, dtype):
    params = make_params_with_gradients([[30], [value, 1000]], dtype)
    optimizer = MomentumSGD(1).setup(params)
    optimizer.add_hook(ClipGrad(1))
    with pytest.raises(
        FloatingPointError, match=r"ClipGrad: the norm of gradient 1 \(shape \(2,\)"
    ):
        optimizer.update()
    assert (optimizer.t, optimizer.state, params[0].grad.item()) == (0, {}, 30)
    assert not any(param.data.any() for param in params)


def test_clip_grad_handles_float64_squares_that_overflow():
    params = make_params_with_gradients([[3e200], [4e200]], np.float64)
    run_sgd_step(params, ClipGrad(1))
    assert [param.item() for param in params] == pytest.approx([-0.6, -0.8])


def halve_gradients(params):
    for param in params:
        param.grad.data *= 0.5


SHARED_GRADIENTS = {
    "array": lambda x: (x[:2],) * 2,
    "variable": lambda x: (fg.Variable(x[:2]) * 1,) * 2,
    "overlap": lambda x: (x[:2], x[1:]),
    "reversed": lambda x: (x[:2], x[1::-1]),
    "read_only": lambda x: (np.broadcast_to(10.0, 2), x[:2]),
}


@pytest.mark.parametrize("sharing", SHARED_GRADIENTS)
@pytest.mark.parametrize(
    ("hooks", "expected"),
    [
        ([ClipGrad(1)], [1 - 0.5, 2 - 0.5]),
        ([WeightDecay(1.0)], [1 - 11, 2 - 12]),
        ([WeightDecay(1.0), len], [1 - 11, 2 - 12]),
        ([halve_gradients], [1 - 5, 2 - 5]),
    ],
)
def test_hooks_modify_shared_gradient_once(sharing, hooks, expected):
    params = [fg.Parameter(np.full(2, 1.0)), fg.Parameter(np.full(2, 2.0))]
    params[0].grad, params[1].grad = SHARED_GRADIENTS[sharing](np.full(3, 10.0))
    run_sgd_step(params, *hooks)
    np.testing.assert_allclose([p.data for p in params], np.transpose([expected] * 2), rtol=1e-6)


def test_clip_grad_does_not_scale_parameter_that_its_gradient_aliases():
    param = fg.Parameter([3.0, 4.0])
    param.grad = param.data
    ClipGrad(1)([param])
    np.testing.assert_allclose([param.data, param.grad.data], [[3, 4], [0.6, 0.8]], rtol=1e-6)
