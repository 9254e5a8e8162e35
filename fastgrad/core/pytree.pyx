"""Pytrees: nested containers, flattened to a list of leaves and rebuilt around other leaves."""

from numpy cimport ndarray

import copy
from collections import OrderedDict, defaultdict, deque
from contextlib import suppress
from dataclasses import fields

SEQUENCE_TYPES = list, tuple, deque
MAPPING_TYPES = dict, frozendict, OrderedDict, defaultdict
CONTAINER_TYPES = SEQUENCE_TYPES + MAPPING_TYPES


cpdef object get_children(node):
    """Return the (key, child) pairs of a sequence, mapping or dataclass; None for a leaf."""
    if isinstance(node, CONTAINER_TYPES):
        return node.items() if isinstance(node, MAPPING_TYPES) else enumerate(node)
    if hasattr(type(node), "__dataclass_fields__"):
        return [(field.name, getattr(node, field.name, None)) for field in fields(node)]
    return () if node is None else None


cdef tuple flatten_node(node, list leaves, leaf_types):
    """Return None for a leaf, or else the container, its keys and each child's structure."""
    node_type = type(node)
    if node_type is list or node_type is tuple:
        return node, None, [flatten_node(child, leaves, leaf_types) for child in node]
    is_leaf = node_type is ndarray or node_type is float or isinstance(node, leaf_types)
    if not is_leaf and isinstance(node, CONTAINER_TYPES):
        # Apart from a named tuple, a subclass may have state that rebuilding would lose.
        is_leaf = node_type not in CONTAINER_TYPES and not hasattr(node, "_make")
    if is_leaf or (pairs := get_children(node)) is None:
        leaves.append(node)
        return None
    children = dict(pairs)
    keys = list(children)
    if node_type in MAPPING_TYPES:
        node = node.copy()
        with suppress(TypeError):  # equal dicts must list their leaves in the same order
            keys = keys if node_type is OrderedDict else sorted(keys)
    return node, keys, [flatten_node(children[key], leaves, leaf_types) for key in keys]


cdef object unflatten_node(tuple structure, leaves):
    node, keys, structures = structure
    values = [next(leaves) if x is None else unflatten_node(x, leaves) for x in structures]
    if keys is None:
        return values if type(node) is list else tuple(values)
    if isinstance(node, MAPPING_TYPES):
        return node | dict(zip(keys, values, strict=True))
    if isinstance(node, SEQUENCE_TYPES):
        return deque(values, node.maxlen) if type(node) is deque else node._make(values)
    node = copy.copy(node)  # skips a dataclass's __init__, which may validate or convert
    for key, value in zip(keys, values, strict=True):
        object.__setattr__(node, key, value)
    return node


cdef list match_node(tuple structure, other, str context):
    if structure is None:
        return [other]
    node, keys, structures = structure
    keys = range(len(structures)) if keys is None else keys
    pairs = get_children(other)
    children = dict(pairs or ())
    is_comparable = isinstance(node, CONTAINER_TYPES) or type(other) is type(node)
    if pairs is None or not is_comparable or children.keys() != set(keys):
        actual = type(other).__name__ + ("" if pairs is None else f" with keys {list(children)}")
        raise ValueError(
            f"{context}: expected {type(node).__name__} with keys {list(keys)}, but got {actual}.")
    items = zip(keys, structures, strict=True)
    return [leaf for key, x in items for leaf in match_node(x, children[key], context)]


cdef class PyTree:
    """The `leaves` of `root`, and its structure. None is a container with no leaves.

    Instances of `leaf_types` are leaves even if they are also containers.
    """

    cdef readonly list leaves
    cdef tuple structure

    def __init__(self, root, leaf_types=()):
        self.leaves = []
        self.structure = flatten_node(root, self.leaves, leaf_types)

    def unflatten(self, leaves):
        """Return containers of the same structure around `leaves`."""
        return leaves[0] if self.structure is None else unflatten_node(self.structure, iter(leaves))

    def flatten_up_to(self, other, context):
        """Return the subtree of `other` at each leaf's position. `context` prefixes any error."""
        return match_node(self.structure, other, context)
