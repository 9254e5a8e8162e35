"""Copying the values of Parameters out of a model and into it, by their paths."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastgrad import cuda
from fastgrad._kernels.devices import to_same_device
from fastgrad._kernels.types import Array
from fastgrad.autodiff.cursor import matches_pattern
from fastgrad.core.arrays import as_array, is_inexact
from fastgrad.core.variable import Variable
from fastgrad.parameters.layer_base import LayerBase
from fastgrad.parameters.parameter import Parameter
from fastgrad.parameters.search import get_params_by_path
from fastgrad.serialization.formats import Shape

_MAX_LISTED_ITEMS = 20


def get_arrays_by_path(op: str, root: Any) -> dict[str, Array]:
    """Return the array of each Parameter, without copying it."""
    params = get_params_by_path(root)
    if empty := [path for path, param in params.items() if param._value is None]:
        raise ValueError(
            f"{op}: {_format_list(empty)} are uninitialized. Call the model once first, or "
            "pass input sizes to its layers."
        )
    return {path: param._get_array() for path, param in params.items()}


def check_shapes(source: str, root: Any, shapes: Mapping[str, Shape]) -> None:
    """Raise ValueError unless `shapes` has the paths and shapes of the Parameters in `root`."""
    _raise_mismatches(source, _match_params(root, shapes)[1])


def convert_state(
    source: str, root: Any, state: Mapping[str, Any], cast: bool = True
) -> dict[Parameter, Array]:
    """Return a new array for each Parameter, or raise a ValueError that lists every mismatch."""
    values, mismatches = {}, []
    for key, value in state.items():
        try:
            values[key] = value._get_array() if isinstance(value, Variable) else as_array(value)
        except (TypeError, ValueError) as error:
            mismatches.append(f"{key}: {error}")
    _raise_mismatches(source, mismatches)
    params, mismatches = _match_params(root, {key: x.shape for key, x in values.items()})
    arrays: dict[Parameter, Array] = {}
    for key, param in params.items():
        try:
            array = _convert_array(param, cuda.as_numpy(values[key]), cast)
            if param in arrays and not np.array_equal(arrays[param], array, equal_nan=True):
                raise ValueError("it differs from another path of the same Parameter")
            arrays[param] = array
        except (TypeError, ValueError) as error:
            mismatches.append(f"{key}: {error}")
    _raise_mismatches(source, mismatches)
    return arrays


def assign_arrays(arrays: Mapping[Parameter, Array]) -> None:
    """Give each Parameter its new values, in place if possible, so that its views stay tied."""
    for param, array in arrays.items():
        if _is_overwritable(param, array):
            param._get_array_for_write()[...] = array
        else:
            param.data = array
    # Parameters that share memory but have different new values need separate arrays.
    for param, array in arrays.items():
        current = param._get_array()
        if not ((current == array) | ((current != current) & (array != array))).all():
            param.data = array


def copy_like(template: Array, values: Array, dtype: Any) -> Array:
    """Return a copy of `values` with the device and memory layout of `template`."""
    result = np.empty_like(template, dtype)
    result[...] = to_same_device(values, template)
    return result


def _is_overwritable(param: Parameter, array: Array) -> bool:
    if param._value is None or (param.shape, param.dtype) != (array.shape, array.dtype):
        return False
    current = param._get_array()
    return not isinstance(current, np.ndarray) or current.flags.writeable


def _match_params(root: Any, shapes: Mapping[str, Shape]) -> tuple[dict[str, Parameter], list[str]]:
    """Return the Parameter of each key whose shape matches, and a message for each mismatch."""
    params = get_params_by_path(root)
    resolved = {key: params[key] if key in params else _resolve_alias(root, key) for key in shapes}
    resolved_ids = set(map(id, resolved.values()))
    matched, mismatches = {}, []
    if missing := [path for path, param in params.items() if id(param) not in resolved_ids]:
        mismatches.append(f"missing: {_format_list(missing)}")
    if unexpected := [str(key) for key, param in resolved.items() if param is None]:
        mismatches.append(f"not in the model: {_format_list(unexpected)}")
    for key, param in resolved.items():
        if param is None:
            continue
        pattern, _ = param.expected()
        if pattern is None or matches_pattern(shapes[key], pattern):
            matched[key] = param
        else:
            expected = str(pattern).replace("None", "any")
            mismatches.append(f"{key}: shape {shapes[key]} instead of {expected}")
    return matched, mismatches


def _resolve_alias(root: Any, path: Any) -> Parameter | None:
    """Return the Parameter at a path of Layer attributes, or None."""
    node = root
    for name in str(path).split("/"):
        node = vars(node).get(name) if isinstance(node, LayerBase) else None
    return node if isinstance(node, Parameter) else None


def _raise_mismatches(source: str, mismatches: list[str]) -> None:
    if mismatches:
        raise ValueError(
            f"{source} does not match the model, which is unchanged "
            f"({_format_list(mismatches, '; ')}). Build the model as it was when saved."
        )


def _convert_array(param: Parameter, values: Array, cast: bool) -> Array:
    _, dtype = param.expected()
    dtype = np.dtype(dtype) if cast and dtype is not None else values.dtype.newbyteorder("=")
    if (values.dtype.kind == "c" and dtype.kind != "c") or (
        is_inexact(values.dtype) and not is_inexact(dtype)
    ):
        raise TypeError(f"dtype {values.dtype} instead of {dtype}")
    with np.errstate(over="ignore"):
        converted = values.astype(dtype, copy=False)
    if converted is not values and not (
        np.array_equal(np.isfinite(converted), np.isfinite(values))
        if is_inexact(dtype)
        else np.array_equal(converted, values)
    ):
        raise ValueError(f"values too large for {dtype}")
    return copy_like(values if param._value is None else param._get_array(), converted, dtype)


def _format_list(items: list[str], separator: str = ", ") -> str:
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    return separator.join(items[:_MAX_LISTED_ITEMS]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )
