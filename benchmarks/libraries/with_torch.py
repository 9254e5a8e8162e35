"""PyTorch, tuned: functional calls, fused optimizers, channels-last images."""

import sys

import torch
import torch.nn.functional as nn_functional

from benchmarks import models
from benchmarks.workloads import EPSILON, LEARNING_RATES

ops = sys.modules[__name__]
relu, tanh, sigmoid, exp = torch.relu, torch.tanh, torch.sigmoid, torch.exp
sum, mean, swap, embed, gelu = (
    torch.sum,
    torch.mean,
    torch.transpose,
    nn_functional.embedding,
    nn_functional.gelu,
)
conv, max_pool, cross_entropy = (
    nn_functional.conv2d,
    nn_functional.max_pool2d,
    nn_functional.cross_entropy,
)


def linear(x, W, b):
    return torch.addmm(b, x, W) if x.ndim == 2 else nn_functional.linear(x, W.T, b)


def squared_error(y, t):
    return nn_functional.mse_loss(y, t, reduction="sum") / len(y)


def flatten(x):
    return x.flatten(1)


def layer_norm(x, gamma, beta):
    return nn_functional.layer_norm(x, gamma.shape, gamma, beta)


def batch_norm(x, gamma, beta):
    return nn_functional.batch_norm(
        x, torch.zeros_like(beta), torch.ones_like(beta), gamma, beta, True
    )


def global_average_pool(x):
    return x.mean((2, 3))


def attention(q, k, v):
    return nn_functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def derivative(u):
    def compute_gradient(x):
        x = x if x.requires_grad else x.detach().requires_grad_()
        return torch.autograd.grad(u(x).sum(), x, create_graph=True)[0]

    return compute_gradient


def lstm(module, xs, stepwise=False):
    return module(xs)[0]  # the fastest form, so `stepwise` is ignored


def to_tensor(array, is_image=False):
    x = torch.from_numpy(array)
    return x.contiguous(memory_format=torch.channels_last) if is_image and x.ndim == 4 else x


def build_objective(workload, arrays, data, compiled):
    images = workload.loss in (models.compute_cnn_loss, models.compute_resnet18_loss)
    params = model = [to_tensor(x, images).requires_grad_() for x in arrays]
    data = [to_tensor(x, images) for x in data]
    if workload.loss in (models.compute_lstm_loss, models.compute_lstm_steps_loss):
        W, b, U = (x.detach() for x in params)
        model = torch.nn.LSTM(len(W), len(U))
        weights = {"weight_ih_l0": W.T, "weight_hh_l0": U.T, "bias_ih_l0": b, "bias_hh_l0": 0 * b}
        model.load_state_dict(weights)
        params = [model.weight_ih_l0, model.bias_ih_l0, model.weight_hh_l0]
        model.bias_hh_l0.requires_grad_(False)

    def compute_loss():
        return workload.loss(ops, model, *data)

    if compiled:
        torch.compiler.reset()  # otherwise it treats this workload as a new shape of the previous
    return params, torch.compile(compute_loss, dynamic=False) if compiled else compute_loss


def can_compile(workload):
    """torch.compile supports neither nn.LSTM nor a second derivative."""
    return workload.loss not in (
        models.compute_lstm_loss,
        models.compute_lstm_steps_loss,
        models.compute_physics_loss,
    )


def build_gradient_step(workload, arrays, data, compiled=False):
    if compiled and not can_compile(workload):
        return None
    params, compute_loss = build_objective(workload, arrays, data, compiled)

    def step():
        for param in params:
            param.grad = None
        loss = compute_loss()
        loss.backward()
        return loss

    return step, lambda: [param.grad.numpy() for param in params]


def build_training_step(workload, arrays, data, compiled=False):
    if compiled and not can_compile(workload):
        return None
    params, compute_loss = build_objective(workload, arrays, data, compiled)
    options = {"eps": EPSILON} if workload.optimizer == "Adam" else {}
    optimizer_class = getattr(torch.optim, workload.optimizer)
    optimizer = optimizer_class(params, LEARNING_RATES[workload.optimizer], fused=True, **options)

    def step():
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        return loss

    return step, lambda: [param.detach().numpy() for param in params]


def build_op_steps(op, arrays, cotangent, call_mode):
    torch.backends.cuda.enable_flash_sdp(call_mode != "second")  # which has no second derivative
    xs = [torch.from_numpy(x).requires_grad_(x.dtype.kind in "fc") for x in arrays]
    tracked, function = [x for x in xs if x.requires_grad], op.torch or op.fastgrad
    saved_output, compared_inputs = (
        function(torch, *xs),
        tracked[: 1 if call_mode == "second" else None],
    )
    if not saved_output.requires_grad:
        return {"both": lambda: function(torch, *xs)}, lambda: [saved_output.numpy()]
    seed = torch.from_numpy(cotangent).to(saved_output.dtype)

    def forward_backward():
        for x in tracked:
            x.grad = None
        y = function(torch, *xs)
        if call_mode == "second":
            gradients = torch.autograd.grad(
                models.compute_squared_norm(y), tracked, create_graph=True
            )
            models.compute_squared_norm(gradients[0]).backward()
        else:
            y.backward(seed)
        return y

    return {"both": forward_backward}, lambda: [
        x.numpy(force=True) for x in [forward_backward(), *[x.grad for x in compared_inputs]]
    ]
