"""The copies of a pytree of parameters that `Optimizer.apply` updates and returns."""

from copy import deepcopy
from typing import Any

from fastgrad.autodiff.arguments import as_inexact, flatten_tree, match_by_path
from fastgrad.core.config import DIFFERENTIATING
from fastgrad.core.variable import Variable, as_operand
from fastgrad.optimizers.step import are_matching_array_lists, copy_all
from fastgrad.parameters.layer_base import LayerBase
from fastgrad.parameters.parameter import Parameter

ERROR_CONTEXT = "apply: grads must be nested like params"


def copy_params(params: Any, grads: Any) -> tuple[Any, list[Variable], list[Any]]:
    """Return a copy of `params`, a Variable on each of its arrays, and each one's gradient.

    The gradient is None for a frozen Parameter, which thus keeps its position.
    """
    if are_matching_array_lists(params, grads):
        copies = copy_all(params)
        return [copy.data for copy in copies], copies, grads

    tree = flatten_tree(params)
    leaves = []
    gradients: dict[Variable, Any] = {}
    memo: dict[int, Any] = {}  # shared between leaves, so that tied Parameters stay tied
    for leaf, grad in zip(tree.leaves, tree.flatten_up_to(grads, ERROR_CONTEXT), strict=True):
        if not isinstance(leaf, (LayerBase, Variable)):
            (copy,) = copy_all([as_inexact(leaf)])
            leaves.append(copy.data)
            gradients[copy] = check_untracked(as_operand(grad))
            continue
        leaves.append(clone := deepcopy(check_untracked(leaf), memo))
        is_variable = isinstance(clone, Variable)
        for x, gx in [(clone, grad)] if is_variable else match_by_path(clone, grad, ERROR_CONTEXT):
            x.cleargrad()
            is_frozen = isinstance(x, Parameter) and not x.requires_grad
            if not (is_frozen or gx is None):
                gradients[x] = check_untracked(gx)
            gradients.setdefault(x, None)
    return tree.unflatten(leaves), list(gradients), list(gradients.values())


def check_untracked(x: Any) -> Any:
    if isinstance(x, Variable) and x.requires_grad and DIFFERENTIATING.get() is not None:
        raise TypeError(
            "apply: an optimizer step cannot be differentiated. Write it with ops, as in "
            "[p - lr * g for p, g in zip(params, grads)]."
        )
    return x
