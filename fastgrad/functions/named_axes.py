"""Axes by index or by name, and the rules by which names propagate through ops."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from fastgrad.core.variable import Variable

type Names = tuple[str | None, ...] | None
type Axis = SupportsIndex | str
type Axes = Axis | Sequence[Axis] | None


def format_dtype(dtype: np.dtype[Any]) -> str:
    """Return a short name that counts bits, such as ``f32``."""
    if dtype.kind == "b":
        return "bool"
    return {"i": "s", "V": "bf"}.get(dtype.kind, dtype.kind) + str(8 * dtype.itemsize)


def get_axis_names(x: Variable) -> tuple[str | None, ...]:
    """Return an entry for each axis, even if x is unnamed."""
    return x.names or (None,) * x.ndim


def describe_type(x: Variable) -> str:
    """Return the type of x, such as ``f32[y: 2][x: 3]``."""
    axes = zip(get_axis_names(x), x.shape, strict=True)
    return format_dtype(x.dtype) + "".join(
        f"[{name}: {n}]" if name else f"[{n}]" for name, n in axes
    )


def validate_names(names: Any, x: Variable) -> Names:
    """Check the names that a user gave for the axes of x."""
    axis_names = (names,) if isinstance(names, str) else tuple(names)
    if not all(name is None or (isinstance(name, str) and name) for name in axis_names):
        raise TypeError(f"each axis name must be a non-empty string or None, but got {axis_names}.")
    if len(axis_names) != x.ndim:
        raise ValueError(
            f"{describe_type(x)} has {x.ndim} axes, but got {len(axis_names)} names: {axis_names}."
        )
    for name in axis_names:
        if name and axis_names.count(name) > 1:
            raise ValueError(
                f"the name {name!r} is repeated in {axis_names}, given for {describe_type(x)}."
            )
    return normalize_names(axis_names)


def normalize_names(names: Iterable[str | None]) -> Names:
    """Return names as a Variable stores them. A repeated name is dropped."""
    names = tuple(names)
    unique = tuple([name if names.count(name) == 1 else None for name in names])
    return unique if any(unique) else None


def resolve_axis(op: str, x: Variable, axis: Axis, ndim: int | None = None) -> int:
    """Return the non-negative index of an axis of x, or of one among `ndim` axes if given."""
    count = x.ndim if ndim is None else ndim
    if type(axis) is int and -count <= axis < count:
        return axis % count
    if isinstance(axis, str):
        if axis not in (x.names or ()):
            raise ValueError(f"{op}: there is no axis named {axis!r} in {describe_type(x)}.")
        return get_axis_names(x).index(axis)
    try:
        index = operator.index(axis)
    except TypeError:
        raise TypeError(f"{op}: an axis is an integer or a name, not {axis!r}.") from None
    if not -count <= index < count:
        raise ValueError(f"{op}: axis {index} is out of range for {describe_type(x)}.")
    return index % count


def resolve_axes(op: str, x: Variable, axes: Axes, ndim: int | None = None) -> tuple[int, ...]:
    """`resolve_axis` for one axis, several, or None for all."""
    if axes is None:
        return tuple(range(x.ndim))
    if type(axes) is int:
        return (resolve_axis(op, x, axes, ndim),)
    sequence: Any = axes
    if not (isinstance(axes, (tuple, list, range)) or getattr(sequence, "ndim", False)):
        sequence = (axes,)
    indices = tuple([resolve_axis(op, x, axis, ndim) for axis in sequence])
    if len(set(indices)) != len(indices):
        raise ValueError(f"{op}: an axis of {describe_type(x)} is repeated in {tuple(sequence)}.")
    return indices


def index_by_axis(op: str, x: Variable, mapping: Any, by_name: dict[str, Any]) -> dict[int, Any]:
    """Return the values that a dict and keywords give for some axes of x, by axis index."""
    if not (mapping is None or isinstance(mapping, dict)):
        raise TypeError(f"{op}: expected a dict from axes to values, but got {mapping!r}.")
    pairs = [*(mapping or {}).items(), *by_name.items()]
    axes = resolve_axes(op, x, [axis for axis, _ in pairs])
    return {axis: value for axis, (_, value) in zip(axes, pairs, strict=True)}


def select_names(x: Variable, axes: Iterable[int | None]) -> Names:
    """The rule for ops whose result has these axes of x, in this order; None is a new axis."""
    names = get_axis_names(x)
    return normalize_names([None if axis is None else names[axis] for axis in axes])


def reduce_names(x: Variable, axes: Sequence[int], keepdims: bool = False) -> Names:
    """The rule for ops that remove axes."""
    return x.names if keepdims else select_names(x, [i for i in range(x.ndim) if i not in axes])


def expand_names(x: Variable, new_axes: Sequence[int]) -> Names:
    """The rule for ops that put new axes at these indices of the result."""
    names = list(get_axis_names(x))
    for index in sorted(new_axes):
        names.insert(index, None)
    return normalize_names(names)


def unify_names(
    op: str, inputs: Sequence[Variable], parts: Sequence[Sequence[str | None]]
) -> list[Any]:
    """The rule for axes that are paired by position from the right, whose names must not conflict.

    `parts` are the names of those axes, and `inputs` the operands to show in an error.
    """
    names: list[str | None] = [None] * max(map(len, parts))
    for part in parts:
        for index, name in enumerate(part, len(names) - len(part)):
            if name and names[index] not in (None, name):
                types = " and ".join(map(describe_type, inputs))
                raise ValueError(
                    f"{op}: axis {name!r} meets axis {names[index]!r} in {types}. "
                    "Transpose or rename one of them."
                )
            names[index] = names[index] or name
    return names


def find_shared_names(inputs: Sequence[Variable]) -> Names:
    """Return the names if all named operands have the same, and no other has more axes."""
    shared = None
    for x in inputs:
        shared = shared or x._names
    for x in inputs:
        if shared is None or (x._names != shared and (x._names or x.ndim > len(shared))):
            return None
    return shared


def broadcast_names(op: str, inputs: Sequence[Variable]) -> Names:
    """The rule for operands that broadcast together."""
    return find_shared_names(inputs) or normalize_names(
        unify_names(op, inputs, [get_axis_names(x) for x in inputs])
    )


def align_by_name(inputs: Sequence[Variable]) -> tuple[Variable, ...]:
    """Transpose each fully named operand whose names are a subset of the longest one's."""
    if find_shared_names(inputs):
        return tuple(inputs)
    full = [x.names for x in inputs if x.names and all(x.names)]
    order = max(full, key=len, default=())
    return tuple(_transpose_to_names(x, order) for x in inputs)


def assign_names(outputs: Any, names: Any, first_input: Variable) -> None:
    """Give an op's outputs what its `output_names` returned. Residuals beyond them get none."""
    ys = outputs if type(outputs) is list else [outputs]
    if names is NotImplemented:
        names = [first_input._names if y.shape == first_input.shape else None for y in ys]
    elif not (ys is outputs and type(names) is list):
        names = [names]
    for y, output_names in zip(ys, names, strict=False):
        y._names = output_names


def _transpose_to_names(x: Variable, order: tuple[str | None, ...]) -> Variable:
    names = x.names
    if not names or names == order[-len(names) :] or not set(names) <= set(order):
        return x
    x = x.transpose([name for name in order if name in names])
    lengths = dict(zip(get_axis_names(x), x.shape, strict=True))
    return x.reshape([lengths.get(name, 1) for name in order], names=order)
