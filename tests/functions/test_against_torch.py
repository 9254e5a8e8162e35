"""Every public op's values and gradients against PyTorch's, on real and complex numbers."""

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests.functions.table.linalg import sample_well_conditioned
from tests.functions.table.row import sample_positive
from tests.functions.test_ops import as_list
from tests.interop.calls import Call, X, sample_complex, sample_fraction, sample_with_nan

torch = pytest.importorskip("torch")
nn = torch.nn.functional

ROWS = []  # (op name, PyTorch's function, arguments, whether it supports complex inputs)


def add_row(name, torch_function, *args, complex=False, **kwargs):
    ROWS.append((name, torch_function, Call(None, *args, **kwargs), complex))


def add_rows(names, *args, module=torch, **options):
    """Add ops whose PyTorch signature is the same. Each name is `name` or `name=torch_name`."""
    for name in names.split():
        fastgrad_name, _, torch_name = name.partition("=")
        add_row(fastgrad_name, getattr(module, torch_name or fastgrad_name), *args, **options)


V, M, T, IMAGES = X(4), X(3, 4), X(2, 3, 4), X(2, 4, 7, 6)
A, TALL = X(2, 3, 3, domain=sample_well_conditioned), X(2, 4, 3, domain=sample_well_conditioned)
POSITIVE, FRACTION = X(3, 4, domain=sample_positive), X(3, 4, domain=sample_fraction)
BITS, LABELS = np.array([5, 0, 3, 1]), np.array([2, 0, 3])
MASK = np.tri(3, 4, 1, bool)

add_rows(
    "neg square exp exp2 expm1 reciprocal sigmoid abs angle real conj copy=clone", M, complex=True
)
add_rows("sin cos tan sinh cosh tanh arctan arcsinh sign=sgn", M, complex=True)
add_rows("log log2 log10 log1p sqrt rsqrt", POSITIVE, complex=True)
add_rows("arcsin arccos arctanh", FRACTION, complex=True)
add_rows(
    "arccosh", X(3, 4, domain=lambda rng, shape: 1 + sample_positive(rng, shape)), complex=True
)
add_rows("imag", X(3, 4, domain=sample_complex))
add_rows("relu erf floor ceil trunc round rint=round deg2rad rad2deg signbit logical_not", M)
add_rows("isnan isinf isfinite nan_to_num", X(3, 4, domain=sample_with_nan))
add_rows("add sub rsub mul div equal=eq not_equal", M, V, complex=True)
add_rows("pow", POSITIVE, V, complex=True)
add_rows("maximum minimum hypot arctan2 logaddexp copysign remainder", M, V)
add_rows("less less_equal greater greater_equal", M, V)
add_rows(
    "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", BITS, BITS[:, None]
)
add_rows("left_shift=bitwise_left_shift right_shift=bitwise_right_shift", BITS, BITS[:, None])
add_rows("invert=bitwise_not", BITS)
add_rows("clip", M, -1, 0.5)
add_rows("where", MASK, M, V, complex=True)
add_rows("elu gelu silu softplus", M, module=nn)
add_rows("elu leaky_relu softplus", M, 0.3, module=nn)
add_rows("gelu", M, module=nn, approximate="tanh")
add_row("floor_divide", lambda x, y: torch.div(x, y, rounding_mode="floor"), M, V)
add_row("cbrt", lambda x: x.sign() * x.abs() ** (1 / 3), M)
add_row("astype", lambda x, _: x.to(torch.complex128), M, np.complex128)
add_row("stop_gradient", torch.detach, M)

add_rows("sum mean prod", T, 1, True, complex=True)
add_rows("max=amax min=amin logsumexp argmax argmin any all", T, 1)
add_rows("cumsum cumprod", T, 1, complex=True)
add_rows("softmax log_softmax argsort", T, 1)
add_row("var", lambda x, axis, ddof: x.var(axis, correction=ddof), T, 1, ddof=1, complex=True)
add_row("std", lambda x, axis: x.std(axis, correction=0), T, (0, 2), complex=True)
add_row("sort", lambda x, axis: x.sort(axis).values, T, 1)
add_row("top_k", torch.topk, T, 2)
add_row("sum_to", torch.Tensor.sum_to_size, T, (3, 1), complex=True)

add_rows("ravel tril triu", T, complex=True)
add_rows("reshape", T, (4, -1), complex=True)
add_rows("broadcast_to tile", M, (2, 3, 4), complex=True)
add_rows("transpose=permute flip", T, (2, 0, 1), complex=True)
add_rows("swapaxes moveaxis roll repeat=repeat_interleave", T, 2, 1, complex=True)
add_rows("split=tensor_split", T, [1, 3], 2, complex=True)
add_rows("expand_dims=unsqueeze squeeze unstack=unbind", X(2, 1, 3), 1, complex=True)
add_rows("concatenate stack", [M, M], 1, complex=True)
add_rows("diagonal", T, 1, 1, 2, complex=True)
add_rows("trace", M, complex=True)
add_rows("take", M, np.array([7, 0, 7]), complex=True)
add_rows("take_along_axis=take_along_dim", M, LABELS[:, None], 1, complex=True)
add_rows("embed_id=embedding", BITS, X(6, 3), module=nn)
add_row("flatten", lambda x: x.flatten(1), T)
add_row("rename", lambda x, _: x, M, ("y", "x"))
add_row("pad", lambda x, width: nn.pad(x, width * 2), M, (1, 2), complex=True)
add_row("one_hot", lambda x, n: nn.one_hot(x, n).float(), LABELS, 5)
add_row("get_item", lambda x, index: x[index], T, (slice(1, None), BITS % 3), complex=True)
add_row("isel", lambda x, index: x[:, index[1]], T, {1: 2})
add_row("set_at", lambda x, i, v: x.index_put((i,), v), M, LABELS[:2], V, complex=True)
add_row("add_at", lambda x, i, v: x.index_put((i,), v, True), M, BITS % 3, V, complex=True)


def symmetrize_input(function):
    return lambda a: function((a + a.mH) / 2)


add_rows("matmul dot=matmul", T, X(4, 2), complex=True)
add_rows("outer", V, X(3), complex=True)
add_rows("tensordot", T, M, complex=True)
add_rows("einsum", "...ij,kj,kk->i...", T, M, X(3, 3), complex=True)
add_rows("inv pinv det slogdet qr norm", A, module=torch.linalg, complex=True)
add_rows("pinv qr", TALL, module=torch.linalg, complex=True)
add_rows("solve", A, X(3, 2), module=torch.linalg, complex=True)
add_rows("svd", TALL, False, module=torch.linalg, complex=True)
for order in (1, 3, -np.inf):
    add_rows("norm", T, order, 1, module=torch.linalg, complex=True)
for order in ("nuc", 2, -1):
    add_rows("norm", T, order, (2, 1), module=torch.linalg, complex=True)
for arguments in [(), (5, 0, "ortho")]:
    add_rows("fft ifft irfft", M, *arguments, module=torch.fft, complex=True)
    add_rows("rfft", M, *arguments, module=torch.fft)
add_row("cholesky", symmetrize_input(torch.linalg.cholesky), A, complex=True)
add_row("eigh", symmetrize_input(torch.linalg.eigh), A, complex=True)
add_row("linear", lambda x, w, b: nn.linear(x, w.T, b), T, X(4, 2), X(2), complex=True)


def im2col(x, size, stride, pad):
    return nn.unfold(x, size, padding=pad, stride=stride).mT.flatten(0, 1)


def col2im(columns, shape, size, stride, pad):
    patches = columns.unflatten(0, (shape[0], -1)).mT
    return nn.fold(patches, shape[2:], size, padding=pad, stride=stride)


def batch_norm(x, gamma, beta, mean, var):
    return nn.batch_norm(x, mean, var, gamma, beta, training=True, eps=2e-5)


def average_over_rows(loss):
    return lambda y, t: loss(y, t, reduction="sum") / len(y)


def smoothed_cross_entropy(x, t, ignore_label, label_smoothing):
    return nn.cross_entropy(x, t, ignore_index=ignore_label, label_smoothing=label_smoothing)


def attention(q, k, v, mask=None, causal=False):
    return nn.scaled_dot_product_attention(q, k, v, mask, is_causal=causal)


def dropout(x, ratio):
    """Apply fastgrad's mask, since PyTorch's generator gives a different one."""
    np.random.seed(0)
    return x * torch.tensor(F.dropout(np.ones(x.shape), ratio).data != 0) / (1 - ratio)


add_rows("conv1d", X(2, 4, 9), X(6, 2, 3), X(6), 2, 1, module=nn, dilation=2, groups=2)
add_rows("conv2d", IMAGES, X(5, 4, 3, 2), X(5), (2, 1), (1, 2), module=nn)
add_rows("conv2d", IMAGES, X(6, 2, 2, 2), module=nn, dilation=2, groups=2)
add_rows("deconv2d=conv_transpose2d", IMAGES, X(4, 3, 3, 2), X(3), 2, 1, module=nn)
add_rows("pooling=max_pool2d average_pooling=avg_pool2d", IMAGES, (3, 2), 2, 1, module=nn)
add_rows("softmax_cross_entropy=cross_entropy", M, LABELS, module=nn)
add_rows("softmax_cross_entropy=cross_entropy", M, FRACTION, module=nn)
add_row(
    "softmax_cross_entropy", smoothed_cross_entropy, M, LABELS, ignore_label=0, label_smoothing=0.2
)
add_row("mean_squared_error", average_over_rows(nn.mse_loss), M, M)
add_row("binary_cross_entropy", average_over_rows(nn.binary_cross_entropy), FRACTION, FRACTION)
add_row(
    "sigmoid_cross_entropy", average_over_rows(nn.binary_cross_entropy_with_logits), M, FRACTION
)
add_row("accuracy", lambda y, t: (y.argmax(1) == t).double().mean(), X(4, 2), BITS % 2)
add_row("im2col", im2col, IMAGES, (3, 2), 2, 1)
add_row("col2im", col2im, X(32, 24), IMAGES.shape, (3, 2), 2, 1)
add_row("batch_norm", batch_norm, IMAGES, V, V, np.zeros(4), np.ones(4))
add_row("layer_norm", lambda x, gamma, beta: nn.layer_norm(x, [4], gamma, beta), T, V, V)
add_row("rms_norm", lambda x, gamma: nn.rms_norm(x, [4], gamma, 1e-6), T, V)
add_row("attention", attention, T, X(2, 4, 4), X(2, 4, 5), MASK)
add_row("attention", attention, T, T, T, causal=True)
add_row("dropout", dropout, T, 0.25)


def test_every_public_op_has_a_row():
    compared = {getattr(F, name) for name, *_ in ROWS}
    assert [name for name in F.__all__ if getattr(F, name) not in compared] == []


def run_forward_backward(function, call, scalar_type, make_leaf, make_constant):
    """Return the outputs and the operands, after backward from a weighted sum of the outputs."""
    rng, xs = np.random.default_rng(0), []

    def make_operand(x):
        values = x.domain(rng, x.shape)
        xs.append(
            make_leaf(
                values + 0.2j * rng.normal(size=x.shape) if scalar_type is complex else values
            )
        )
        return xs[-1]

    args = [make_constant(x.copy()) if isinstance(x, np.ndarray) else x for x in call.args]
    np.random.seed(0)
    ys = as_list(Call(function, *args, **call.kwargs)(make_operand))
    if function in ARBITRARY_SIGNS:
        ys = [abs(y) for y in ys]
    terms = [(y * make_constant(sample_complex(rng, tuple(y.shape)))).real.sum() for y in ys]
    if getattr(loss := sum(terms), "requires_grad", False):
        loss.backward()
    return ys, xs


ARBITRARY_SIGNS = {
    function
    for name, torch_function, *_ in ROWS
    if name in ("eigh", "svd")
    for function in (getattr(F, name), torch_function)
}


@pytest.mark.parametrize(
    ("name", "torch_function", "call", "scalar_type"),
    [
        pytest.param(name, torch_function, call, scalar_type, id=f"{name}-{scalar_type.__name__}")
        for name, torch_function, call, takes_complex in ROWS
        for scalar_type in [float, complex][: 1 + takes_complex]
    ],
)
def test_values_and_gradients_match_torch(name, torch_function, call, scalar_type):
    def tensor(x):
        return torch.tensor(x, requires_grad=True)

    ys, xs = run_forward_backward(getattr(F, name), call, scalar_type, fg.Variable, np.asarray)
    torch_ys, torch_xs = run_forward_backward(
        torch_function, call, scalar_type, tensor, torch.as_tensor
    )
    for y, expected in zip(ys, torch_ys, strict=True):
        np.testing.assert_allclose(y.data, expected.numpy(force=True), 1e-10, 1e-12, strict=True)
    for x, torch_x in zip(xs, torch_xs, strict=True):
        actual = 0 if x.grad is None else x.grad.data
        expected = 0 if torch_x.grad is None else torch_x.grad.numpy(force=True)
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-11)
