"""Gradients of scalar functions."""

from collections.abc import Callable, Sequence
from typing import Any

from fastgrad.autodiff.arguments import check_callable
from fastgrad.autodiff.trace import compute_value_and_grad

Argnums = int | Sequence[int]


def value_and_grad(f: Any, argnums: Argnums | Callable[..., Any] = 0, has_aux: bool = False) -> Any:
    """Return a function that computes f's value and gradient, or compute both at once.

    ``value_and_grad(params, build)`` is short for ``value_and_grad(build)(params)``.

    The gradient has the structure of the argument, a pytree of lists, tuples, dicts, dataclasses
    and Layers; a Layer's is a dict by path. It is zero where unused, and no `grad` is modified.
    Results are plain arrays, unless they depend on a Variable that is tracked outside the call.
    Then they are Variables, so that they can be differentiated in turn.

    Parameters
    ----------
    f : callable
        Returns a real scalar.
    argnums : int or sequence of int
        The positional arguments to differentiate by. A sequence gives a tuple of gradients.
    has_aux : bool
        Whether f returns ``(value, extras)``. The result is then ``((value, extras), gradient)``.

    Examples
    --------
    >>> fg.value_and_grad({"a": 2.0, "b": 5.0}, lambda p: p["a"] ** 2 * p["b"])
    (array(20.), {'a': array(20.), 'b': array(4.)})
    """
    if callable(argnums):
        return compute_value_and_grad("value_and_grad", argnums, (f,), None, 0, has_aux)
    check_callable("value_and_grad", f)

    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        return compute_value_and_grad("value_and_grad", f, args, kwargs, argnums, has_aux)

    return value_and_gradient


def grad(f: Any, argnums: Argnums | Callable[..., Any] = 0, has_aux: bool = False) -> Any:
    """Like `value_and_grad`, without the value. With `has_aux` it gives ``(gradient, extras)``.

    Examples
    --------
    >>> fg.grad(fg.grad(lambda x: x**3))(2.0)
    array(12.)
    """
    if callable(argnums):
        return grad(argnums, 0, has_aux)(f)
    check_callable("grad", f)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = compute_value_and_grad("grad", f, args, kwargs, argnums, has_aux)
        return (grads, value[1]) if has_aux else grads

    return gradient
