"""Jacobians and Hessians, as matrices or as products with a vector."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastgrad.autodiff.arguments import check_callable, flatten_tree, match_by_path
from fastgrad.autodiff.gradients import Argnums, grad
from fastgrad.autodiff.pullback import apply_pullback
from fastgrad.autodiff.trace import Trace, copy_if_shared
from fastgrad.core.arrays import get_gradient_dtype
from fastgrad.core.config import RECORDING
from fastgrad.core.pytree import PyTree
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.array.joins import stack
from fastgrad.functions.array.shapes import reshape
from fastgrad.functions.named_axes import get_axis_names, normalize_names
from fastgrad.parameters.layer_base import LayerBase


def flatten_outputs(trace: Trace) -> tuple[PyTree, list[Variable]]:
    """Return the traced function's result and its leaves as Variables, and build their subgraph."""
    outputs = flatten_tree(trace.output)
    ys = [as_operand(y) for y in outputs.leaves]
    trace.build_subgraph(ys)
    return outputs, ys


def as_seeds(context: str, values: Sequence[Any], templates: Sequence[Variable]) -> list[Variable]:
    seeds = [as_operand(v) for v in values]
    for index, (v, template) in enumerate(zip(seeds, templates, strict=True)):
        if v.shape != template.shape:
            raise ValueError(f"{context}: array {index} has shape {v.shape}, not {template.shape}.")
    return seeds


def needs_graph(trace: Trace, seeds: Sequence[Variable]) -> bool:
    return RECORDING.get() and (trace.is_nested or any(v.requires_grad for v in seeds))


def compute_product(
    trace: Trace, roots: list[Variable], seeds: list[Variable], create_graph: bool, is_closed: bool
) -> list[Any]:
    """Return the targets' gradients. If `is_closed`, they depend on nothing but `seeds`."""
    if create_graph and is_closed:
        return trace.fill_zeros(apply_pullback(trace.subgraph, roots, seeds, trace.targets))
    return trace.compute_vjp(roots, seeds, create_graph)


def vjp(f: Callable[..., Any], *xs: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Return ``f(*xs)``, and a function that multiplies a vector by f's Jacobian there.

    That pullback takes a vector with the structure of the value, and returns a tuple with a
    gradient for each of `xs`. It can be called many times, and from several threads.

    Examples
    --------
    >>> y, pullback = fg.vjp(lambda a, b: a * b, np.array([1.0, 2.0]), 3.0)
    >>> pullback(np.array([1.0, 10.0]))
    (array([ 3., 30.]), array(21.))
    """
    trace = Trace(f, xs, None, tuple(range(len(xs))))
    outputs, ys = flatten_outputs(trace)

    def pullback(vector: Any) -> tuple[Any, ...]:
        context = "vjp: the vector must have the structure and shapes of the function's value"
        seeds = as_seeds(context, outputs.flatten_up_to(vector, context), ys)
        create_graph = needs_graph(trace, seeds)
        gradients = compute_product(trace, ys, seeds, create_graph, trace.is_closed)
        return trace.unflatten_gradients(gradients, create_graph)

    values = ys if trace.is_nested else [copy_if_shared(y) for y in ys]
    return outputs.unflatten(trace.unwrap(values, trace.is_nested)), pullback


def jvp(f: Callable[..., Any], xs: Sequence[Any], vs: Sequence[Any]) -> tuple[Any, Any]:
    """Return ``f(*xs)`` and its derivative in the direction `vs`, a pytree like `xs`.

    Examples
    --------
    >>> fg.jvp(lambda a, b: a * b, (np.array([1.0, 2.0]), 3.0), (np.zeros(2), 1.0))
    (array([3., 6.]), array([1., 2.]))
    """
    if not (isinstance(xs, (tuple, list)) and isinstance(vs, (tuple, list))):
        raise TypeError("jvp: xs and vs are tuples with an entry for each argument: (x,), (v,).")
    trace = Trace(f, tuple(xs), None, tuple(range(len(xs))))
    outputs, ys = flatten_outputs(trace)
    context = "jvp: vs must have the structure and shapes of xs"
    primals, values = flatten_tree(tuple(xs)), []
    for leaf, v in zip(primals.leaves, primals.flatten_up_to(tuple(vs), context), strict=True):
        values += (
            [x for _, x in match_by_path(leaf, v, context)] if isinstance(leaf, LayerBase) else [v]
        )
    directions = as_seeds(context, values, trace.targets)
    create_graph = needs_graph(trace, directions)

    # The backward pass is linear in its seeds, so its own backward pass is forward mode.
    seeds = [as_operand(np.ones_like(y._get_array(), get_gradient_dtype(y.dtype))) for y in ys]
    for seed, y in zip(seeds, ys, strict=True):
        seed._names = y.names
    transposed = Trace(lambda us: trace.compute_vjp(ys, us, True), (seeds,), None, 0)
    gxs = transposed.output
    if any(not gx.requires_grad and gx._get_array().any() for gx in gxs):
        raise TypeError(
            "jvp: a Function's backward returns a gradient that is not computed from its "
            "arguments by ops, so it cannot be differentiated."
        )
    transposed.build_subgraph(gxs)
    tangents = compute_product(transposed, gxs, directions, create_graph, trace.is_closed)
    trace.close()
    transposed.close()
    return (
        outputs.unflatten(trace.unwrap(ys, create_graph)),
        outputs.unflatten(trace.unwrap(tangents, create_graph)),
    )


def compute_jacobian(trace: Trace, y: Variable) -> Any:
    rows = []
    for index in np.ndindex(y.shape):
        seed = np.zeros_like(y._get_array(), get_gradient_dtype(y.dtype))
        seed[index] = 1
        rows.append(trace.compute_vjp([y], [seed], trace.is_nested))
    blocks: list[Variable | None] = []
    for i, x in enumerate(trace.targets):
        if x._value is None:
            blocks.append(None)
            continue
        empty = np.zeros_like(x._get_array(), get_gradient_dtype(x.dtype), shape=0)
        block = stack([row[i] for row in rows]) if rows else empty
        names = normalize_names(get_axis_names(y) + get_axis_names(x))
        blocks.append(reshape(block, y.shape + x.shape, names))
    return trace.unflatten_gradients(blocks, trace.is_nested)


def jacobian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """Return a function that computes f's Jacobian, of shape ``value.shape + argument.shape``.

    It takes one backward pass for each element of the value. If the value is a pytree, each of
    its leaves holds a pytree like the argument.

    Examples
    --------
    >>> fg.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    check_callable("jacobian", f)

    def evaluate_jacobian(*args: Any, **kwargs: Any) -> Any:
        trace = Trace(f, args, kwargs, argnums)
        outputs, ys = flatten_outputs(trace)
        if any(y.dtype.kind == "c" for y in ys):
            raise TypeError("jacobian: the value is complex; return F.real and F.imag of it.")
        jacobians = [compute_jacobian(trace, y) for y in ys]
        trace.close()
        return outputs.unflatten(jacobians)

    return evaluate_jacobian


def hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """Return a function that computes the second derivatives of a scalar function.

    Examples
    --------
    >>> fg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
    check_callable("hessian", f)
    return jacobian(grad(f, argnums), argnums)


def hvp(f: Callable[[Any], Any], x: Any, v: Any) -> Any:
    """Return the Hessian of a scalar function at x, times v, without forming the Hessian.

    Examples
    --------
    >>> fg.hvp(lambda x: x[0] ** 2 * x[1], np.array([2.0, 3.0]), np.array([1.0, 0.0]))
    array([6., 4.])
    """
    return vjp(grad(f), x)[1](v)[0]
