"""NumPy's functions that select, join and rearrange elements, on Variables."""

from typing import Any

import numpy as np

import fastgrad.functions as F
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.array.padding import PAD_MODES
from fastgrad.functions.array.shapes import as_shape, resolve_axis_or_ravel
from fastgrad.functions.named_axes import resolve_axes
from fastgrad.interop.dispatch import (
    IMPLEMENTATIONS,
    AnyCallable,
    UnsupportedArgumentError,
    implements,
    unwrap_variables,
)
from fastgrad.interop.ops import Evaluate
from fastgrad.interop.promotion import cast, cast_operands, get_result_dtype


@implements(np.copy)
def copy(a: Variable, order: str = "K") -> Variable:
    if order not in ("K", "C"):
        raise UnsupportedArgumentError(f"order={order!r}")
    return F.copy(a) if order == "K" else F.reshape(F.copy(F.ravel(a)), a.shape, a.names)


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Variable:
    if dtype is not None:
        arrays = cast_operands("concatenate", arrays, dtype, "same_kind")
    return F.concatenate(arrays, axis)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Variable:
    if dtype is not None:
        arrays = cast_operands("stack", arrays, dtype, "same_kind")
    return F.stack(arrays, axis)


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C") -> Variable:
    if order not in ("C", "F"):
        raise UnsupportedArgumentError(f"order={order!r}")
    return F.reshape(a, shape) if order == "C" else a.T.reshape(as_shape("reshape", shape)[::-1]).T


def expand_to_ndim(ndim: int, x: Any) -> Variable:
    x = as_operand(x)
    if ndim == 3 and x.ndim < 3:
        return F.expand_dims(expand_to_ndim(2, x), 2)
    return F.expand_dims(x, tuple(range(ndim - x.ndim))) if x.ndim < ndim else x


def expand_all_to_ndim(ndim: int, xs: tuple[Any, ...]) -> Any:
    return (
        expand_to_ndim(ndim, xs[0])
        if len(xs) == 1
        else tuple([expand_to_ndim(ndim, x) for x in xs])
    )


@implements(np.hstack)
def hstack(tup: Any) -> Variable:
    parts = [expand_to_ndim(1, x) for x in tup]
    return F.concatenate(parts, int(parts[0].ndim > 1))


@implements(np.column_stack)
def column_stack(tup: Any) -> Variable:
    return F.concatenate([x if np.ndim(x) > 1 else expand_to_ndim(2, x).T for x in tup], 1)


@implements(np.block)
def block(arrays: Any) -> Variable:
    def get_depth(x: Any) -> int:
        return 1 + get_depth(x[0]) if isinstance(x, list) else 0

    def get_max_ndim(x: Any) -> int:
        return max(map(get_max_ndim, x)) if isinstance(x, list) else np.ndim(x)

    def concatenate_level(x: Any, level: int) -> Variable:
        if get_depth(x) != level:
            raise ValueError("block: the lists are not all nested to the same depth.")
        if level:
            return F.concatenate([concatenate_level(part, level - 1) for part in x], -level)
        return F.expand_dims(x, tuple(range(ndim - np.ndim(x))))

    ndim = max(get_depth(arrays), get_max_ndim(arrays))
    return concatenate_level(arrays, get_depth(arrays))


def apply_to_indices(function: AnyCallable, x: Any, axis: Any, selection: Any) -> tuple[Any, ...]:
    """Return `x`, the number of `axis`, and ``function(indices along that axis, selection)``."""
    x, number = resolve_axis_or_ravel(function.__name__, x, axis)
    # `selection` determines the output shapes, so it is read on the host, as a shape is.
    selection = selection.tolist() if isinstance(selection, Variable) else selection
    return x, number, function(np.arange(x.shape[number]), selection)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Variable:
    if np.ndim(condition) != 1:
        raise ValueError(f"compress: condition must be 1-D, but has shape {np.shape(condition)}.")
    return F.take(a, Evaluate(np.flatnonzero, ())(F.rename(condition)), axis)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Variable]:
    x, axis, parts = apply_to_indices(np.array_split, ary, axis, indices_or_sections)
    return [F.take(x, part, axis) for part in parts]


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Variable:
    x, axis, kept = apply_to_indices(np.delete, arr, axis, obj)
    return F.take(x, kept, axis)


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Variable:
    first, second = resolve_axes("rot90", m, axes)
    for _ in range(k % 4):
        m = F.swapaxes(F.flip(m, second), first, second)
    return m


@implements(np.pad)
def pad(
    array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None
) -> Variable:
    if mode not in PAD_MODES:
        raise UnsupportedArgumentError(f"mode={mode!r}")
    if constant_values is None:
        return F.pad(array, pad_width, mode)
    if mode != "constant" or np.ndim(constant_values):
        raise UnsupportedArgumentError(f"mode={mode!r} and constant_values={constant_values!r}")
    return F.pad(array, pad_width, mode, constant_values)


@implements(np.diag)
def diag(v: Variable, k: int = 0) -> Variable:
    if v.ndim == 2:
        return F.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag: expected a vector or a matrix, but got shape {v.shape}.")
    zeros, indices = np.zeros_like(v, shape=(len(v) + abs(k),) * 2), np.arange(len(v))
    return F.set_at(zeros, (indices + max(-k, 0), indices + max(k, 0)), v)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Variable, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple([F.broadcast_to(x, shape) for x in args])


@implements(np.meshgrid)
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Variable, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}.")
    indices = list(range(len(xi)))
    if indexing == "xy":
        indices[:2] = indices[:2][::-1]
    grids = [
        F.reshape(x, [-1 if axis == grid_axis else 1 for axis in range(len(xi))])
        for x, grid_axis in zip(xi, indices, strict=True)
    ]
    return tuple(grids) if sparse else broadcast_arrays(*grids)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if not isinstance(fill_value, Variable):
        return np.full_like(unwrap_variables(a), fill_value, dtype, shape=shape)
    fill = cast(fill_value, a.dtype if dtype is None else dtype)
    return F.copy(F.broadcast_to(fill, a.shape if shape is None else shape))


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    return F.where(condition, *choices) if choices else np.nonzero(condition)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Variable:
    dtype = get_result_dtype(*choicelist, default)
    y = cast(default, dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        y = F.where(condition, cast(choice, dtype), y)
    return y


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Variable:
    return F.sort(a, axis)  # a stable sort satisfies every `kind`


IMPLEMENTATIONS.update(
    {
        np.astype: lambda x, dtype, *, copy=True: (F.copy(x) if copy else x).astype(dtype),
        np.ravel: lambda a, order="C": reshape(a, -1, order) if order != "C" else F.ravel(a),
        np.transpose: lambda a, axes=None: F.transpose(a, axes),
        np.matrix_transpose: lambda x: x.mT,
        np.swapaxes: lambda a, axis1, axis2: F.swapaxes(a, axis1, axis2),
        np.moveaxis: lambda a, source, destination: F.moveaxis(a, source, destination),
        np.squeeze: lambda a, axis=None: F.squeeze(a, axis),
        np.expand_dims: lambda a, axis: F.expand_dims(a, axis),
        np.broadcast_to: lambda array, shape: F.broadcast_to(array, shape),
        np.flip: lambda m, axis=None: F.flip(m, axis),
        np.flipud: lambda m: F.flip(m, 0),
        np.fliplr: lambda m: F.flip(m, 1),
        np.roll: lambda a, shift, axis=None: F.roll(a, shift, axis),
        np.tile: lambda A, reps: F.tile(A, reps),
        np.repeat: lambda a, repeats, axis=None: F.repeat(a, repeats, axis),
        np.tril: lambda m, k=0: F.tril(m, k),
        np.triu: lambda m, k=0: F.triu(m, k),
        np.diagonal: lambda a, offset=0, axis1=0, axis2=1: F.diagonal(a, offset, axis1, axis2),
        np.diagflat: lambda v, k=0: diag(F.ravel(v), k),
        np.take: lambda a, indices, axis=None: F.take(a, indices, axis),
        np.take_along_axis: lambda arr, indices, axis=-1: F.take_along_axis(arr, indices, axis),
        np.extract: lambda condition, arr: compress(F.ravel(condition), arr),
        np.vstack: lambda tup: F.concatenate([expand_to_ndim(2, x) for x in tup]),
        np.dstack: lambda tup: F.concatenate([expand_to_ndim(3, x) for x in tup], 2),
        np.append: lambda arr, values, axis=None: F.concatenate([arr, values], axis),
        np.split: lambda ary, indices_or_sections, axis=0: F.split(ary, indices_or_sections, axis),
        np.vsplit: lambda ary, indices_or_sections: F.split(ary, indices_or_sections),
        np.hsplit: lambda ary, indices_or_sections: F.split(
            ary, indices_or_sections, int(np.ndim(ary) > 1)
        ),
        np.dsplit: lambda ary, indices_or_sections: F.split(ary, indices_or_sections, 2),
        np.atleast_1d: lambda *arys: expand_all_to_ndim(1, arys),
        np.atleast_2d: lambda *arys: expand_all_to_ndim(2, arys),
        np.atleast_3d: lambda *arys: expand_all_to_ndim(3, arys),
        np.unstack: lambda x, *, axis=0: tuple(F.unstack(x, axis)),
    }
)
