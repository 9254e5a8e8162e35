from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass

import pytest

from fastgrad.core.pytree import PyTree, get_children

Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True, slots=True)
class Record:
    left: object
    right: object


class CustomDict(dict):
    pass


@pytest.mark.parametrize(
    "build",
    [
        lambda a, b: [a, None, (b,)],
        lambda a, b: deque([a, b], maxlen=3),
        lambda a, b: {"z": b, "a": a},
        lambda a, b: {"z": a, 1: b},
        lambda a, b: frozendict(z=b, a=a),
        lambda a, b: OrderedDict(z=a, a=b),
        lambda a, b: defaultdict(list, z=b, a=a),
        Pair,
        Record,
    ],
)
def test_unflatten_preserves_container_types_and_key_order(build):
    tree = PyTree(build(1, 2))
    assert tree.leaves == [1, 2]
    assert repr(tree.unflatten([3, 4])) == repr(build(3, 4))
    assert tree.flatten_up_to(build([5], 6), "test") == [[5], 6]


def test_unknown_objects_subclasses_and_leaf_types_are_leaves():
    leaves = ["text", {1}, Record, CustomDict(a=1), Record(1, 2)]
    assert PyTree(leaves, Record).leaves == leaves
    assert list(get_children(CustomDict(a=1))) == [("a", 1)]


def test_structure_is_unaffected_by_later_mutation():
    root = {"a": [1]}
    tree = PyTree(root)
    root["a"].append(2)
    root["b"] = 3
    assert tree.unflatten([4]) == {"a": [4]}


@pytest.mark.parametrize(
    ("root", "other"),
    [([1, 2], [1]), ([1], 1), ({"a": 1}, {"b": 1}), (Record(1, 2), {"left": 1, "right": 2})],
)
def test_flatten_up_to_rejects_another_structure(root, other):
    with pytest.raises(ValueError, match=r"apply: expected .* but got"):
        PyTree(root).flatten_up_to(other, "apply")
