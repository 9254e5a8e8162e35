"""Values and gradients of the array ops, real and complex, against PyTorch's."""

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F

torch = pytest.importorskip("torch")
INDICES = np.array([[0, 3], [3, 3], [1, 2]])


def make_pair(name, *args):
    return (lambda x: getattr(F, name)(x, *args)), (lambda x: getattr(torch, name)(x, *args))


COMPLEX_CAPABLE_CASES = {
    **{
        name: make_pair(name, 1)
        for name in ("sum", "mean", "prod", "cumsum", "cumprod", "logsumexp")
    },
    **{name: make_pair(name, 1) for name in ("tril", "triu", "diagonal")},
    "var": (lambda x: x.var(0, ddof=1), lambda x: x.var(0)),
    "std": (lambda x: x.std(1, ddof=1), lambda x: x.std(1)),
    "trace": make_pair("trace"),
    "flip": make_pair("flip", (0,)),
    "roll": make_pair("roll", 3, 1),
    "tile": make_pair("tile", (2, 3)),
    "moveaxis": make_pair("moveaxis", 0, 1),
    "repeat": (lambda x: x.repeat(2, 1), lambda x: x.repeat_interleave(2, 1)),
    "pad": (lambda x: F.pad(x, {1: (1, 2)}), lambda x: torch.nn.functional.pad(x, (1, 2))),
    "concatenate": (lambda x: F.concatenate([x, x[1:]]), lambda x: torch.cat([x, x[1:]])),
    "stack": (lambda x: F.stack(F.split(x, 2, 1)), lambda x: torch.stack(x.chunk(2, 1))),
    "take": (lambda x: x.take(INDICES, 1), lambda x: x[:, INDICES]),
    "gather": (
        lambda x: F.take_along_axis(x, INDICES),
        lambda x: x.gather(1, torch.tensor(INDICES)),
    ),
    "set": (lambda x: x.at[0].set(x[2]), lambda x: x.index_put((torch.tensor(0),), x[2])),
    "add": (lambda x: x.at[[1, 1, 0]].add(x), lambda x: x.index_add(0, torch.tensor([1, 1, 0]), x)),
}
REAL_CASES = {
    "max": (lambda x: x.max(1), lambda x: x.amax(1)),
    "min": (lambda x: x.min(0), lambda x: x.amin(0)),
    "sort": (F.sort, lambda x: x.sort().values),
    "top_k": (lambda x: F.top_k(x, 2)[0], lambda x: x.topk(2).values),
}


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        *((name, 1) for name in COMPLEX_CAPABLE_CASES | REAL_CASES),
        *((name, 1j) for name in COMPLEX_CAPABLE_CASES),
    ],
)
def test_value_and_gradient_match_torch(name, unit):
    array = np.random.randn(3, 4) + unit * np.random.randn(3, 4)
    array[1, 2] = 0
    x, tensor = fg.Variable(array), torch.tensor(array, requires_grad=True)
    y, expected = (
        call(v)
        for call, v in zip((COMPLEX_CAPABLE_CASES | REAL_CASES)[name], (x, tensor), strict=True)
    )
    np.testing.assert_allclose(y.data, expected.detach().numpy(), atol=1e-12, strict=True)
    y.grad = np.random.randn(*y.shape) * (1 + unit if y.dtype.kind == "c" else 1)
    expected.backward(torch.tensor(y.grad.data))
    y.backward()
    np.testing.assert_allclose(x.grad.data, tensor.grad.resolve_conj().numpy(), atol=1e-12)
