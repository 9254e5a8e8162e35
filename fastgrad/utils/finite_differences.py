"""Gradients by finite differences, to test a derivative against."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastgrad._kernels.types import Array
from fastgrad.autodiff.arguments import flatten_tree
from fastgrad.core.backward import compute_gradients
from fastgrad.core.config import RECORDING, Mode
from fastgrad.core.graph import Subgraph
from fastgrad.core.saved import next_sequence_number
from fastgrad.core.variable import Variable, as_operand, as_variable
from fastgrad.cuda import as_numpy, get_array_module
from fastgrad.functions.random_tape import RandomTape

STEP = 1e-5  # near the cube root of float64's precision, where central differences are best


class Evaluator:
    """Calls `f` on `x`, each time with the same draws from `np.random`."""

    def __init__(self, f: Callable[..., Any], x: Variable, args: Any, kwargs: Any) -> None:
        self.f, self.x, self.args, self.kwargs = f, x, args, kwargs
        self.tape = RandomTape()

    def evaluate(self) -> list[Variable]:
        with self.tape.replay(), Mode(RECORDING, True):  # f may call backward() itself
            return [
                as_operand(y)
                for y in flatten_tree(self.f(self.x, *self.args, **self.kwargs)).leaves
            ]

    def evaluate_at(self, index: tuple[int, ...], value: Any) -> list[Array]:
        original = self.x.data[index].item()
        self.x._get_array_for_write()[index] = value
        values = [as_numpy(y).astype(get_double_dtype(y.dtype)) for y in self.evaluate()]
        self.x._get_array_for_write()[index] = original
        return values

    def estimate_gradient(self, weights: list[Any] | None = None) -> Array:
        """Return the gradient of the weighted sum of the outputs, by central differences."""
        gradient = np.zeros(self.x.shape, self.x.dtype)
        for index in np.ndindex(gradient.shape):
            value = self.x.data[index].item()
            step = STEP * max(1, abs(value) * 1e-3)
            for unit in (1, 1j) if gradient.dtype.kind == "c" else (1,):
                upper_values = self.evaluate_at(index, value + step * unit)
                lower_values = self.evaluate_at(index, value - step * unit)
                for i, (upper, lower) in enumerate(zip(upper_values, lower_values, strict=True)):
                    difference = np.sum(
                        (upper - lower) * (1 if weights is None else weights[i].conj())
                    )
                    gradient[index] += unit * difference.real / (2 * step)
        return gradient


def get_double_dtype(dtype: np.dtype[Any]) -> Any:
    return np.complex128 if dtype.kind == "c" else np.float64


@contextmanager
def make_evaluator(f: Callable[..., Any], x: Any, args: Any, kwargs: Any) -> Iterator[Evaluator]:
    """Convert `x` to double precision in place, because `f` may reach it through a Layer."""
    x = as_variable(x)
    data, requires_grad, grad = x.data, x.requires_grad, x.grad
    x.data, x.requires_grad = x._get_array().astype(get_double_dtype(x.dtype)), True
    try:
        yield Evaluator(f, x, args, kwargs)
    finally:
        x.data, x.requires_grad, x.grad = data, requires_grad, grad


def numerical_grad(f: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Array:
    """Return the gradient of ``sum(f(x, *args, **kwargs))``, by central differences in float64.

    Examples
    --------
    >>> fg.utils.numerical_grad(lambda x: x**2, np.array([1.0, 2.0])).round(6)
    array([2., 4.])
    """
    with make_evaluator(f, x, args, kwargs) as evaluator:
        return get_array_module(evaluator.x).asarray(evaluator.estimate_gradient())


def gradient_check(
    f: Callable[..., Any], x: Any, *args: Any, rtol: float = 1e-4, atol: float = 1e-5, **kwargs: Any
) -> bool:
    """Whether the gradient of ``f(x, *args, **kwargs)`` matches finite differences in float64.

    The outputs get random weights. Their plain sum would hide a wrong rule wherever that sum is
    constant, as softmax's is. A mismatch is printed. x and every `grad` are left as they were.

    Examples
    --------
    >>> fg.utils.gradient_check(F.softmax, np.random.randn(2, 3))
    True
    """
    rng = np.random.default_rng(0)
    with make_evaluator(f, x, args, kwargs) as evaluator:
        since, ys, weights = next_sequence_number(), evaluator.evaluate(), []
        for y in ys:
            real, imaginary = rng.standard_normal((2, *y.shape))
            weights.append(np.asarray(real + 1j * imaginary if y.dtype.kind == "c" else real))
        seeds = [get_array_module(evaluator.x).asarray(w) for w in weights]
        (gx,) = compute_gradients(
            Subgraph(ys, [evaluator.x], since), ys, seeds, [evaluator.x], False
        )
        expected = evaluator.estimate_gradient(weights)
    actual = np.zeros_like(expected) if gx is None else as_numpy(gx)
    mismatches = np.argwhere(~np.isclose(actual, expected, rtol, atol))
    if len(mismatches):
        index = tuple(mismatches[0].tolist())
        print(
            f"gradient_check: {len(mismatches)} of {expected.size} elements differ. At {index}, "
            f"backward gives {actual[index]:.6g} and finite differences {expected[index]:.6g}."
        )
    return not len(mismatches)
