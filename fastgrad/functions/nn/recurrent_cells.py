"""The recurrent cells and their derivatives in ordinary ops: the decomposition of the kernels.

A cell maps its gates' pre-activations and its states to the new states. It also returns its VJP,
which maps their gradients to those of the pre-activations and, directly, of the old states.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastgrad._kernels.drivers.recurrent import WEIGHT_LAYOUTS
from fastgrad.core.variable import Variable
from fastgrad.functions.array.joins import concatenate, stack, unstack
from fastgrad.functions.linalg.matmul import linear
from fastgrad.functions.math.activations import sigmoid
from fastgrad.functions.math.trigonometry import tanh

type Variables = Sequence[Variable]
type CellOutput = tuple[list[Variable], Callable[..., Any]]

FROM_X, BIAS, FROM_H = range(3)  # the roles in WEIGHT_LAYOUTS


def run_elman_cell(gates: Variables, h: Variable) -> CellOutput:
    new_h = tanh(gates[0])
    return [new_h], lambda gh: ([gh * (1 - new_h * new_h)], [0])


def run_lstm_cell(gates: Variables, h: Variable, c: Variable) -> CellOutput:
    (f, i, o), u = map(sigmoid, gates[:3]), tanh(gates[3])
    new_c = f * c + i * u
    tanh_c = tanh(new_c)

    def compute_vjp(gh: Variable, gc: Variable) -> Any:
        gc = gc + gh * o * (1 - tanh_c * tanh_c)
        gf, gi, go = gc * c * f * (1 - f), gc * u * i * (1 - i), gh * tanh_c * o * (1 - o)
        return [gf, gi, go, gc * i * (1 - u * u)], [0, gc * f]

    return [o * tanh_c, new_c], compute_vjp


def run_gru_cell(gates: Variables, h: Variable) -> CellOutput:
    r, z = sigmoid(gates[1]), sigmoid(gates[2])
    n = tanh(gates[0] + r * gates[3])

    def compute_vjp(gh: Variable) -> Any:
        gn = gh * (1 - z) * (1 - n * n)
        return [gn, gn * gates[3] * r * (1 - r), gh * (h - n) * z * (1 - z), gn * r], [gh * z]

    return [n + z * (h - n)], compute_vjp


CELLS: dict[str, Any] = {"RNN": run_elman_cell, "LSTM": run_lstm_cell, "GRU": run_gru_cell}


def unroll_cell(
    cell: str, is_sequence: bool, x: Variable, *operands: Variable
) -> tuple[list[Variable], Callable[[Variables, bool], list[Variable]]]:
    """Return the outputs of `Recurrence`, and a function for those of `RecurrenceBackward`."""
    layout = WEIGHT_LAYOUTS[cell]
    states = list(operands[: -len(layout)])
    weights = dict(zip(layout, operands[-len(layout) :], strict=True))
    gate_indices = range(layout[-1][0] + 1)

    def compute_gate(gate: int, x: Variable, h: Variable) -> Variable:
        from_x, bias, from_h = (weights.get((gate, role)) for role in (FROM_X, BIAS, FROM_H))
        if from_x is None:
            return linear(h, from_h, bias)
        y = linear(x, from_x, bias)
        return y if from_h is None else y + linear(h, from_h)

    def backpropagate(gate_gradients: Variables, role: int) -> Variable:
        terms = [gate_gradients[gate] @ weights[gate, r].T for gate, r in layout if r == role]
        return functools.reduce(operator.add, terms)

    xs, hs, vjps = unstack(x) if is_sequence else [x], [states[0]], []
    for step_x in xs:
        gates = [compute_gate(gate, step_x, states[0]) for gate in gate_indices]
        states, vjp = CELLS[cell](gates, *states)
        hs.append(states[0])
        vjps.append(vjp)

    def run_backward(gys: Variables, with_gx: bool) -> list[Variable]:
        gstates, step_gys = list(gys[is_sequence:]), unstack(gys[0]) if is_sequence else ()
        ones = np.ones((*hs[0].shape[:-1], 1), gys[0].dtype)
        gxs, left, right = [], [], []
        for step in reversed(range(len(xs))):
            if is_sequence:
                gstates[0] = gstates[0] + step_gys[step]
            gate_gradients, gstates = vjps[step](*gstates)
            gstates[0] = gstates[0] + backpropagate(gate_gradients, FROM_H)
            if with_gx:
                gxs.append(backpropagate(gate_gradients, FROM_X))
            left.append(concatenate([xs[step], ones, hs[step]], -1))
            right.append(concatenate(gate_gradients, -1))
        factors = [stack(rows[::-1]).reshape(-1, rows[0].shape[-1]) for rows in (left, right)]
        return [*([stack(gxs[::-1])] if gxs and is_sequence else gxs), *gstates, *factors]

    return [stack(hs[1:]), *states] if is_sequence else states, run_backward
