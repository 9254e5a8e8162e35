"""JAX, tuned: whole steps under jit, donated buffers, channels-last images."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import models
from benchmarks.workloads import EPSILON, LEARNING_RATES

jax.config.update("jax_enable_x64", True)  # for the scalar workload; float32 stays float32
jax.config.update("jax_cpu_enable_async_dispatch", False)  # every step blocks on its result

ops = sys.modules[__name__]
relu, tanh, sigmoid, exp = jax.nn.relu, jnp.tanh, jax.nn.sigmoid, jnp.exp
sum, mean, swap = jnp.sum, jnp.mean, jnp.swapaxes
gelu = functools.partial(jax.nn.gelu, approximate=False)


def linear(x, W, b):
    return x @ W + b


def cross_entropy(x, t):
    return mean(jax.nn.logsumexp(x, -1) - jnp.take_along_axis(x, t[:, None], -1)[:, 0])


def squared_error(y, t):
    return sum((y - t) ** 2) / len(y)


def embed(ids, W):
    return W[ids]


def conv(x, W, b, stride, pad):
    layouts = "NHWC", "HWIO", "NHWC"
    y = jax.lax.conv_general_dilated(x, W, [stride] * 2, [(pad, pad)] * 2, None, None, layouts)
    return y if b is None else y + b


def pool(start, combine, x, size, stride, pad=0):
    pads = (0, 0), (pad, pad), (pad, pad), (0, 0)
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return jax.lax.reduce_window(x, np.dtype(x.dtype).type(start), combine, window, strides, pads)


max_pool = functools.partial(pool, -np.inf, jax.lax.max)


def flatten(x):
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1)


def layer_norm(x, gamma, beta, axes=-1):
    return jax.nn.standardize(x, axes, epsilon=1e-5) * gamma + beta


batch_norm = functools.partial(layer_norm, axes=(0, 1, 2))


def global_average_pool(x):
    return x.mean((1, 2))


def attention(q, k, v, causal=True):
    scores = q @ swap(k, -1, -2) * q.shape[-1] ** -0.5
    if causal:
        scores = jnp.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)
    return jax.nn.softmax(scores) @ v


def derivative(u):
    return jax.grad(lambda x: sum(u(x)))


def lstm(params, xs, stepwise=False):
    W, b, U = params

    def cell(state, projected):
        i, f, u, out = jnp.split(projected + state[0] @ U, 4, -1)
        c = sigmoid(f) * state[1] + sigmoid(i) * tanh(u)
        h = sigmoid(out) * tanh(c)
        return (h, c), h

    zeros = jnp.zeros((xs.shape[1], len(U)), xs.dtype)
    return jax.lax.scan(cell, (zeros, zeros), xs @ W + b)[1]


def to_jax_arrays(workload, arrays, order):
    images = workload.loss in (models.compute_cnn_loss, models.compute_resnet18_loss)
    return [jnp.array(x.transpose(order) if images and x.ndim == 4 else x) for x in arrays]


def prepare_workload(workload, arrays, data):
    forward_backward = jax.value_and_grad(lambda params, data: workload.loss(ops, params, *data))
    return (
        forward_backward,
        to_jax_arrays(workload, arrays, (2, 3, 1, 0)),
        to_jax_arrays(workload, data, (0, 2, 3, 1)),
    )


def build_gradient_step(workload, arrays, data):
    forward_backward, params, data = prepare_workload(workload, arrays, data)
    forward_backward, grads = jax.jit(forward_backward), None

    def step():
        nonlocal grads
        loss, grads = forward_backward(params, data)
        return loss.block_until_ready()

    return step, lambda: grads


def build_training_step(workload, arrays, data):
    forward_backward, params, data = prepare_workload(workload, arrays, data)
    learning_rate, moments = LEARNING_RATES[workload.optimizer], None
    if workload.optimizer == "Adam":
        moments = jnp.zeros((), "f"), *([jnp.zeros_like(p) for p in params] for _ in "mv")

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def train(params, moments, data):
        loss, steps = forward_backward(params, data)
        if moments is not None:
            t, m, v = moments[0] + 1, *moments[1:]
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, steps)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, steps)
            scale, moments = jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t), (t, m, v)
            steps = jax.tree.map(lambda m, v: scale * m / (jnp.sqrt(v) + EPSILON), m, v)
        return loss, jax.tree.map(lambda p, step: p - learning_rate * step, params, steps), moments

    def step():
        nonlocal params, moments
        loss, params, moments = train(params, moments, data)
        return loss.block_until_ready()

    return step, lambda: params


def dropout(x, ratio):
    key = jax.random.fold_in(jax.random.key(0), x[0, 0].astype("i"))  # no constant to fold
    return jnp.where(jax.random.bernoulli(key, np.float32(1 - ratio), x.shape), x / (1 - ratio), 0)


def im2col(x, *_):
    """For 3x3 patches with a padding of 1."""
    padded, image_size = jnp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), x.shape[-1]
    rows = [
        [padded[..., i : i + image_size, j : j + image_size] for j in range(3)] for i in range(3)
    ]
    return jnp.stack([jnp.stack(row, 2) for row in rows], 2)


def col2im(x, shape, *_):
    return jax.linear_transpose(im2col, jnp.zeros(shape, x.dtype))(x)[0]


# Idiomatic JAX for the fastgrad ops that JAX has no function of the same name for.
EQUIVALENT_OPS = {
    "mul": jnp.multiply,
    "div": jnp.divide,
    "sub": jnp.subtract,
    "rsub": lambda a, b: b - a,
    "neg": jnp.negative,
    "softmax_cross_entropy": cross_entropy,
    "mean_squared_error": squared_error,
    "sigmoid_cross_entropy": lambda x, t: sum(jax.nn.softplus(x) - x * t) / len(x),
    "binary_cross_entropy": lambda p, t: -sum(t * jnp.log(p) + (1 - t) * jnp.log1p(-p)) / len(p),
    "accuracy": lambda x, t: mean(x.argmax(1) == t),
    "gelu": lambda x, approximate=False: gelu(x, approximate=bool(approximate)),
    "dropout": dropout,
    "layer_norm": layer_norm,
    "rms_norm": lambda x, gamma: x * jax.lax.rsqrt(mean(x * x, -1, keepdims=True) + 1e-6) * gamma,
    "attention": functools.partial(attention, causal=False),
    "pooling": max_pool,
    "average_pooling": lambda x, size, *rest: pool(0, jax.lax.add, x, size, *rest) / size**2,
    "im2col": im2col,
    "col2im": col2im,
    "embed_id": embed,
    "one_hot": functools.partial(jax.nn.one_hot, dtype="f"),
    "get_item": lambda x, index: x[index],
    "isel": lambda x, by_axis: x[:, by_axis[1]],
    "flatten": lambda x: x.reshape(len(x), -1),
    "sum_to": lambda x, shape: sum(x, 1, keepdims=True),
}


class JaxNamespace:
    """Maps each fastgrad op name to JAX's function, in whichever module defines it."""

    def __getattr__(self, name):
        namespaces = jnp.fft, jnp, jnp.linalg, jax.nn, jax.scipy.special, jax.lax
        return EQUIVALENT_OPS.get(name) or next(
            getattr(s, name) for s in namespaces if hasattr(s, name)
        )


def build_op_steps(op, arrays, cotangent, call_mode):
    """The op and its gradients as one compiled call."""
    if op.jax is False:
        return None
    orders = [
        *op.jax_axis_orders,
        *[tuple(range(x.ndim)) for x in arrays[len(op.jax_axis_orders) :]],
    ]
    # JAX's arrays have no strides. If the operands' memory orders differ, it must transpose too.
    is_transposed = (
        np.isfortran(arrays[0]) and arrays[-1].ndim == 2 and not np.isfortran(arrays[-1])
    )
    is_transposed = is_transposed and not op.jax_axis_orders
    orders[0] = orders[0][::-1] if is_transposed else orders[0]
    xs = [jnp.asarray(x.transpose(order)) for x, order in zip(arrays, orders, strict=True)]
    function, tracked = op.jax or op.fastgrad, [i for i, x in enumerate(xs) if x.dtype.kind in "fc"]

    def forward(inputs, xs):
        inputs_by_index = dict(zip(tracked, inputs, strict=True))
        first, *rest = [inputs_by_index.get(i, x) for i, x in enumerate(xs)]
        return function(JaxNamespace(), first.T if is_transposed else first, *rest)

    def compute_gradient(inputs, xs):
        return jax.grad(lambda inputs: models.compute_squared_norm(forward(inputs, xs)))(inputs)[0]

    @jax.jit
    def forward_backward(xs, seed):
        inputs = [xs[i] for i in tracked]
        y, pullback = jax.vjp(lambda inputs: forward(inputs, xs), inputs)
        if not tracked or y.dtype.kind not in "fc" or op.is_discrete:
            return [y]
        if call_mode == "second":
            return [
                y,
                *jax.grad(lambda inputs: models.compute_squared_norm(compute_gradient(inputs, xs)))(
                    inputs
                ),
            ]
        return [y, *pullback(seed)[0]]

    def compute_results():
        outputs = [
            np.asarray(x)
            for x in forward_backward(xs, seed)[: 2 if call_mode == "second" else None]
        ]
        for i, order in enumerate([*op.jax_axis_orders[:1], *op.jax_axis_orders][: len(outputs)]):
            outputs[i] = outputs[i].transpose(np.argsort(order))
        if is_transposed and 0 in tracked and len(outputs) > 1:
            outputs[1] = outputs[1].T
        return outputs

    dtype = jax.eval_shape(forward, [xs[i] for i in tracked], xs).dtype
    seed = jnp.asarray(cotangent.transpose(orders[0]) if op.jax_axis_orders else cotangent, dtype)
    return {"both": lambda: forward_backward(xs, seed)[-1].block_until_ready()}, compute_results
