"""The arguments of transformed functions: pytrees of arrays, numbers, Variables and Layers."""

from typing import Any

import numpy as np

from fastgrad._kernels.types import Array
from fastgrad.core.arrays import as_array, is_inexact
from fastgrad.core.config import DIFFERENTIATING as DIFFERENTIATING
from fastgrad.core.pytree import PyTree
from fastgrad.core.variable import Variable
from fastgrad.parameters.layer_base import LayerBase
from fastgrad.parameters.search import get_params_by_path

LEAF_TYPES = Variable, LayerBase


def check_callable(name: str, f: Any) -> None:
    if not callable(f):
        raise TypeError(f"{name}: expected a function, but got {type(f).__name__}.")


def as_inexact(leaf: Any) -> Array:
    """Return a leaf as a float or complex array. Integers become float64."""
    if isinstance(leaf, str) or callable(leaf):
        raise TypeError(
            f"cannot differentiate by {leaf!r}, which is among the parameters. Pass what is not a "
            "number as another argument of the function."
        )
    array = as_array(leaf)
    return array if is_inexact(array.dtype) else array.astype(np.float64)


def match_by_path(layer: LayerBase, values: Any, context: str) -> list[tuple[Variable, Any]]:
    """Pair each Parameter of `layer` with its entry in `values`, a dict by path."""
    params = get_params_by_path(layer)
    if not isinstance(values, dict) or values.keys() != params.keys():
        actual = list(values) if isinstance(values, dict) else type(values).__name__
        raise ValueError(
            f"{context}: a {type(layer).__name__} needs a dict with the keys {list(params)}, "
            f"but got {actual}."
        )
    return [(param, values[path]) for path, param in params.items()]


def flatten_tree(root: Any) -> PyTree:
    """Flatten the arguments or outputs of a transformed function. A Layer is one leaf."""
    return PyTree(root, LEAF_TYPES)
