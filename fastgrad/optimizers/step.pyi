from typing import Any

from fastgrad._kernels.drivers.optimizer_update import UpdateRule
from fastgrad._kernels.types import Array
from fastgrad.core.variable import Variable
from fastgrad.parameters.parameter import Parameter

def find_params_to_update(target: Any) -> list[Parameter]: ...
def update_params(
    rule: UpdateRule,
    params: list[Parameter],
    states: dict[Any, tuple[Array, ...]],
    hyperparameters: tuple[float, ...],
    weight_decay: float | None,
) -> None: ...
def copy_all(operands: list[Any]) -> list[Variable]: ...
def are_matching_array_lists(params: Any, grads: Any) -> bool: ...
def bind_placeholders(
    placeholders: list[Parameter],
    indices: dict[int, int],
    copies: list[Variable],
    grads: list[Any],
) -> list[Parameter]: ...
def unbind_placeholders(placeholders: list[Parameter]) -> None: ...
