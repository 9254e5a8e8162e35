"""The public ops that only `--wide` times."""

import numpy as np
from numpy.random import randn

from benchmarks.network_ops import make_convolution_case, make_pooling_case, sample_images
from benchmarks.ops import ALL_LAYOUTS, TRANSPOSED, OpCase, make_activation_case, make_case


def make_cases(names, inputs="x", **case_options):
    return {name: make_case_with_args(name, inputs, **case_options) for name in names.split()}


def make_case_with_args(name, inputs, *options, torch=None, **case_options):
    """Return a case that passes `options` after the arrays, unless `torch` overrides the call."""
    return OpCase(inputs, lambda F, *xs: getattr(F, name)(*xs, *options), torch, **case_options)


def make_renamed_case(name, torch_name, inputs="x", *options):
    return make_case_with_args(
        name, inputs, *options, torch=lambda t, *xs: getattr(t, torch_name)(*xs, *options)
    )


def make_factorization_case(name, output_index=None, **options):
    """Return a case on symmetric matrices. Factors are squared, as their signs are arbitrary."""

    def sample(n):
        a = randn(n, n) / n
        return [a + a.T + np.diag(np.linspace(0.9, 1.1, n) if n > 50 else np.linspace(0.5, 2, n))]

    def call(namespace, a):
        y = getattr(namespace, name)((a + a.mT) / 2, **options)
        return y if output_index is None else y[output_index] ** 2

    return OpCase(sample, call, lambda t, a: call(t.linalg, a), shapes=[(10,), (300,)])


def make_fft_case(name, inputs):
    return make_case(name, inputs, torch=lambda t, x: getattr(t.fft, name)(x))


def sample_patches(batch, channels, image_size):
    return [randn(batch, channels, 3, 3, image_size, image_size)]


def torch_col2im(t, x):
    return t.nn.functional.fold(x.flatten(1, 3).flatten(2), x.shape[4:], 3, padding=1)


def torch_im2col(t, x):
    return t.nn.functional.unfold(x, 3, padding=1).reshape(*x.shape[:2], 3, 3, *x.shape[2:])


def make_scatter_case(name, accumulate):
    def get_row_indices(x):
        return np.arange(0, len(x), 3)

    return OpCase(
        "xr",
        lambda F, x, row: getattr(F, name)(x, get_row_indices(x), row),
        lambda t, x, row: x.index_put((t.from_numpy(get_row_indices(x)),), row, accumulate),
        jax=lambda J, x, row: getattr(x.at[get_row_indices(x)], name[:3])(row),
    )


def combine_first_and_last(parts):
    return parts[0] * 2 + parts[-1]


EXTENDED_OPS = {
    **make_cases("neg square exp2 expm1 sinh cosh arcsinh deg2rad rad2deg"),
    **make_cases("reciprocal rsqrt log2 log10 tan arccos arctanh nan_to_num", "p"),
    **make_cases("sub hypot logaddexp arctan2 copysign", "xx"),
    **make_cases("remainder", "xp"),
    **make_cases("sign ceil floor trunc", has_zero_gradient=True),
    **make_cases("isnan isinf isfinite signbit"),
    **make_cases("less less_equal greater greater_equal not_equal", "xx"),
    **make_cases("logical_and logical_or logical_xor", "mm"),
    **make_cases("logical_not any all", "m"),
    **make_cases("bitwise_and bitwise_or bitwise_xor", "kk"),
    **make_cases("real imag angle", "c"),
    **make_cases("min mean argmin triu diagonal trace ravel"),
    "conj": make_renamed_case("conj", "conj_physical", "c"),
    "equal": make_renamed_case("equal", "eq", "xx"),
    "invert": make_renamed_case("invert", "bitwise_not", "k"),
    "left_shift": make_renamed_case("left_shift", "bitwise_left_shift", "kk"),
    "right_shift": make_renamed_case("right_shift", "bitwise_right_shift", "kk"),
    "rint": make_case_with_args("rint", "x", torch=lambda t, x: x.round(), has_zero_gradient=True),
    "copy": make_renamed_case("copy", "clone"),
    "stop_gradient": make_case_with_args("stop_gradient", "k", torch=lambda t, x: x.detach()),
    "rsub": make_case("rsub", "xx"),
    "minimum": make_case("minimum", "xx", layouts=ALL_LAYOUTS),
    "cbrt": make_case("cbrt", "p", torch=lambda t, x: x ** (1 / 3)),
    "arccosh": OpCase("p", lambda F, x: F.arccosh(x + 1)),
    "round": make_case_with_args(
        "round", "x", 2, torch=lambda t, x: x.round(decimals=2), has_zero_gradient=True
    ),
    "floor_divide": make_case_with_args(
        "floor_divide", "xp", torch=lambda t, a, b: (a / b).floor(), has_zero_gradient=True
    ),
    "astype": make_case_with_args(
        "astype", "x", "d", torch=lambda t, x: x.to(t.float64, copy=True)
    ),
    "elu": make_activation_case("elu"),
    "leaky_relu": make_case_with_args(
        "leaky_relu", "x", 0.2, torch=make_activation_case("leaky_relu", 0.2).torch
    ),
    "gelu tanh": make_case_with_args(
        "gelu", "x", "tanh", torch=make_activation_case("gelu", approximate="tanh").torch
    ),
    "dropout": make_case_with_args(
        "dropout", "x", 0.3, torch=make_activation_case("dropout", 0.3).torch, random=True
    ),
    "std 0": OpCase("x", lambda F, x: x.std(0), lambda t, x: x.std(0, correction=0)),
    "prod 1": make_case_with_args("prod", "u", 1, layouts=TRANSPOSED),
    "cumprod 1": make_case_with_args("cumprod", "u", 1),
    "cumsum 0": make_case_with_args("cumsum", "x", 0),
    "argmax 0": make_case_with_args("argmax", "x", 0),
    "argmax 1": make_case_with_args("argmax", "x", 1),
    "argsort": make_case("argsort", torch=lambda t, x: x.argsort(stable=True)),
    "top_k": OpCase("x", lambda F, x: F.top_k(x, 5)[0], lambda t, x: x.topk(5)[0]),
    "softmax 0": make_case_with_args("softmax", "x", 0),
    "sum_to": OpCase(
        "x", lambda F, x: F.sum_to(x, (len(x), 1)), lambda t, x: x.sum_to_size(len(x), 1)
    ),
    "broadcast_to": OpCase("r", lambda F, x: F.broadcast_to(x, (len(x), len(x)))),
    "expand_dims": make_renamed_case("expand_dims", "unsqueeze", "x", 1),
    "squeeze": OpCase("x", lambda F, x: F.squeeze(x[None])),
    "flatten": OpCase("x", lambda F, x: F.flatten(x[None]), lambda t, x: x[None].flatten(1)),
    "transpose": make_case("transpose", torch=lambda t, x: x.T),
    "swapaxes": make_case_with_args("swapaxes", "x", 0, 1),
    "moveaxis": make_case_with_args("moveaxis", "x", 0, 1),
    "rename": make_case_with_args(
        "rename", "x", ("a", "b"), torch=lambda t, x: x.view_as(x), jax=False
    ),
    "flip": make_case_with_args("flip", "x", (1,)),
    "repeat": make_renamed_case("repeat", "repeat_interleave", "x", 2, 1),
    "pad reflect": make_case_with_args(
        "pad", "x", 2, "reflect", torch=lambda t, x: t._C._nn.reflection_pad2d(x[None], [2] * 4)[0]
    ),
    "split": OpCase(
        "x",
        lambda F, x: combine_first_and_last(F.split(x, [3, x.shape[1] - 3], 1)),
        lambda t, x: combine_first_and_last(x.tensor_split([3, -3], 1)),
    ),
    "unstack": OpCase(
        "x",
        lambda F, x: combine_first_and_last(F.unstack(x)),
        lambda t, x: combine_first_and_last(x.unbind()),
    ),
    "get_item": OpCase(
        "xl", lambda F, x, t: F.get_item(x, (t % len(t), t)), lambda _, x, t: x[t % len(t), t]
    ),
    "isel": OpCase("xl", lambda F, x, t: F.isel(x, {1: t}), lambda _, x, t: x[:, t]),
    "take": make_case_with_args("take", "xl", 1, torch=lambda _, x, t: x.index_select(1, t)),
    "take_along_axis": make_renamed_case("take_along_axis", "take_along_dim", "xk", 1),
    "set_at": make_scatter_case("set_at", False),
    "add_at": make_scatter_case("add_at", True),
    "one_hot": make_case_with_args(
        "one_hot", "k", 8, torch=lambda t, x: t.nn.functional.one_hot(x, 8).float()
    ),
    "accuracy": make_case_with_args(
        "accuracy", "xl", torch=lambda _, x, t: (x.argmax(1) == t).float().mean(), is_discrete=True
    ),
    "binary_cross_entropy": make_case(
        "binary_cross_entropy",
        "pp",
        torch=lambda t, p, q: t.nn.functional.binary_cross_entropy(p, q, reduction="sum") / len(p),
    ),
    "dot": make_case("dot", "rr"),
    "outer": make_case("outer", "rr"),
    "tensordot": make_case_with_args("tensordot", "xx", 2),
    "linear": OpCase(
        lambda m, k, n: [randn(m, k), randn(k, n), randn(n)],
        lambda F, *xs: F.linear(*xs),
        lambda t, x, W, b: t.addmm(b, x, W),
        jax=lambda J, x, W, b: x @ W + b,
        shapes=[(10, 10, 10), (5000, 20, 3), (300, 500, 400)],
    ),
    **{name: make_factorization_case(name) for name in ["cholesky", "det", "inv", "pinv"]},
    "slogdet": make_factorization_case("slogdet", 1),
    "eigh": make_factorization_case("eigh", 0),
    "qr": make_factorization_case("qr", 1),
    "svd": make_factorization_case("svd", 1, full_matrices=False),
    **{name: make_fft_case(name, "c") for name in ["fft", "ifft", "irfft"]},
    "rfft": make_fft_case("rfft", "x"),
    "conv depthwise 7x7": make_convolution_case(7, 1, (8, 40, 14, 40), depthwise=True),
    "max pooling 2x2": make_pooling_case("pooling", "max_pool2d", 2, 2),
    "average pooling 3x3": make_pooling_case("average_pooling", "avg_pool2d", 3, 1, 1),
    "im2col": OpCase(
        lambda *shape: [sample_images(*shape)],
        lambda F, x: F.im2col(x, 3, 1, 1, False),
        torch_im2col,
        shapes=[(2, 4, 8), (8, 16, 28)],
    ),
    "col2im": OpCase(
        sample_patches,
        lambda F, x: F.col2im(x, x.shape[:2] + x.shape[4:], 3, 1, 1, False),
        torch_col2im,
        shapes=[(2, 4, 8), (8, 16, 28)],
    ),
}
