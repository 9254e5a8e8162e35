"""Pure NumPy, with explicit derivatives: the MLPs, the elementwise chain and cross-entropy."""

import numpy as np

from benchmarks import models
from benchmarks.workloads import EPSILON, LEARNING_RATES


def cross_entropy(x, t):
    rows, shifted = np.arange(len(x)), x - x.max(1, keepdims=True)
    gx = np.exp(shifted)
    total = gx.sum(1, keepdims=True)
    loss = (np.log(total[:, 0]) - shifted[rows, t]).mean()
    gx /= total * len(x)
    gx[rows, t] -= 1 / len(x)
    return loss, [gx]


def squared_error(y, t):
    difference = y - t
    return (difference**2).sum() / len(y), [difference * (2 / len(y))]


def chain(x, b):
    t, s, e = np.tanh(x * x + b), 1 / (1 + np.exp(-x)), np.exp(-x)
    inner = s * (1 - t * t)
    return (t * s + e).sum(), [2 * x * inner + t * s * (1 - s) - e, inner.sum(0)]


def build_gradient_step(workload, arrays, data):
    forward_backward, grads = (
        {models.compute_chain_loss: chain, models.compute_cross_entropy_loss: cross_entropy}.get(
            workload.loss
        ),
        None,
    )

    def step():
        nonlocal grads
        loss, grads = forward_backward(*arrays, *data)
        return loss

    return forward_backward and (step, lambda: grads)


def compute_mlp_gradients(params, x, t, criterion):
    inputs = [x]
    for W, b in zip(params[:-2:2], params[1:-2:2], strict=True):
        inputs.append(np.maximum(inputs[-1] @ W + b, 0))
    loss, (gy,) = criterion(inputs[-1] @ params[-2] + params[-1], t)
    grads = []
    for layer in reversed(range(len(inputs))):
        grads[:0] = inputs[layer].T @ gy, gy.sum(0)
        if layer:
            gy = (gy @ params[2 * layer].T) * (inputs[layer] > 0)
    return loss, grads


def build_training_step(workload, params, data):
    criterion = {
        models.compute_classification_loss: cross_entropy,
        models.compute_regression_loss: squared_error,
    }.get(workload.loss)
    learning_rate, t = LEARNING_RATES[workload.optimizer], 0
    moments = [(np.zeros_like(p), np.zeros_like(p)) for p in params]

    def step():
        nonlocal t
        loss, grads = compute_mlp_gradients(params, *data, criterion)
        t += 1
        for p, g, (m, v) in zip(params, grads, moments, strict=True):
            if workload.optimizer == "Adam":
                m += 0.1 * (g - m)
                v += 0.001 * (g * g - v)
                p -= (
                    learning_rate
                    * (1 - 0.999**t) ** 0.5
                    / (1 - 0.9**t)
                    * m
                    / (np.sqrt(v) + EPSILON)
                )
            else:
                p -= learning_rate * g
        return loss

    return criterion and (step, lambda: params)


def build_op_steps(op, arrays, cotangent, call_mode):
    if op.numpy is None or call_mode == "second":
        return None
    forward, backward = op.numpy
    y = forward(*arrays)
    steps = {
        "forward": lambda: forward(*arrays),
        "backward": lambda: backward(cotangent, y, *arrays),
    }
    return steps, lambda: [y, *backward(cotangent, y, *arrays)]
