"""`Optimizer`, the base class of update rules."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from fastgrad._kernels.drivers.optimizer_update import UpdateRule
from fastgrad._kernels.types import Array
from fastgrad.functions.assignment import ASSIGN
from fastgrad.optimizers.aliasing import unshare_gradients
from fastgrad.optimizers.functional import copy_params
from fastgrad.optimizers.hooks import PLACEHOLDER_FLAG, WeightDecay
from fastgrad.optimizers.step import (
    bind_placeholders,
    copy_all,
    find_params_to_update,
    unbind_placeholders,
    update_params,
)
from fastgrad.optimizers.targets import validate_target
from fastgrad.parameters.layer_base import LayerBase
from fastgrad.parameters.parameter import Parameter
from fastgrad.parameters.search import clear_grads, find_params

LearningRate = float | Callable[[int], float]


class Optimizer:
    """Updates Parameters from their gradients. For a custom rule, override `update_one`.

    Attributes
    ----------
    t : int
        The number of completed updates.
    hooks : list of callable
        Called with the list of Parameters that have gradients, before each update.
    state : dict
        For each Parameter, the tuple of state arrays of a built-in rule.
    """

    rule: UpdateRule
    _borrows_parameters = True

    def __init__(self, lr: LearningRate = 0.01) -> None:
        self.target: Any = None
        self.hooks: list[Callable[[list[Parameter]], Any]] = []
        self.state: dict[Any, tuple[Array, ...]] = {}
        self.t = 0
        self.lr = lr
        # `apply` returns new arrays at each step, so hooks and `state` identify them by these.
        self._placeholders: list[Parameter] = []
        self._placeholder_indices: dict[int, int] = {}

    @property
    def lr(self) -> Any:
        """The learning rate of the next update. Assign a number, or a function of the step."""
        return self._lr(self.t) if callable(self._lr) else self._lr

    @lr.setter
    def lr(self, value: LearningRate) -> None:
        if isinstance(value, (LayerBase, Iterator, list, tuple, dict, str)):
            raise TypeError(
                f"{type(self).__name__}: the learning rate must be a number or a function of the "
                f"step, not a {type(value).__name__}. Pass the Parameters to setup(model)."
            )
        if value != value:
            raise ValueError(f"{type(self).__name__}: the learning rate is NaN.")
        self._lr = value

    def setup(self, target: Any) -> Self:
        """Train the Parameters of a Layer, or of a pytree of Layers and Parameters."""
        target = validate_target("setup", target)
        if not isinstance(target, LayerBase) and not find_params(target):
            raise TypeError(
                f"setup: found no Parameter in this {type(target).__name__}. Pass a Layer or "
                "Parameters; for plain arrays, use apply(params, grads)."
            )
        self.target = target
        return self

    def add_hook(self, f: Callable[[list[Parameter]], Any]) -> None:
        """Call `f` with the Parameters that have gradients, before each update."""
        self.hooks.append(f)

    def cleargrads(self) -> None:
        """Set the gradient of every Parameter of the target to None."""
        clear_grads(self.target)

    def update(self) -> None:
        """Take one step on each Parameter that has a gradient."""
        if self.target is None:
            raise RuntimeError("update: the optimizer has no target yet; call setup(model) first.")
        self._run_step(find_params_to_update(self.target), self._has_custom_rule())

    def apply(self, params: Any, grads: Any) -> Any:
        """Return the parameters after one step, as new values. It needs no `setup`.

        State such as momentum is kept by position, so use one optimizer for each pytree.

        Parameters
        ----------
        params : pytree of arrays and Layers
            Not modified. A Layer is returned as a copy.
        grads : pytree of the same structure
            As `value_and_grad` returns it.

        Examples
        --------
        >>> fg.optimizers.SGD(0.5).apply({"w": np.ones(2)}, {"w": np.array([1.0, 4.0])})
        {'w': array([ 0.5, -1. ])}
        """
        new_params, copies, gradients = copy_params(params, grads)
        bound = bind_placeholders(self._placeholders, self._placeholder_indices, copies, gradients)
        try:
            if (has_custom_rule := self._has_custom_rule()) or self.hooks:
                self._run_step_with_user_code(bound, has_custom_rule)
            else:
                self._run_step(bound, False)
        finally:
            unbind_placeholders(bound)
        return new_params

    def update_one(self, param: Any) -> None:
        """Take one step on a Parameter, from its `grad`."""
        self._update_params([param], None)

    def settings(self) -> tuple[float, ...]:
        """Return the hyperparameters that `rule` takes for this step."""
        raise NotImplementedError(f"{type(self).__name__} defines no update_one().")

    def _upgrade_version_1(self, attributes: dict[str, Any]) -> None:
        """Convert the attributes of a version 1 checkpoint, where `t` is every step count."""
        attributes.pop("_decay", None)
        attributes["_placeholders"] = attributes.pop("_stand_ins", [])
        attributes["_placeholder_indices"] = {}
        if hasattr(self, "rule") and self.rule.has_step_count:
            for param, state in attributes["state"].items():
                attributes["state"][param] = *state, np.array([attributes["t"]], np.int64)

    def _has_custom_rule(self) -> bool:
        return getattr(self.update_one, "__func__", None) is not Optimizer.update_one

    def _run_step(self, params: list[Parameter], has_custom_rule: bool) -> None:
        weight_decay = None
        if hooks := self.hooks:
            unshare_gradients(params)
            if type(last_hook := hooks[-1]) is WeightDecay and not has_custom_rule:
                hooks, weight_decay = hooks[:-1], last_hook.rate  # fused into the update
            for hook in hooks:
                hook(params)
            if hooks and weight_decay is not None:  # a hook may have assigned gradients
                unshare_gradients(params)
        if has_custom_rule:
            for param in params:
                if param.grad is not None:
                    self.update_one(param)
        else:
            self._update_params(params, weight_decay)
        self.t += 1

    def _run_step_with_user_code(
        self, placeholders: list[Parameter], has_custom_rule: bool
    ) -> None:
        """Run a step of `apply` whose hooks or rule may modify `grad`, or replace `data`."""
        outputs = [param.detach() for param in placeholders]
        for param, grad in zip(placeholders, copy_all([p.grad for p in placeholders]), strict=True):
            param.grad = grad
            setattr(param, PLACEHOLDER_FLAG, True)
        self._run_step(placeholders.copy(), has_custom_rule)
        for param, output in zip(placeholders, outputs, strict=True):
            if param._value is not output._value:
                ASSIGN(output, param)

    def _update_params(self, params: list[Parameter], weight_decay: float | None) -> None:
        hyperparameters = self.settings()  # raises for the base class, which has no `rule`
        update_params(self.rule, params, self.state, hyperparameters, weight_decay)
