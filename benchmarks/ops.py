"""Single ops, with their idiomatic forms in PyTorch and, forward and backward, in NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.libraries.with_numpy import cross_entropy

SHAPES = {100: (10, 10), 10_000: (100, 100), 1_000_000: (1000, 1000)}


@dataclass
class OpCase:
    """`fastgrad` and `torch` take the framework's namespace and the inputs.

    Each letter of `inputs` is an array: a matrix (x), a positive one (p), one near 1 (u), a complex
    one (c), one of small integers (k), a row (r), a square matrix (s), a mask (m), a label for each
    row (l), or row numbers (i).
    An op with `shapes` of its own has instead a function that samples the arrays.
    """

    inputs: str | Callable
    fastgrad: Callable
    torch: Callable | None = None  # if it differs
    numpy: tuple[Callable, Callable] | None = None
    layouts: tuple[str, ...] = ()  # besides contiguous
    shapes: Sequence[tuple] = ()
    jax: Callable | bool | None = None  # if it differs; False if it has no such op
    jax_axis_orders: tuple = ()  # JAX's preferred order for the first inputs and the output
    has_zero_gradient: bool = False  # so there is no second derivative to time
    is_discrete: bool = False  # its result is a float, but has no gradient
    random: bool = False  # so that results cannot be compared

    def sample_arrays(self, shape, layout, dtype):
        np.random.seed(0)
        if self.shapes:
            arrays = self.inputs(*shape)
        else:
            arrays = [SAMPLERS[letter](*shape) for letter in self.inputs]
        types = {"f": dtype, "c": np.result_type(dtype, "F")}
        arrays = [x.astype(types.get(x.dtype.kind, x.dtype)) for x in arrays]
        if layout == "transposed":
            arrays[0] = np.asfortranarray(arrays[0])
        if layout == "broadcast":
            arrays[-1] = arrays[-1][:1].copy()
        return arrays


SAMPLERS = {
    "x": np.random.randn,
    "p": lambda m, n: np.random.uniform(0.1, 0.9, (m, n)),
    "u": lambda m, n: np.random.uniform(0.95, 1.05, (m, n)),
    "c": lambda m, n: np.random.randn(m, n) + 1j * np.random.randn(m, n),
    "k": lambda m, n: np.random.randint(7, size=(m, n)),
    "r": lambda m, n: np.random.randn(n),
    "s": lambda m, n: np.random.randn(n, n) / n + np.eye(n),
    "m": lambda m, n: np.random.rand(m, n) < 0.5,
    "l": lambda m, n: np.random.randint(n, size=m),
    "i": lambda m, n: np.random.randint(m, size=m),
}
ALL_LAYOUTS = "transposed", "broadcast"
TRANSPOSED = ("transposed",)


def make_case(name, inputs="x", numpy=None, layouts=(), torch=None):
    return OpCase(inputs, lambda F, *xs: getattr(F, name)(*xs), torch, numpy, layouts)


def make_activation_case(name, *arguments, **options):
    return make_case(
        name, torch=lambda t, x: getattr(t.nn.functional, name)(x, *arguments, **options)
    )


def make_numpy_pair(function, derivative):
    return function, lambda g, y, x: [g * derivative(x, y)]


def sum_to_shape(g, x):
    return g if g.shape == x.shape else g.sum(0, keepdims=True)


def broadcast_gradient(g, x):
    return [np.broadcast_to(g, x.shape).copy()]


def softmax(x):
    exp_shifted = np.exp(x - x.max(1, keepdims=True))
    return exp_shifted / exp_shifted.sum(1, keepdims=True)


def log_softmax(x):
    shifted = x - x.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def scatter_gradient(g, y, x, rows):
    gx = np.zeros_like(x)
    np.add.at(gx, rows, g)
    return [gx]


OPS = {
    "add": make_case(
        "add", "xx", (np.add, lambda g, y, a, b: [g.copy(), sum_to_shape(g, b).copy()]), ALL_LAYOUTS
    ),
    "mul": make_case(
        "mul", "xx", (np.multiply, lambda g, y, a, b: [g * b, sum_to_shape(g * a, b)]), ALL_LAYOUTS
    ),
    "div": make_case("div", "xp", (np.divide, lambda g, y, a, b: [g / b, -g * y / b])),
    "pow": make_case(
        "pow", "px", (np.power, lambda g, y, a, b: [g * b * y / a, g * y * np.log(a)])
    ),
    "cube": OpCase("x", lambda F, x: x**3),
    "exp": make_case("exp", "x", make_numpy_pair(np.exp, lambda x, y: y), TRANSPOSED),
    "log": make_case("log", "p", make_numpy_pair(np.log, lambda x, y: 1 / x)),
    "sin": make_case("sin", "x", make_numpy_pair(np.sin, lambda x, y: np.cos(x))),
    "cos": make_case("cos", "x", make_numpy_pair(np.cos, lambda x, y: -np.sin(x))),
    "tanh": make_case("tanh", "x", make_numpy_pair(np.tanh, lambda x, y: 1 - y * y)),
    "sigmoid": make_case(
        "sigmoid", "x", make_numpy_pair(lambda x: 1 / (1 + np.exp(-x)), lambda x, y: y * (1 - y))
    ),
    "relu": make_case("relu", "x", make_numpy_pair(lambda x: np.maximum(x, 0), lambda x, y: y > 0)),
    **{name: make_case(name, "p") for name in ["sqrt", "abs", "log1p", "erf", "arcsin", "arctan"]},
    **{name: make_activation_case(name) for name in ["gelu", "silu", "softplus"]},
    "maximum": make_case("maximum", "xx", layouts=ALL_LAYOUTS),
    "where": make_case("where", "mxx", layouts=ALL_LAYOUTS),
    "clip": OpCase("x", lambda F, x: F.clip(x, -1.0, 1.0)),
    "sum": make_case("sum", "x", (np.sum, lambda g, y, x: broadcast_gradient(g, x))),
    "sum 0": OpCase(
        "x",
        lambda F, x: x.sum(0),
        None,
        (lambda x: x.sum(0), lambda g, y, x: broadcast_gradient(g, x)),
        TRANSPOSED,
    ),
    "mean 1": OpCase(
        "x",
        lambda F, x: x.mean(1),
        numpy=(lambda x: x.mean(1), lambda g, y, x: broadcast_gradient(g[:, None] / x.shape[1], x)),
    ),
    "max": make_case("max", "x", (np.max, lambda g, y, x: [g * (x == y)])),
    "max 0": OpCase(
        "x",
        lambda F, x: x.max(0),
        lambda t, x: x.amax(0),
        (lambda x: x.max(0), lambda g, y, x: [g * (x == y)]),
        TRANSPOSED,
    ),
    "var 1": OpCase(
        "x", lambda F, x: x.var(1), lambda t, x: x.var(1, correction=0), layouts=TRANSPOSED
    ),
    "logsumexp 1": OpCase("x", lambda F, x: F.logsumexp(x, 1), layouts=TRANSPOSED),
    "cumsum 1": OpCase("x", lambda F, x: x.cumsum(1)),
    "sort": OpCase("x", lambda F, x: F.sort(x), lambda t, x: x.sort()[0]),
    "softmax": OpCase(
        "x",
        lambda F, x: F.softmax(x, 1),
        numpy=(softmax, lambda g, y, x: [y * (g - (g * y).sum(1, keepdims=True))]),
        layouts=TRANSPOSED,
    ),
    "log_softmax": OpCase(
        "x",
        lambda F, x: F.log_softmax(x, 1),
        numpy=(log_softmax, lambda g, y, x: [g - np.exp(y) * g.sum(1, keepdims=True)]),
    ),
    "cross_entropy": OpCase(
        "xl",
        lambda F, x, t: F.softmax_cross_entropy(x, t),
        lambda torch, x, t: torch.nn.functional.cross_entropy(x, t),
        (
            lambda x, t: -log_softmax(x)[np.arange(len(x)), t].mean(),
            lambda g, y, x, t: [g * cross_entropy(x, t)[1][0]],
        ),
    ),
    "layer_norm": make_case(
        "layer_norm", "xrr", torch=lambda t, x, *p: t.nn.functional.layer_norm(x, x.shape[1:], *p)
    ),
    "rms_norm": make_case(
        "rms_norm", "xr", torch=lambda t, x, g: t.nn.functional.rms_norm(x, x.shape[1:], g, 1e-6)
    ),
    "squared_error": OpCase(
        "xx",
        lambda F, x, t: F.mean_squared_error(x, t),
        lambda torch, x, t: torch.nn.functional.mse_loss(x, t, reduction="sum") / len(x),
    ),
    "sigmoid_cross_entropy": OpCase(
        "xp",
        lambda F, x, t: F.sigmoid_cross_entropy(x, t),
        lambda torch, x, t: torch.binary_cross_entropy_with_logits(x, t).sum() / len(x),
    ),
    "stack": OpCase("xx", lambda F, a, b: F.stack([a, b], 1)),
    "pad": OpCase("x", lambda F, x: F.pad(x, 2), lambda t, x: t.nn.functional.pad(x, (2, 2, 2, 2))),
    "roll": OpCase("x", lambda F, x: F.roll(x, 3, 1)),
    "tile": OpCase("x", lambda F, x: F.tile(x, (2, 1))),
    "tril": make_case("tril"),
    "mask": OpCase("xm", lambda F, x, mask: x[mask], jax=False),  # `jit` needs to know each shape
    "slice": OpCase("x", lambda F, x: x[1:, ::2], layouts=TRANSPOSED),
    "gather": OpCase(
        "xi", lambda F, x, i: x[i], None, (lambda x, i: x[i], scatter_gradient), TRANSPOSED
    ),
    "concatenate": OpCase("xx", lambda F, a, b: F.concatenate([a, b], 1), layouts=TRANSPOSED),
    "reshape": OpCase("x", lambda F, x: x.reshape(-1), layouts=TRANSPOSED),
    "einsum": OpCase("xr", lambda F, a, b: F.einsum("ij,j->i", a, b), layouts=TRANSPOSED),
    "norm": make_case("norm"),
    "solve": OpCase("sr", lambda F, a, b: F.solve(a, b), lambda t, a, b: t.linalg.solve(a, b)),
    "rfft and irfft": OpCase(
        "x",
        lambda F, x: F.irfft(F.rfft(x)),
        lambda t, x: t.fft.irfft(t.fft.rfft(x)),
        layouts=TRANSPOSED,
    ),
}
