"""The fused ops of recurrent layers, for one time step or for a whole sequence."""

import functools
from typing import Any

from fastgrad._kernels.drivers import recurrent as kernels
from fastgrad._kernels.drivers.recurrent import WEIGHT_LAYOUTS
from fastgrad._kernels.runtime.operands import get_kernel_dtype
from fastgrad._kernels.types import Array
from fastgrad.core.function import FusedOp, Op, dispatch, is_recorded
from fastgrad.core.variable import Variable
from fastgrad.functions import named_axes
from fastgrad.functions.nn.factored_gradient import Block, FactoredGradient
from fastgrad.functions.nn.recurrent_cells import unroll_cell


@functools.lru_cache(256)
def get_weight_blocks(cell: str, in_size: int, size: int) -> tuple[Block, ...]:
    """Locate each weight's gradient in the product of the inputs and the gate gradients."""
    rows: tuple[int | slice, ...] = slice(in_size), in_size, slice(in_size + 1, None)
    return tuple(
        (rows[role], slice(gate * size, (gate + 1) * size)) for gate, role in WEIGHT_LAYOUTS[cell]
    )


class Recurrence(Op):
    """See `run_recurrence`. Its residuals are each step's inputs (x, 1, h) and activations."""

    cell: str
    is_sequence: bool
    saves_steps: bool

    @property
    def residual_count(self) -> int:
        return 2 if self.saves_steps else 0

    def output_names(self, x: Variable, h: Variable, *operands: Variable) -> Any:
        x_names, h_names = named_axes.get_axis_names(x), named_axes.get_axis_names(h)
        names = named_axes.unify_names(self.cell, (x, h), [(*x_names[:-1], None), h_names])
        state_count = len(operands) + 1 - len(WEIGHT_LAYOUTS[self.cell])
        axes = [names] * self.is_sequence + [names[self.is_sequence :]] * state_count
        outputs = list(map(named_axes.normalize_names, axes))
        return outputs if len(outputs) > 1 else outputs[0]

    def forward(self, *arrays: Array) -> tuple[Array, ...]:
        cell, is_sequence, saves_steps = self.params
        return kernels.forward(cell, is_sequence, saves_steps, arrays)

    def backward(self, *gys: Variable) -> list[Any]:
        (cell, is_sequence, _), inputs, with_gx = self.params, self.inputs, self.needs[0]
        op = RecurrenceBackward(cell, is_sequence, with_gx, len(gys))
        *gradients, left, right = dispatch(op, gys + self.residuals + inputs)
        weights = inputs[-len(WEIGHT_LAYOUTS[cell]) :]
        blocks = get_weight_blocks(cell, *weights[0].shape)
        gradients += [FactoredGradient(left, right, weights, blocks)] * len(weights)
        return gradients if with_gx else [None, *gradients]


class RecurrenceBackward(FusedOp):
    """Takes the gys, residuals and inputs of `Recurrence`, and returns the gradients of x (if
    `with_gx`) and of the states, and the two factors of the weights' `FactoredGradient`.
    """

    cell: str
    is_sequence: bool
    with_gx: bool
    gy_count: int

    def forward(self, *arrays: Array) -> tuple[Array, ...]:
        cell, is_sequence, with_gx, n = self.params
        weights = arrays[-len(WEIGHT_LAYOUTS[cell]) :]
        return kernels.backward(
            cell, is_sequence, with_gx, arrays[:n], arrays[n], arrays[n + 1], weights
        )

    def decompose(self, *inputs: Variable) -> list[Variable]:
        _, run_backward = unroll_cell(self.cell, self.is_sequence, *inputs[self.gy_count + 2 :])
        return run_backward(inputs[: self.gy_count], self.with_gx)


def run_recurrence(cell: str, is_sequence: bool, *operands: Variable) -> list[Variable]:
    """Run `cell` on x, its states and its weights, which are in the order of `WEIGHT_LAYOUTS`.

    Return the new states, preceded by h at every step if x `is_sequence`.
    """
    if not (operands[0].size and get_kernel_dtype(*map(Variable._get_array, operands))):
        return unroll_cell(cell, is_sequence, *operands)[0]
    saves_steps = is_recorded(*operands)
    outputs = dispatch(Recurrence(cell, is_sequence, saves_steps), operands)
    if saves_steps:
        return outputs[:-2]
    return outputs if type(outputs) is list else [outputs]
