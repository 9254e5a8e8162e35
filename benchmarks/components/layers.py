"""Layers, each with its fastest equivalent in PyTorch."""

import numpy as np
from numpy.random import randint, randn

from benchmarks.components.component import Component
from benchmarks.network_ops import sample_images


def make_constant_weights(name, shape):
    """Return weights that give the same result in any framework's layout."""
    name = name.split("/")[-1].split(".")[-1]
    if name in ("gamma", "avg_var") or (name == "weight" and len(shape) == 1):
        return np.ones(shape)
    return np.full(shape, 0.01 * (len(shape) > 1))


def make_layer_component(sample, build_fastgrad, build_torch, *shapes, call=None, torch_call=None):
    """`sample` and the builders take the sizes. A step is a forward and a backward pass."""

    def sample_arrays(sizes, dtype):
        x = sample(*sizes)
        return x.astype(dtype) if x.dtype.kind == "f" else x

    def build_fastgrad_step(fg, sizes, dtype):
        x, model = sample_arrays(sizes, dtype), build_fastgrad(fg.layers, *sizes, dtype)
        x, run = fg.Variable(x) if x.dtype.kind == "f" else x, call or type(model).__call__
        seed = fg.Variable(np.ones_like(run(model, x).data), requires_grad=False)
        model.load_state_dict(
            {k: make_constant_weights(k, v.shape) for k, v in model.state_dict().items()}
        )

        def step():
            model.cleargrads()
            if isinstance(x, fg.Variable):
                x.cleargrad()
            y = run(model, x)
            y.grad = seed
            y.backward()
            return y

        return step, lambda: [step().data]

    def build_torch_step(torch, sizes, dtype):
        x = torch.from_numpy(sample_arrays(sizes, dtype))
        x.requires_grad_(x.is_floating_point())
        model = build_torch(torch.nn, *sizes).to(getattr(torch, dtype))
        if x.ndim == 4:
            model = model.to(memory_format=torch.channels_last)
        for name, param in model.named_parameters():
            param.data[...] = torch.from_numpy(make_constant_weights(name, param.shape))
        run = torch_call or type(model).__call__
        seed, tracked = torch.ones_like(run(model, x)), [x, *model.parameters()]

        def step():
            for tensor in tracked:
                tensor.grad = None
            y = run(model, x)
            y.backward(seed)
            return y

        return step, lambda: [step().detach().numpy()]

    return Component(build_fastgrad_step, build_torch_step, shapes)


def unroll_sequence(model, xs):
    model.reset_state()
    return model.unroll(xs)


def make_recurrent_component(name):
    return make_layer_component(
        lambda steps, batch, m, n: randn(steps, batch, m),
        lambda L, steps, batch, m, n, dtype: getattr(L, name)(n, dtype=dtype),
        lambda nn, steps, batch, m, n: getattr(nn, name)(m, n),
        (5, 2, 4, 8),
        (200, 1, 16, 32),
        (40, 50, 100, 200),
        call=unroll_sequence,
        torch_call=lambda model, xs: model(xs)[0],
    )


def make_convolution_component(name, torch_name, sample, *shapes):
    return make_layer_component(
        lambda batch, m, image_size, n: sample(batch, m, image_size),
        lambda L, batch, m, image_size, n, dtype: getattr(L, name)(n, 3, dtype=dtype),
        lambda nn, batch, m, image_size, n: getattr(nn, torch_name)(m, n, 3),
        (2, 4, 8, 4),
        *shapes,
    )


def make_image_component(build_fastgrad, build_torch):
    return make_layer_component(
        sample_images,
        lambda L, batch, n, image_size, dtype: build_fastgrad(L),
        lambda nn, batch, n, image_size: build_torch(nn, n),
        (2, 4, 8),
        (32, 24, 30),
    )


LAYERS = {
    "Linear": make_layer_component(
        lambda batch, m, n: randn(batch, m),
        lambda L, batch, m, n, dtype: L.Linear(n, dtype=dtype),
        lambda nn, batch, m, n: nn.Linear(m, n),
        (10, 10, 10),
        (256, 600, 300),
    ),
    "Conv1d": make_convolution_component("Conv1d", "Conv1d", randn, (16, 20, 500, 40)),
    "Conv2d": make_convolution_component("Conv2d", "Conv2d", sample_images, (16, 20, 30, 40)),
    "Deconv2d": make_convolution_component(
        "Deconv2d", "ConvTranspose2d", sample_images, (16, 20, 30, 40)
    ),
    "BatchNorm": make_image_component(
        lambda L: L.BatchNorm(), lambda nn, n: nn.BatchNorm2d(n, 2e-5)
    ),
    "MaxPool2d": make_image_component(lambda L: L.MaxPool2d(2), lambda nn, n: nn.MaxPool2d(2)),
    "Flatten": make_image_component(lambda L: L.Flatten(), lambda nn, n: nn.Flatten()),
    "Dropout": make_image_component(lambda L: L.Dropout(1e-7), lambda nn, n: nn.Dropout(1e-7)),
    "LayerNorm": make_layer_component(
        randn,
        lambda L, rows, n, dtype: L.LayerNorm(),
        lambda nn, rows, n: nn.LayerNorm(n),
        (10, 10),
        (10_000, 48),
    ),
    "EmbedID": make_layer_component(
        lambda count, rows, size: randint(rows, size=count),
        lambda L, count, rows, size, dtype: L.EmbedID(rows, size, dtype),
        lambda nn, count, rows, size: nn.Embedding(rows, size),
        (10, 20, 10),
        (500, 30_000, 64),
    ),
    "MultiHeadAttention": make_layer_component(
        lambda batch, tokens, head: randn(batch, tokens, 4 * head),
        lambda L, batch, tokens, head, dtype: L.MultiHeadAttention(4 * head, 4, dtype),
        lambda nn, batch, tokens, head: nn.MultiheadAttention(4 * head, 4, batch_first=True),
        (2, 8, 4),
        (8, 100, 32),
        torch_call=lambda model, x: model(x, x, x, need_weights=False)[0],
    ),
    **{name: make_recurrent_component(name) for name in ["RNN", "GRU", "LSTM"]},
}
