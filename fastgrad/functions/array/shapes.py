"""Reshaping, transposition and flipping, which return views, and copies and casts."""

import math
import operator
from typing import Any

import numpy as np

from fastgrad._kernels.drivers import copy as copies
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import as_array, is_inexact
from fastgrad.core.config import NAMING
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import named_axes
from fastgrad.functions.masks import LinearOp
from fastgrad.functions.named_axes import Axes, Axis, Names, resolve_axes, resolve_axis


def as_shape(op: str, shape: Any) -> tuple[int, ...]:
    try:
        if type(shape) is tuple or (type(shape) is not int and np.iterable(shape)):
            return tuple(map(operator.index, shape))
        return (operator.index(shape),)
    except TypeError:
        raise TypeError(f"{op}: a shape must consist of integers, but got {shape!r}.") from None


class Reshape(LinearOp):
    shape: tuple[int, ...]

    def output_names(self, x: Variable) -> None:
        return None

    def forward(self, x: Array) -> Array:
        try:
            return copies.reshape(x, self.shape)
        except ValueError:
            raise ValueError(f"reshape: shape {x.shape} cannot become {self.shape}.") from None

    def backward(self, gy: Variable) -> Variable:
        shape = self.inputs[0].shape
        return gy if gy.shape == shape else Reshape(shape)(gy)  # a leaf would have to copy a view


def reshape_with_names(x: Variable, shape: tuple[int, ...], names: Names) -> Variable:
    """Reshape x, and give the result these valid `names` unless names are disabled."""
    y = Reshape(shape)(x)
    if names and NAMING.get():
        y._names = names
    return y


def reshape(x: Any, shape: Any, names: Any = None) -> Variable:
    """Return x's elements, in row-major order, in a new shape.

    One length may be -1. The result's axes have no names unless `names` gives them.
    """
    y = Reshape(as_shape("reshape", shape))(x)
    if names is not None:
        y._names = named_axes.validate_names(names, y)
    return y


def with_names(x: Any, names: Any) -> Variable:
    """Return a view of x whose axes have these names, or none."""
    x = as_operand(x)
    valid_names = None if names is None else named_axes.validate_names(names, x)
    y = Reshape(x.shape)(x)
    y._names = valid_names
    return y


def rename(x: Any, names: Any = None, /, **by_name: str | None) -> Variable:
    """Return a view of x with other axis names.

    `names` lists them all, or maps axes to new names as the keywords do. None removes a name, and
    a call with neither removes every one.

    Examples
    --------
    >>> fg.Variable([[1, 2]], names=("y", "x")).rename(x="col").names
    ('y', 'col')
    """
    x = as_operand(x)
    if not (by_name or isinstance(names, dict)):
        return with_names(x, names)
    changes = named_axes.index_by_axis("rename", x, names, by_name)
    old_names = named_axes.get_axis_names(x)
    return with_names(x, [changes.get(axis, name) for axis, name in enumerate(old_names)])


def ravel(x: Any) -> Variable:
    """Return x's elements along one axis, in row-major order."""
    x = as_operand(x)
    return reshape_with_names(x, (x.size,), x.names if x.ndim == 1 else None)


def resolve_axis_or_ravel(op: str, x: Any, axis: Axis | None) -> tuple[Variable, int]:
    """Return the operand and axis of an op that, as in NumPy, flattens x if `axis` is None."""
    if axis is None:
        return ravel(x), 0
    x = as_operand(x)
    return x, resolve_axis(op, x, axis)


def squeeze(x: Any, axis: Axes = None) -> Variable:
    """Remove the given axes of length 1, or all such axes."""
    x = as_operand(x)
    shape, axes = x.shape, resolve_axes("squeeze", x, axis)
    removed = [i for i in axes if shape[i] == 1]
    if axis is not None and len(removed) != len(axes):
        raise ValueError(
            f"squeeze: axis {axis!r} of {named_axes.describe_type(x)} does not have length 1."
        )
    kept = tuple([n for i, n in enumerate(shape) if i not in removed])
    return reshape_with_names(x, kept, x.names and named_axes.reduce_names(x, removed))


def expand_dims(x: Any, axis: Axes) -> Variable:
    """Insert axes of length 1 at the given positions of the result."""
    x = as_operand(x)
    ndim = x.ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    if axis is None:
        raise TypeError("expand_dims: axis must be the position of the new axis, not None.")
    positions, shape = resolve_axes("expand_dims", x, axis, ndim), list(x.shape)
    for position in sorted(positions):
        shape.insert(position, 1)
    return reshape_with_names(x, tuple(shape), x.names and named_axes.expand_names(x, positions))


def flatten(x: Any) -> Variable:
    """Merge all axes but the first."""
    x = as_operand(x)
    if x.ndim == 0:
        raise ValueError("flatten: x has no first axis to keep.")
    names = x.names and named_axes.select_names(x, [0, 1 if x.ndim == 2 else None])
    return reshape_with_names(x, (x.shape[0], math.prod(x.shape[1:])), names)


class Transpose(LinearOp):
    axes: tuple[int, ...]

    def output_names(self, x: Variable) -> Names:
        return named_axes.select_names(x, self.axes)

    def forward(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def backward(self, gy: Variable) -> Variable:
        return Transpose(tuple(map(self.axes.index, range(len(self.axes)))))(gy)


def transpose(x: Any, axes: Axes = None) -> Variable:
    """Return x with its axes in the given order, or reversed."""
    x = as_operand(x)
    order = resolve_axes("transpose", x, axes)
    if len(order) != x.ndim:
        raise ValueError(
            f"transpose: {axes} does not list every axis of {named_axes.describe_type(x)}."
        )
    return Transpose(order[::-1] if axes is None else order)(x)


def swapaxes(x: Any, axis1: Axis, axis2: Axis) -> Variable:
    """Return x with two axes exchanged."""
    x = as_operand(x)
    a, b = resolve_axis("swapaxes", x, axis1), resolve_axis("swapaxes", x, axis2)
    order = list(range(x.ndim))
    order[a], order[b] = b, a
    return Transpose(tuple(order))(x)


def moveaxis(x: Any, source: Axes, destination: Axes) -> Variable:
    """Return x with the `source` axes at new positions, and the others in their old order."""
    x = as_operand(x)
    moved = resolve_axes("moveaxis", x, source)
    positions = resolve_axes("moveaxis", x, destination)
    if len(moved) != len(positions):
        raise ValueError(
            f"moveaxis: axes {source!r} need one destination each, not {destination!r}."
        )
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for position, axis in sorted(zip(positions, moved, strict=True)):
        order.insert(position, axis)
    return Transpose(tuple(order))(x)


class Flip(LinearOp):
    index: tuple[slice, ...]

    def forward(self, x: Array) -> Array:
        return x[self.index]

    def backward(self, gy: Variable) -> Variable:
        return Flip(self.index)(gy)


def flip(x: Any, axis: Axes = None) -> Variable:
    """Reverse the order of elements along the given axes, or along all."""
    x = as_operand(x)
    axes = resolve_axes("flip", x, axis)
    return Flip(tuple([slice(None, None, -1 if i in axes else 1) for i in range(x.ndim)]))(x)


class Copy(LinearOp):
    def forward(self, x: Array) -> Array:
        return copies.copy(x)

    def backward(self, gy: Variable) -> Variable:
        return gy


def copy(x: Any) -> Variable:
    """Return a differentiable copy of x."""
    return Copy()(x)


class AsType(LinearOp):
    dtype: np.dtype[Any]

    def forward(self, x: Array) -> Array:
        return as_array(copies.astype(x, self.dtype))

    def backward(self, gy: Variable) -> Variable:
        return gy


class AsIntegerType(AsType):
    differentiable = False


def astype(x: Any, dtype: Any) -> Variable:
    """Convert x to another dtype. A conversion to integers or booleans is untracked."""
    x, dtype = as_operand(x), np.dtype(dtype)
    if x.dtype == dtype and hasattr(x._value, "dtype"):  # a Python scalar must become an array
        return x
    return (AsType if is_inexact(dtype) else AsIntegerType)(dtype)(x)


def view_if_parameter(x: Variable) -> Variable:
    """Return x as the result of an op that changes nothing, so that `+=` cannot modify a weight."""
    return x if type(x) is Variable else reshape_with_names(x, x.shape, x.names)


def stop_gradient(x: Any) -> Variable:
    """Return x as a constant, without a copy.

    Examples
    --------
    >>> fg.grad(lambda x: x * F.stop_gradient(x))(3.0)
    array(3.)
    """
    return as_operand(x).detach()
