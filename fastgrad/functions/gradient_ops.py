"""What the engine needs from the ops: sums and casts of gradients, and its error messages."""

from typing import Any

import numpy as np

from fastgrad._kernels.drivers.copy import add_into
from fastgrad._kernels.reference.precision import is_half
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import get_gradient_dtype
from fastgrad.core.function import Function, Op
from fastgrad.core.op_registry import registry
from fastgrad.core.variable import Variable
from fastgrad.functions.array.shapes import Copy, astype, reshape
from fastgrad.functions.custom_backward import list_array_state, record_custom_backward
from fastgrad.functions.math.arithmetic import Add
from fastgrad.functions.math.broadcasting import get_unbroadcast_op
from fastgrad.functions.math.selections import where
from fastgrad.functions.math.signs import conj, real
from fastgrad.functions.named_axes import assign_names


class AddInPlace(Op):
    differentiable = False
    mutated_inputs = (0,)

    def forward(self, target: Array, term: Array) -> tuple[()]:
        add_into(target, term)
        return ()


def add_promoted(a: Variable, b: Variable) -> Variable:
    """Return a + b in at least float32, since a half-precision sum of many terms would stall."""
    return (astype(a, np.float32) if is_half(a) else a) + b


def add_to_half_grad(grad: Variable, term: Variable) -> Variable:
    """Return grad + term. The result keeps its float32 sum, for the next backward pass."""
    unrounded = vars(grad).get("_float32_sum")
    if unrounded is not None and unrounded.shape == grad.shape:
        grad = where(astype(unrounded, grad.dtype) == grad, unrounded, grad)  # unless modified
    total = add_promoted(grad, term)
    result = unbroadcast_and_cast(total, term, None)
    if not total.requires_grad:
        vars(result)["_float32_sum"] = total
    return result


def unbroadcast_and_cast(gradient: Variable, x: Variable, node: Any) -> Variable:
    """Return a gradient from `node`'s rule in the shape and dtype that x's must have."""
    shape, dtype = x.shape, x.dtype
    if gradient.shape != shape:
        if (op := get_unbroadcast_op(gradient.shape, shape)) is None:
            raise ValueError(
                f"{type(node).__name__}.backward returned a gradient of shape {gradient.shape} "
                f"for an input of shape {shape}."
            )
        gradient = op(gradient)
        if gradient.ndim != len(shape):
            gradient = reshape(gradient, shape)
    if gradient.dtype is dtype and dtype.kind == "f" and type(gradient._value) is not float:
        return gradient
    return astype(gradient if dtype.kind == "c" else real(gradient), get_gradient_dtype(dtype))


def make_modification_error(node: Function, index: int, x: Variable) -> RuntimeError:
    """Describe a change to x, which is at `index` as in `saved_for_backward`."""
    role = f"input {index}" if index >= 0 else f"output {-1 - index}"
    if -index > len(node.outputs) and not isinstance(node, Op):
        role = "an array attribute"
    details = [repr(x.name)] if x.name else []
    details += [] if x._value is None else [f"{x.dtype}, shape {x.shape}"]
    message = (
        f"backward: {role} of {type(node).__name__} ({', '.join(details)}) was modified in place "
        "after the forward pass. Call backward() first, or pass a copy."
    )
    if type(x) is not Variable:  # a Parameter
        message += (
            " If a recurrent state outlives an update, call reset_state() before each sequence, or "
            "loss.unchain_backward() after each backward()."
        )
    return RuntimeError(message)


registry.assign_names, registry.make_modification_error = assign_names, make_modification_error
registry.add, registry.add_in_place, registry.add_promoted = Add(), AddInPlace(), add_promoted
registry.add_to_half_grad = add_to_half_grad
registry.copy, registry.conj, registry.unbroadcast_and_cast = Copy(), conj, unbroadcast_and_cast
registry.record_backward, registry.list_array_state = record_custom_backward, list_array_state
