"""Detection of Parameters in objects that the search does not enter, such as sets."""

import gc
import types
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from fastgrad.core.function import Function
from fastgrad.core.variable import Variable
from fastgrad.parameters.layer_base import LayerBase
from fastgrad.parameters.parameter import Parameter

# These bound the cost, in each step, of an attribute such as a data set.
MAX_SCANNED_MEMBERS = 64
MAX_SCANNED_OBJECTS = 1024
# Containers nest freely, but a long chain of other objects leads to unrelated models.
MAX_OBJECT_DEPTH = 2

COLLECTION_TYPES = dict, list, tuple, deque, set, frozenset, np.ndarray
CONTAINER_TYPES = *COLLECTION_TYPES, types.SimpleNamespace, Collection
IGNORED_TYPES = (
    *(int, float, str, bytes, type, types.NoneType, Variable, Function),
    *(types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType),
    *(types.GeneratorType, types.FrameType),
)


def get_members(node: Any) -> Iterable[Any]:
    if isinstance(node, np.ndarray):
        return node.flat if node.dtype == object else ()
    if isinstance(node, dict):
        return node.values()
    if isinstance(node, COLLECTION_TYPES):
        return node
    # An optimizer or a hook refers to Parameters that a model owns.
    return () if hasattr(type(node), "_borrows_parameters") else gc.get_referents(node)


def find_hidden_members(root: Any, is_exhaustive: bool) -> Iterator[LayerBase | Parameter]:
    """Yield the Layers and Parameters that a breadth-first search reaches from `root`."""
    max_objects = None if is_exhaustive else MAX_SCANNED_OBJECTS
    max_members = None if is_exhaustive else MAX_SCANNED_MEMBERS
    queue, visited_ids = [(root, 0)], set()
    for node, depth in islice(queue, max_objects):  # the list grows during the loop
        if isinstance(node, (LayerBase, Parameter)):
            yield node
        elif not isinstance(node, IGNORED_TYPES) and id(node) not in visited_ids:
            visited_ids.add(id(node))
            depth += not isinstance(node, CONTAINER_TYPES)
            if depth > MAX_OBJECT_DEPTH:
                continue
            queue += [
                (member, depth)
                for member in islice(get_members(node), max_members)
                # An untracked object, such as a tuple of numbers and arrays, holds no Layer.
                if gc.is_tracked(member) or (type(member) is np.ndarray and member.dtype.hasobject)
            ]


def check_hidden_params(
    root: Any,
    opaque_objects: list[tuple[Any, str]],
    find_params: Callable[[Any], list[Parameter]],
    is_exhaustive: bool,
) -> None:
    """Raise if one of the (object, path) pairs holds trainable Parameters that `root` omits."""
    found = set(find_params(root))
    for node, path in opaque_objects:
        members = [(x, set(find_params(x))) for x in find_hidden_members(node, is_exhaustive)]
        if any(member is root or (found and found < params) for member, params in members):
            continue  # an owner of `root`, such as a trainer, may hold other models too
        for member, params in members:
            if any(param.requires_grad for param in params - found):
                location = f" at {path[1:]!r}" if path else ""
                raise TypeError(
                    f"the {type(node).__name__}{location} holds a {type(member).__name__} that "
                    "would be neither trained nor saved. Keep Layers and Parameters in a Layer, "
                    "list, tuple, deque, dict or dataclass. To exclude them on purpose, set "
                    "requires_grad=False on the Parameters, or store a function that returns them."
                )
