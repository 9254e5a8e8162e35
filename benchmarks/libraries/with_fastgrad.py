"""fastgrad, as a user would write it: with Layers where there are Layers, and `fuse` on chains."""

import sys

import numpy as np

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from benchmarks import models
from benchmarks.workloads import EPSILON, LEARNING_RATES

ops = sys.modules[__name__]
linear, relu, tanh, sigmoid, exp, sum, mean = (
    F.linear,
    F.relu,
    F.tanh,
    F.sigmoid,
    F.exp,
    F.sum,
    F.mean,
)
conv, max_pool, flatten, swap = F.conv2d, F.pooling, F.flatten, F.swapaxes
embed, layer_norm, gelu = F.embed_id, F.layer_norm, F.gelu
cross_entropy, squared_error = F.softmax_cross_entropy, F.mean_squared_error


def attention(q, k, v):
    return F.attention(q, k, v, causal=True)


def batch_norm(x, gamma, beta):
    return F.batch_norm(x, gamma, beta, np.zeros_like(beta.data), np.ones_like(beta.data), eps=1e-5)


def global_average_pool(x):
    return F.mean(x, (2, 3))


def derivative(u):
    return fg.grad(lambda x: F.sum(u(x)))


def lstm(layer, xs, stepwise=False):
    layer.reset_state()
    return F.stack([layer(x) for x in xs]) if stepwise else layer.unroll(xs)


def build_lstm(W, b, U):
    layer, weights = L.LSTM(len(U)), {}
    for gate, *parts in zip("ifuo", *(np.split(x, 4, -1) for x in (W, b, U)), strict=True):
        weights |= zip([f"x2{gate}/W", f"x2{gate}/b", f"h2{gate}/W"], parts, strict=True)
    layer.load_state_dict(weights)
    return layer


def build_mlp(arrays):
    model = fg.models.MLP([len(b) for b in arrays[1::2]], activation=F.relu)
    for layer, W, b in zip(model.layers, arrays[::2], arrays[1::2], strict=True):
        layer.load_state_dict({"W": W, "b": b})
    return model


def build_objective(workload, arrays, data):
    """Return the Parameters, and a function that computes the loss."""
    loss = workload.loss
    if loss in (models.compute_classification_loss, models.compute_regression_loss):
        model, (x, t) = build_mlp(arrays), data
        criterion = cross_entropy if loss is models.compute_classification_loss else squared_error
        return list(model.params()), lambda: criterion(model(x), t)
    if loss in (models.compute_lstm_loss, models.compute_lstm_steps_loss):
        layer = build_lstm(*arrays)
        return list(layer.params()), lambda: loss(ops, layer, *data)
    params = [fg.Parameter(x) for x in arrays]
    return params, lambda: loss(ops, params, *data)


def build_optimizer(workload):
    options = {"eps": EPSILON} if workload.optimizer == "Adam" else {}
    return getattr(fg.optimizers, workload.optimizer)(LEARNING_RATES[workload.optimizer], **options)


def build_gradient_step(workload, arrays, data):
    if workload.functional:
        forward_backward, grads = (
            fg.value_and_grad(lambda params: workload.loss(ops, params, *data)),
            None,
        )

        def functional_step():
            nonlocal grads
            loss, grads = forward_backward(arrays)
            return loss

        return functional_step, lambda: grads
    params, compute_loss = build_objective(workload, arrays, data)

    def step():
        for param in params:
            param.cleargrad()
        loss = compute_loss()
        loss.backward()
        return loss

    return fg.fuse(step) if workload.loss is models.compute_chain_loss else step, lambda: [
        param.grad.data for param in params
    ]


def build_training_step(workload, arrays, data):
    optimizer = build_optimizer(workload)
    if workload.functional:
        forward_backward = fg.value_and_grad(lambda params: workload.loss(ops, params, *data))

        def functional_step():
            nonlocal arrays
            loss, grads = forward_backward(arrays)
            arrays = optimizer.apply(arrays, grads)
            return loss

        return functional_step, lambda: arrays
    params, compute_loss = build_objective(workload, arrays, data)
    optimizer.setup(params)

    def step():
        optimizer.cleargrads()
        loss = compute_loss()
        loss.backward()
        optimizer.update()
        return loss

    return step, lambda: [param.data for param in params]


class NumPyNamespace:
    """Maps each op name to NumPy's function if there is one, otherwise to fastgrad's."""

    top_k = staticmethod(F.top_k)  # NumPy's ranks NaN differently, and has no gradient

    def __getattr__(self, name):
        function = next(getattr(s, name) for s in (np.fft, np, np.linalg, F) if hasattr(s, name))
        setattr(self, name, function)
        return function


def build_op_steps(op, arrays, cotangent, call_mode):
    """Return the timed steps (forward, backward, both), and a function for the results."""
    named = call_mode == "named" and not op.shapes and op.inputs != "sr"
    names = ("rows", "columns") if named else (None,) * 6
    xs = [fg.Variable(x, names=names[-x.ndim :]) if x.dtype.kind in "fc" else x for x in arrays]
    tracked = [x for x in xs if isinstance(x, fg.Variable)]
    function, namespace = op.fastgrad, NumPyNamespace() if call_mode == "np" and tracked else F
    saved_output = function(namespace, *xs)
    if not getattr(saved_output, "requires_grad", False):  # NumPy's functions give masks as arrays
        return {"both": lambda: function(namespace, *xs)}, lambda: [np.asarray(saved_output)]
    cotangent = cotangent.astype(saved_output.dtype)
    seed = fg.Variable(cotangent, requires_grad=False)

    def backward(y=saved_output):
        for x in tracked:
            x.cleargrad()
        if call_mode == "second":
            models.compute_squared_norm(y).backward(create_graph=True)
            y = models.compute_squared_norm(tracked[0].grad)
            tracked[0].cleargrad()
        else:
            y.grad = seed
        y.backward()

    def forward_backward():
        backward(function(namespace, *xs))

    if call_mode == "second":  # a dozen ops, which JAX compiles together
        forward_backward = fg.fuse(forward_backward)

    def compute_results():
        forward_backward()
        return [
            saved_output.data,
            *[x.grad.data for x in tracked[: 1 if call_mode == "second" else None]],
        ]

    def functional():
        return fg.vjp(lambda *xs: function(F, *xs), *arrays)[1](cotangent)

    steps = {
        "forward": lambda: function(namespace, *xs),
        "backward": backward,
        "both": forward_backward,
    }
    if call_mode == "vjp" and len(tracked) == len(xs):
        steps["both"] = functional
    return steps, compute_results
