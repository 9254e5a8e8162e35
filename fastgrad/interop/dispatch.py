"""`__array_function__`: run a differentiable implementation, run NumPy on the values, or raise."""

import inspect
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import numpy as np

from fastgrad.core.variable import Variable, attach_methods
from fastgrad.functions.named_axes import align_by_name, resolve_axes
from fastgrad.interop.nondifferentiable import NONDIFFERENTIABLE, PAIRWISE, WITH_AXIS

type AnyCallable = Callable[..., Any]

# An implementation declares only the parameters that it supports. Its positional parameters are a
# prefix of NumPy's; `bind_arguments` passes further positional arguments by keyword.
IMPLEMENTATIONS: dict[AnyCallable, AnyCallable] = {}

# Values that do not change a result, for keywords whose signature may not show them as the default.
NEUTRAL_KEYWORDS = {"out": None, "where": True, "dtype": None, "casting": "same_kind", "order": "C"}
# NumPy's sentinel for an omitted argument, which wrappers pass on.
NO_VALUE = inspect.signature(np.sum).parameters["initial"].default


class UnsupportedArgumentError(Exception):
    """An implementation cannot differentiate the call. The message names the argument."""


def implements[F: AnyCallable](*functions: AnyCallable) -> Callable[[F], F]:
    """Register the decorated function as the implementation of NumPy's `functions`."""

    def register(implementation: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def unwrap_variables(x: Any, call_name: str | None = None) -> Any:
    """Replace the Variables in nested lists and tuples by their arrays.

    With `call_name`, the callee may keep or modify the arrays, so a tracked Variable raises.
    """
    if type(x) in (list, tuple):
        return type(x)([unwrap_variables(item, call_name) for item in x])
    if not isinstance(x, Variable):
        return x
    if call_name is None:
        return x._get_array()
    if x.requires_grad:
        raise TypeError(
            f"{call_name} cannot be differentiated, and would drop a Variable's gradient. Pass "
            "x.data or x.item() for the values alone; instead of writing into an array, use "
            "a = a + x, np.stack or x.at[index].set(v)."
        )
    return x.data


def call_on_arrays(
    function: AnyCallable, args: Any, kwargs: dict[str, Any], call_name: str | None
) -> Any:
    keywords = {
        key: unwrap_variables(
            value, f"{function.__name__} with out=" if key == "out" else call_name
        )
        for key, value in kwargs.items()
    }
    return function(*unwrap_variables(args, call_name), **keywords)


@cache
def get_defaults(function: AnyCallable) -> dict[str, Any]:
    """Return the default of each parameter of a NumPy function, in the order of its signature."""
    return {name: p.default for name, p in inspect.signature(function).parameters.items()}


@cache
def inspect_parameters(implementation: AnyCallable) -> tuple[float, Collection[str]]:
    """Return the number of positional parameters of `implementation`, and its keywords."""
    spec = inspect.getfullargspec(implementation)
    return float("inf") if spec.varargs else len(spec.args), {*spec.args, *spec.kwonlyargs}


def move_to_keywords(
    function: AnyCallable, args: Any, kwargs: dict[str, Any], count: int
) -> tuple[Any, dict[str, Any]]:
    """Pass by keyword the positional arguments after the first `count`."""
    names = list(get_defaults(function))[count:]
    return args[:count], dict(zip(names, args[count:], strict=False)) | kwargs


def is_neutral(function: AnyCallable, key: str, value: Any) -> bool:
    """Return whether passing ``key=value`` to `function` equals omitting it."""
    candidates = [d[key] for d in (NEUTRAL_KEYWORDS, get_defaults(function)) if key in d]
    return any(value is x or (type(value) is str and value == x) for x in candidates)


def bind_arguments(
    function: AnyCallable, implementation: AnyCallable, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Return the arguments for `implementation`, or raise if it would ignore one."""
    count, keywords = inspect_parameters(implementation)
    if len(args) > count:
        args, kwargs = move_to_keywords(function, args, kwargs, int(count))
    supported = {}
    for key, value in kwargs.items():
        if value is NO_VALUE:
            continue
        if key in keywords:
            supported[key] = value
        elif not is_neutral(function, key, value):
            raise UnsupportedArgumentError(f"{key}=")
    return args, supported


def dispatch_call(
    name: str,
    function: AnyCallable,
    implementation: AnyCallable | None,
    args: Any,
    kwargs: dict[str, Any],
) -> Any:
    """Run `implementation` if it supports the call, or else NumPy's if no operand is tracked."""
    if implementation is not None:
        try:
            positional, keywords = bind_arguments(function, implementation, args, kwargs)
            return implementation(*positional, **keywords)
        except UnsupportedArgumentError as argument:
            name = f"{name} with {argument}"
    return call_on_arrays(function, args, kwargs, name)


def resolve_named_arguments(
    function: AnyCallable, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Align the operands by axis name, and replace axis names by numbers, for NumPy."""
    if function in PAIRWISE and all(isinstance(x, Variable) for x in args[:2]):
        return (*align_by_name(args[:2]), *args[2:]), kwargs
    if function not in WITH_AXIS:
        return args, kwargs
    call = inspect.signature(function).bind(*args, **kwargs)
    x, axis = call.args[0], call.arguments.get("axis")
    if axis is not None and isinstance(x, Variable):
        numbers = resolve_axes(function.__name__, x, axis)
        call.arguments["axis"] = numbers[0] if len(numbers) == 1 else numbers
    return call.args, call.kwargs


def array_function(self: Variable, func: AnyCallable, types: Any, args: Any, kwargs: Any) -> Any:
    if func not in NONDIFFERENTIABLE:
        name = f"{func.__module__}.{func.__name__}"
        return dispatch_call(name, func, IMPLEMENTATIONS.get(func), args, kwargs)
    if self.names:
        args, kwargs = resolve_named_arguments(func, args, kwargs)
    if len(args) > 1 and "out" in get_defaults(func):
        args, kwargs = move_to_keywords(func, args, kwargs, 1)  # `call_on_arrays` checks `out`
    return call_on_arrays(func, args, kwargs, None)


attach_methods(__array_function__=array_function)
