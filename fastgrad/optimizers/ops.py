"""The ops through which optimizers and hooks compute."""

import functools
import math

import numpy as np

from fastgrad._kernels.drivers.copy import copy
from fastgrad._kernels.drivers.elementwise import Loop, Program
from fastgrad._kernels.drivers.optimizer_update import UpdateRule
from fastgrad._kernels.drivers.reduce import reduce_program
from fastgrad._kernels.types import Array
from fastgrad.core.function import Op

SQUARE_PROGRAM = Program(1, [(Loop("square"), (0,))])
RESCALE_RULE = UpdateRule("rescale")


class OptimizerUpdate(Op):
    """Updates all Parameters of a step in place, so that dispatch is paid once.

    The inputs are the hyperparameter vector, and then (param, grad, *state) for each Parameter.
    With `has_weight_decay`, the last hyperparameter times `param` is first added to `grad`.
    """

    rule: UpdateRule
    param_count: int
    has_weight_decay: bool
    differentiable = False

    @functools.cached_property
    def mutated_inputs(self) -> tuple[int, ...]:
        stride = self.rule.operand_count
        indices = range(1, 1 + self.param_count * stride)
        return tuple(i for i in indices if self.has_weight_decay or (i - 1) % stride != 1)

    def forward(self, hyperparameters: Array, *arrays: Array) -> tuple[()]:
        self.rule.apply(hyperparameters, arrays, self.has_weight_decay)
        return ()


get_update_op = functools.lru_cache(maxsize=256)(OptimizerUpdate)


class ClipByGlobalNorm(Op):
    """Scales gradients in place to a global norm of at most `max_norm`; returns the old norm."""

    gradient_count: int
    differentiable = False
    takes_mixed_devices = True

    @property
    def mutated_inputs(self) -> range:
        return range(1, 1 + self.gradient_count)

    def forward(self, max_norm: Array, *gradients: Array) -> Array:
        norms = [compute_norm(gradient) for gradient in gradients]
        norm = math.hypot(*norms)
        if not math.isfinite(norm):
            index = int(np.argmax(norms))  # the first NaN, or else the largest
            raise FloatingPointError(
                f"ClipGrad: the norm of gradient {index} (shape {gradients[index].shape}) is "
                f"{norms[index]}, so no Parameter was updated. Find the cause with "
                "fg.detect_nan(), or catch this error to skip the batch."
            )
        factor = float(max_norm) / (norm + 1e-6)
        if factor < 1:
            operands = tuple([x for gradient in gradients for x in (gradient, gradient)])
            RESCALE_RULE.apply(np.array([factor]), operands)
        return np.array(norm)


def compute_norm(x: Array) -> float:
    totals = reduce_program("sum", SQUARE_PROGRAM, (x,), tuple(range(x.ndim)), False)
    if totals is not None and math.isfinite(total := float(totals[0])):
        return math.sqrt(total)
    # The dtype has no kernel, or the squares overflow.
    magnitudes = np.abs(x.astype(np.complex128 if x.dtype.kind == "c" else np.float64))
    scale = float(magnitudes.max()) if x.size else 0.0
    if scale == 0 or not math.isfinite(scale):
        return scale
    return scale * math.sqrt(float(np.square(magnitudes / scale).sum()))


class CopyArrays(Op):
    """Returns an untracked, writable copy of each input."""

    differentiable = False

    def forward(self, *arrays: Array) -> tuple[Array, ...]:
        return tuple(map(copy, arrays))
