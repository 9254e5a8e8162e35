"""Hooks for `Optimizer.add_hook`, which modify gradients just before the update."""

from typing import Any

import numpy as np

from fastgrad._kernels.drivers.optimizer_update import SGD_RULE
from fastgrad.optimizers.aliasing import unshare_gradients
from fastgrad.optimizers.ops import ClipByGlobalNorm, get_update_op
from fastgrad.optimizers.targets import validate_target
from fastgrad.parameters.parameter import Parameter
from fastgrad.parameters.search import clear_grads, find_params

PLACEHOLDER_FLAG = "_is_placeholder"  # set on the Parameters that hooks receive under `apply`


class WeightDecay:
    """Adds ``rate * p`` to the gradient of each Parameter p."""

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def __call__(self, params: list[Parameter]) -> None:
        unshare_gradients(params)
        for param in params:
            if param.grad is not None:  # it is SGD with the parameter and the gradient swapped
                get_update_op(SGD_RULE, 1, False)(np.array([-self.rate]), param.grad, param)


class ClipGrad:
    """Scales all gradients by one factor, so that their global L2 norm is at most `max_norm`.

    A NaN or infinite norm raises FloatingPointError, before any Parameter is updated.
    """

    def __init__(self, max_norm: float) -> None:
        if not max_norm > 0:
            raise ValueError(f"ClipGrad: max_norm must be positive, not {max_norm}.")
        self.max_norm = max_norm
        self._norm: Any = None

    @property
    def norm(self) -> float:
        """The global norm at the last step, before clipping."""
        return 0.0 if self._norm is None else self._norm.item()

    def __call__(self, params: list[Parameter]) -> None:
        unshare_gradients(params)
        gradients = [param.grad for param in params if param.grad is not None]
        self._norm = ClipByGlobalNorm(len(gradients))(np.array(self.max_norm), *gradients)


class FreezeParam:
    """Clears the gradients of the given Layers and Parameters, so that they are not updated."""

    _borrows_parameters = True

    def __init__(self, *layers: Any) -> None:
        self.layers = [validate_target("FreezeParam", layer) for layer in layers]
        for layer in self.layers:
            if not find_params(layer):
                raise TypeError(f"FreezeParam: found no Parameter in this {type(layer).__name__}.")

    def __call__(self, params: list[Parameter]) -> None:
        if params and hasattr(params[0], PLACEHOLDER_FLAG):
            raise TypeError(
                "FreezeParam cannot be used with apply(), which updates copies of the parameters. "
                "Set requires_grad=False on a Parameter, or use F.stop_gradient on an array."
            )
        clear_grads(self.layers)
        params[:] = [param for param in params if param.grad is not None]  # for the later hooks
