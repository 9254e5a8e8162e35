"""The losses of the workloads, each written once over a framework's namespace `ops`."""

import functools


def compute_rosenbrock_loss(ops, params):
    a, b = params
    return 100 * (b - a**2) ** 2 + (a - 1) ** 2


def apply_mlp(ops, params, x, activation):
    for W, b in zip(params[:-2:2], params[1:-2:2], strict=True):
        x = activation(ops.linear(x, W, b))
    return ops.linear(x, *params[-2:])


def compute_classification_loss(ops, params, x, t):
    return ops.cross_entropy(apply_mlp(ops, params, x, ops.relu), t)


def compute_regression_loss(ops, params, x, t):
    return ops.squared_error(apply_mlp(ops, params, x, ops.relu), t)


def compute_chain_loss(ops, params):
    x, b = params
    return ops.sum(ops.tanh(x * x + b) * ops.sigmoid(x) + ops.exp(-x))


def compute_cross_entropy_loss(ops, params, t):
    return ops.cross_entropy(params[0], t)


def compute_lstm_loss(ops, params, xs, weights):
    return ops.sum(ops.lstm(params, xs) * weights)


def compute_lstm_steps_loss(ops, params, xs, weights):
    return ops.sum(ops.lstm(params, xs, stepwise=True) * weights)


def compute_attention_loss(ops, params, weights):
    return ops.sum(ops.attention(*params) * weights)


def compute_cnn_loss(ops, params, x, t):
    for W, b in params[0:2], params[2:4]:
        x = ops.max_pool(ops.relu(ops.conv(x, W, b, 1, 1)), 2, 2, 0)
    return ops.cross_entropy(ops.linear(ops.flatten(x), *params[4:]), t)


def compute_resnet18_loss(ops, params, x, t):
    remaining_params = iter(params)

    def apply_conv_batch_norm(x, stride, pad):
        return ops.batch_norm(
            ops.conv(x, next(remaining_params), None, stride, pad),
            next(remaining_params),
            next(remaining_params),
        )

    x = ops.max_pool(ops.relu(apply_conv_batch_norm(x, 2, 3)), 3, 2, 1)
    for stride in 1, 1, 2, 1, 2, 1, 2, 1:
        y = apply_conv_batch_norm(ops.relu(apply_conv_batch_norm(x, stride, 1)), 1, 1)
        x = ops.relu(y + (x if stride == 1 else apply_conv_batch_norm(x, stride, 0)))
    return ops.cross_entropy(ops.linear(ops.global_average_pool(x), *remaining_params), t)


def compute_transformer_loss(ops, params, ids, t):
    token_embeddings, position_embeddings, *blocks, gamma, beta = params
    x = ops.embed(ids, token_embeddings) + position_embeddings
    batch, length, width = x.shape
    for start in range(0, len(blocks), 16):
        p = blocks[start : start + 16]
        h = ops.layer_norm(x, *p[0:2])
        q, k, v = (
            ops.swap(ops.linear(h, *p[i : i + 2]).reshape(batch, length, 4, -1), 1, 2)
            for i in (2, 4, 6)
        )
        x = x + ops.linear(
            ops.swap(ops.attention(q, k, v), 1, 2).reshape(batch, length, width), *p[8:10]
        )
        x = x + ops.linear(ops.gelu(ops.linear(ops.layer_norm(x, *p[10:12]), *p[12:14])), *p[14:16])
    logits = ops.layer_norm(x, gamma, beta).reshape(-1, width) @ token_embeddings.T
    return ops.cross_entropy(logits, t)


def compute_physics_loss(ops, params, points, source_term, boundary_points):
    """The residual of u'' = source_term, with u = 0 at `boundary_points`."""

    def u(x):
        return apply_mlp(ops, params, x, ops.tanh)

    residual = ops.derivative(ops.derivative(u))(points) - source_term
    return ops.mean(residual**2) + 10 * ops.mean(u(boundary_points) ** 2)


@functools.cache  # printing a NumPy dtype takes longer than three small ops
def is_complex(dtype):
    return "complex" in str(dtype)


def compute_squared_norm(y):
    """Return a real scalar that depends on all of `y`, as the loss for a second derivative."""
    return (abs(y) ** 2 if is_complex(y.dtype) else y * y).sum()
