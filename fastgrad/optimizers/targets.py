"""Validation of the Layers and Parameters that an optimizer or a hook is given."""

from collections.abc import Iterator, Mapping
from typing import Any

from fastgrad.core.pytree import get_children
from fastgrad.core.variable import Variable
from fastgrad.parameters.layer_base import LayerBase
from fastgrad.parameters.parameter import Parameter
from fastgrad.parameters.search import check_all_params_found, find_params


def validate_target(caller: str, target: Any) -> Any:
    """Return `target` in a form that every step can search, or raise if part would be ignored."""
    if isinstance(target, Iterator) and not isinstance(target, LayerBase):
        target = list(target)
    pending, visited = [target], {}
    while pending:
        node = pending.pop()
        if id(node) not in visited and not isinstance(node, (LayerBase, Parameter)):
            visited[id(node)] = node
            check_node(caller, node)
            pending += [child for _, child in get_children(node) or ()]
    check_all_params_found(target)
    return target


def check_node(caller: str, node: Any) -> None:
    if isinstance(node, Mapping) and "params" in node:
        options = [key for key, value in node.items() if key != "params" and not find_params(value)]
        if options:
            raise TypeError(
                f"{caller}: parameter groups are not supported, so {options} would be ignored. "
                "Use one optimizer for each group."
            )
    if isinstance(node, Iterator):
        raise TypeError(
            f"{caller}: a nested {type(node).__name__} would be exhausted after one step. Pass the "
            "Layer itself, or list(layer.params())."
        )
    if isinstance(node, Variable) and node.requires_grad:
        raise TypeError(
            f"{caller}: a Variable is not a Parameter, so it would be ignored. Create it with "
            "fg.Parameter(data)."
        )
