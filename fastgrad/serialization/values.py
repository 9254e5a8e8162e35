"""Encoding of nested Python values as JSON and a table of arrays, without pickle.

Scalars and lists are plain JSON. Any other value is an object whose only key is a type tag.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastgrad import cuda
from fastgrad._kernels.devices import is_on_gpu
from fastgrad._kernels.types import Array
from fastgrad.core.variable import Variable
from fastgrad.parameters.parameter import Parameter
from fastgrad.serialization.formats import is_npz_dtype
from fastgrad.serialization.state import copy_like
from fastgrad.serialization.weights import CHECKPOINT_PREFIX


class Encoder:
    """Encodes values as JSON trees, and collects their arrays in `arrays`."""

    def __init__(self, params: Mapping[str, Parameter], arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self.paths = {id(param): path for path, param in params.items()}

    def encode(self, value: Any, location: str) -> Any:
        if isinstance(value, np.generic) and not isinstance(value, str):
            return {"scalar": self._store_array(value, location)}
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if isinstance(value, (list, tuple)):
            items = [self.encode(item, f"{location}[{i}]") for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            return {
                "dict": [self._encode_entry(key, item, location) for key, item in value.items()]
            }
        if isinstance(value, Variable):
            if id(value) in self.paths:
                return {"parameter": self.paths[id(value)]}
            tag = "free_parameter" if isinstance(value, Parameter) else "variable"
            key = None if value._value is None else self._store_array(value._get_array(), location)
            return {tag: [key, value.names, value.requires_grad]}
        if isinstance(value, np.ndarray) or is_on_gpu(value):
            return {"array": self._store_array(value, location)}
        raise TypeError(
            f"save_checkpoint: {location} is of type {type(value).__name__}. Convert it to "
            "numbers, strings, arrays or Variables, or lists, tuples and dicts of them."
        )

    def register_params(self, params: list[Parameter], location: str) -> dict[str, Any]:
        """Encode those Parameters without a path, and assign each one for later references."""
        trees = {}
        for param in params:
            if id(param) not in self.paths:
                path = f"{CHECKPOINT_PREFIX}{len(self.paths)}"
                trees[path] = self.encode(param, location)
                self.paths[id(param)] = path
        return trees

    def _encode_entry(self, key: Any, item: Any, location: str) -> list[Any]:
        # Optimizers in DeZero's style key their state by id(param).
        is_param_id = type(key) is int and key in self.paths
        encoded = (
            {"id": self.paths[key]} if is_param_id else self.encode(key, f"a key of {location}")
        )
        return [
            encoded,
            self.encode(item, f"{location}[{key!r}]" if type(key) is str else location),
        ]

    def _store_array(self, value: Any, location: str) -> str:
        array = cuda.as_numpy(value)
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(
                f"save_checkpoint: {location} is a masked array. Save its data and mask."
            )
        if not is_npz_dtype(array.dtype):
            raise TypeError(
                f"save_checkpoint: {location} has dtype {array.dtype}, which npz cannot store. "
                "Cast it to a standard NumPy dtype."
            )
        key = f"{CHECKPOINT_PREFIX}{len(self.arrays)}"
        self.arrays[key] = array
        return key


class Decoder:
    """Decodes the trees of an `Encoder`.

    `values` are the arrays that will be assigned to the Parameters.
    """

    def __init__(
        self,
        arrays: Mapping[str, Array],
        params: Mapping[str, Parameter],
        values: Mapping[Parameter, Array],
    ) -> None:
        self.arrays, self.params, self.values = arrays, dict(params), values

    def register_params(self, trees: Mapping[str, Any]) -> None:
        self.params |= {path: self.decode(tree) for path, tree in trees.items()}

    def decode(self, tree: Any, template: Array | None = None) -> Any:
        """An array with the shape of `template` also gets its device and memory layout."""
        match tree:
            case list():
                return [self.decode(item, template) for item in tree]
            case {"tuple": items}:
                return tuple(self.decode(items, template))
            case {"dict": entries}:
                return {
                    self.decode(k): self.decode(x, self._get_template(k, template))
                    for k, x in entries
                }
            case {"scalar": key}:
                return self.arrays[key][()]
            case {"array": key}:
                array = self.arrays[key]
                has_same_shape = template is not None and template.shape == array.shape
                return copy_like(template, array, array.dtype) if has_same_shape else array
            case {"variable": [key, names, requires_grad]} | {
                "free_parameter": [key, names, requires_grad]
            }:
                variable_class = Variable if "variable" in tree else Parameter
                return variable_class(
                    key and self.arrays[key], names=names, requires_grad=requires_grad
                )
            case {"parameter": path}:
                return self.params[path]
            case {"id": path}:
                return id(self.params[path])
            case dict():
                raise ValueError(f"unknown entry {list(tree)}")
        return tree

    def _get_template(self, key: Any, outer: Array | None) -> Array | None:
        match key:
            case {"parameter": path} | {"id": path}:
                return self.values.get(self.params[path])
        return outer
