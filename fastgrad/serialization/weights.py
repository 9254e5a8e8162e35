"""Weight files: the values of a model's Parameters in npz or safetensors format."""

import os
from collections import Counter, deque
from typing import Any

import numpy as np

from fastgrad import cuda
from fastgrad._kernels.types import Array
from fastgrad.parameters.layer_base import LayerBase
from fastgrad.parameters.parameter import Parameter
from fastgrad.parameters.search import (
    check_all_params_found,
    find_layers,
    find_params,
    get_params_by_path,
)
from fastgrad.serialization.atomic import StrPath
from fastgrad.serialization.formats import ArrayFile, open_array_file, write_npz, write_safetensors
from fastgrad.serialization.state import (
    assign_arrays,
    check_shapes,
    convert_state,
    get_arrays_by_path,
)

CHECKPOINT_PREFIX = "#"  # starts each key of a checkpoint that is not a weight
_MIN_PATH_LIMIT = 16


def is_weight_key(key: str) -> bool:
    return not key.startswith(CHECKPOINT_PREFIX)


def get_host_weights(op: str, root: Any) -> dict[str, Array]:
    """Return the values of each Parameter as NumPy arrays, by their keys in a file."""
    check_all_params_found(root)
    arrays = get_arrays_by_path(op, root)
    if reserved := [key for key in arrays if not is_weight_key(key)]:
        raise ValueError(
            f"{op}: the path {reserved[0]!r} has the reserved prefix {CHECKPOINT_PREFIX!r}. "
            "Rename that attribute or key."
        )
    return {key: cuda.as_numpy(array) for key, array in arrays.items()}


def save_weights(root: Any, path: StrPath) -> None:
    arrays = get_host_weights("save_weights", root)
    if os.fspath(path).endswith(".safetensors"):
        write_safetensors(path, arrays)
        return
    # Other npz readers do not support bfloat16.
    arrays = {
        k: x.astype(np.float32) if x.dtype.name == "bfloat16" else x for k, x in arrays.items()
    }
    aliases = {alias: arrays[key] for alias, key in _find_aliases(root).items()}
    write_npz(_add_npz_suffix(path), arrays | aliases)


def load_weights(root: Any, path: StrPath) -> None:
    if not os.path.isfile(os.path.expanduser(path)) and os.path.isfile(_add_npz_suffix(path)):
        path = _add_npz_suffix(path)
    with open_array_file(path) as file:
        assign_arrays(read_weights(f"load_weights: {path}", root, file))


def read_weights(
    source: str, root: Any, file: ArrayFile, cast: bool = True
) -> dict[Parameter, Array]:
    """Return `convert_state` of the weights in a file. Shapes are checked before decompression."""
    check_shapes(source, root, {k: x for k, x in file.shapes.items() if is_weight_key(k)})
    # Whatever the compression ratio, a file may be as large as the model in float64.
    model_bytes = sum(8 * param.size for param in find_params(root) if param._value is not None)
    return convert_state(source, root, file.read_arrays(is_weight_key, model_bytes), cast)


def _find_aliases(root: Any) -> dict[str, str]:
    """Map each additional attribute path of a shared Parameter to its primary path.

    DeZero reads a shared Parameter under every path. Their number can be exponential in the number
    of layers, so there are no aliases if any object has more paths than both `_MIN_PATH_LIMIT`
    and the largest number of attributes that refer to one object.
    """
    members = [member for _, layer in find_layers(root) for member in vars(layer).values()]
    reference_counts = Counter(id(x) for x in members if isinstance(x, (LayerBase, Parameter)))
    path_limit = max([_MIN_PATH_LIMIT, *reference_counts.values()])
    primary_paths = {id(param): path for path, param in get_params_by_path(root).items()}
    aliases, path_counts = {}, Counter[int]()
    queue: deque[tuple[Any, str, tuple[int, ...]]] = deque([(root, "", (id(root),))])
    while queue:
        layer, prefix, ancestors = queue.popleft()
        for name, member in vars(layer).items():
            if not isinstance(member, (LayerBase, Parameter)) or id(member) in ancestors:
                continue
            path_counts[id(member)] += 1
            if path_counts[id(member)] > path_limit:
                return {}
            if isinstance(member, LayerBase):
                queue.append((member, f"{prefix}{name}/", (*ancestors, id(member))))
            elif prefix + name != primary_paths[id(member)]:
                aliases[prefix + name] = primary_paths[id(member)]
    return aliases


def _add_npz_suffix(path: StrPath) -> str:
    return os.path.expanduser(path).removesuffix(".npz") + ".npz"  # as np.savez does
