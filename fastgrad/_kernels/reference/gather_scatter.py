"""Reference implementations of gather and scatter, for flat indices that are in range."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastgrad._kernels.devices import get_array_module, is_on_gpu, to_same_device
from fastgrad._kernels.reference.precision import is_half
from fastgrad._kernels.types import Array

if TYPE_CHECKING:
    from fastgrad._kernels.drivers.gather_scatter import GatherSpec


def make_numpy_index(x: Array, indices: Array, spec: GatherSpec) -> tuple[Any, ...]:
    """Return the advanced index into x that is equivalent to the flat `indices`."""
    xp, indices = get_array_module(x), to_same_device(indices, x)
    if spec.is_along_axis:
        grid = xp.ix_(*map(xp.arange, x.shape))
        return (*grid[: spec.start], indices, *grid[spec.stop :])
    coordinates: list[Array] = []
    for length in x.shape[spec.stop - 1 : spec.start : -1]:
        indices, remainder = divmod(indices, length)
        coordinates.insert(0, remainder)
    return (*(slice(None),) * spec.start, indices, *coordinates, ...)


def gather(x: Array, indices: Array, spec: GatherSpec) -> Array:
    y = x[make_numpy_index(x, indices, spec)]
    return y.astype(x.dtype.type, copy=not indices.ndim)  # 0-d indices can give a view


@np.errstate(all="ignore")
def scatter_add(target: Array, indices: Array, values: Array, spec: GatherSpec) -> None:
    index = make_numpy_index(target, indices, spec)
    if is_on_gpu(target):
        add_at_on_gpu(target, index, values)
    else:
        np.add.at(target, index, values)


def add_at_on_gpu(target: Array, index: tuple[Any, ...], values: Array) -> None:
    """`numpy.add.at` for every dtype. CuPy's lacks complex numbers and most 8- and 16-bit types."""
    if target.dtype.kind == "c":
        add_at_on_gpu(target.real, index, values.real)
        add_at_on_gpu(target.imag, index, values.imag)
    elif target.itemsize < 4:
        promoted = target.astype(np.float32 if is_half(target) else np.int32)
        add_at_on_gpu(promoted, index, values.astype(promoted.dtype))
        target[...] = promoted
    else:
        get_array_module(target).add.at(target, index, values)


def scatter_set(
    target: Array, indices: Array, values: Array, spec: GatherSpec, is_last: Array | None
) -> None:
    """Write the values where `is_last`, or all. NumPy and CuPy do not order repeated writes."""
    if is_last is not None:
        indices = indices[is_last]
        values = values[(*(slice(None),) * spec.start, to_same_device(is_last, values))]
    target[make_numpy_index(target, indices, spec)] = values
