"""Recurrent layers, which keep a hidden state between calls."""

from typing import Any, ClassVar

import numpy as np

from fastgrad.core.arrays import get_gradient_dtype
from fastgrad.core.config import no_grad
from fastgrad.core.variable import Variable, as_operand, wrap_output
from fastgrad.functions import broadcast_to, sigmoid, stack, tanh
from fastgrad.functions.nn.recurrent import run_recurrence
from fastgrad.layers.initialization import validate_size
from fastgrad.layers.layer import Layer
from fastgrad.layers.linear import Linear


class Recurrent(Layer):
    """Base class of RNN, LSTM and GRU. A state of None is treated as zeros."""

    _cell: ClassVar[str]
    _state_names: ClassVar[tuple[str, ...]] = ("h",)
    _input_projections: ClassVar[tuple[str, ...]]
    _unbiased_projections: ClassVar[tuple[str, ...]]
    _custom_members: frozenset[str] = frozenset()  # those that the fused op cannot compute
    h: Any

    def __init__(self, hidden_size: int, in_size: int | None, dtype: Any) -> None:
        self.hidden_size = validate_size(self, "hidden_size", hidden_size)
        for name in self._input_projections:
            setattr(self, name, Linear(hidden_size, dtype=dtype, in_size=in_size))
        self.reset_state()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name.startswith(("x2", "h2")):
            is_plain = type(value) is Linear and (
                value.b is None or name not in self._unbiased_projections
            )
            members = self._custom_members
            self._custom_members = members - {name} if is_plain else members | {name}

    def reset_state(self) -> None:
        """Clear the hidden state. Call it before a new sequence or another batch size."""
        for name in self._state_names:
            setattr(self, name, None)

    def forward(self, x: Any) -> Variable:
        """Run one time step on `x`, of shape (batch, in_size), and return the new `h`."""
        return self._run(as_operand(x), False)

    def unroll(self, xs: Any) -> Variable:
        """Run all time steps of `xs` in one op, and return the `h` of every step.

        Parameters
        ----------
        xs : array_like, shape (steps, batch, in_size)

        Returns
        -------
        Variable, shape (steps, batch, hidden_size)
        """
        return self._run(as_operand(xs), True)

    def _get_weights(self, x: Variable, h: Variable, is_sequence: bool) -> tuple[Any, ...]:
        raise NotImplementedError

    def _compute_step(self, x: Variable, *states: Variable) -> tuple[Variable, ...]:
        """Return the next states, by calling the members."""
        raise NotImplementedError

    def _run_unfused_step(self, x: Variable) -> Variable:
        shape = (*x.shape[:-1], self.hidden_size)
        zeros = wrap_output(np.zeros(shape, get_gradient_dtype(x.dtype), like=x._get_array()))
        states = [getattr(self, name) for name in self._state_names]
        states = [self._prepare_state(zeros if s is None else s, shape, x) for s in states]
        vars(self).update(zip(self._state_names, self._compute_step(x, *states), strict=True))
        return self.h

    def _run(self, x: Variable, is_sequence: bool) -> Variable:
        x_shape = x.shape
        if len(x_shape) <= is_sequence or (is_sequence and not x_shape[0]):
            expected = (
                "(steps, ..., in_size) with at least one step" if is_sequence else "(..., in_size)"
            )
            raise ValueError(f"{self._cell}: x must have the shape {expected}, not {x_shape}.")
        if self._custom_members:
            run_step = self._run_unfused_step
            return stack(list(map(run_step, x))) if is_sequence else run_step(x)
        shape = (*x_shape[is_sequence:-1], self.hidden_size)
        attributes = vars(self)
        for name in self._input_projections:
            if attributes[name].W._value is None:
                initialize_layer(attributes[name], x)
        states = [self._prepare_state(attributes[name], shape, x) for name in self._state_names]
        outputs = run_recurrence(
            self._cell, is_sequence, x, *states, *self._get_weights(x, states[0], is_sequence)
        )
        attributes.update(zip(self._state_names, outputs[is_sequence:], strict=True))
        return outputs[0]

    def _prepare_state(self, state: Any, shape: tuple[int, ...], x: Variable) -> Variable:
        if state is None:
            dtype = getattr(self, self._input_projections[0]).W.dtype
            return wrap_output(np.zeros(shape, dtype, like=x._get_array()))
        state = as_operand(state)
        try:
            return state if state.shape == shape else broadcast_to(state, shape)
        except ValueError:
            raise ValueError(
                f"{self._cell}: the state has shape {state.shape}, but x of shape {x.shape} needs "
                f"{shape}. Call reset_state() before a batch of another size."
            ) from None


def initialize_layer(layer: Linear, x: Variable) -> None:
    with no_grad():
        layer(x)


class RNN(Recurrent):
    """Elman's recurrent layer: ``h = tanh(x2h(x) + h2h(h))``.

    Parameters
    ----------
    hidden_size : int
    in_size : int, optional
        By default it is inferred at the first call.
    dtype : dtype

    Examples
    --------
    >>> rnn = L.RNN(4)
    >>> rnn(np.ones((2, 3))).shape, rnn.unroll(np.ones((10, 2, 3))).shape
    ((2, 4), (10, 2, 4))
    """

    _cell, _input_projections = "RNN", ("x2h",)
    _unbiased_projections = ("h2h",)
    x2h: Linear

    def __init__(
        self, hidden_size: int, in_size: int | None = None, dtype: Any = np.float32
    ) -> None:
        super().__init__(hidden_size, in_size, dtype)
        self.h2h = Linear(hidden_size, True, dtype, None if in_size is None else hidden_size)

    def _get_weights(self, x: Variable, h: Variable, is_sequence: bool) -> tuple[Any, ...]:
        if self.h2h.W._value is None:
            if self.h is None and not is_sequence:
                # A seed gives DeZero's weights only if these are drawn at the second step.
                zero_weights = np.zeros((self.hidden_size,) * 2, h.dtype, like=h._get_array())
                return self.x2h.W, self.x2h.b, wrap_output(zero_weights)
            initialize_layer(self.h2h, h)
        return self.x2h.W, self.x2h.b, self.h2h.W

    def _compute_step(self, x: Variable, *states: Variable) -> tuple[Variable, ...]:
        return (tanh(self.x2h(x) + self.h2h(*states)),)


class LSTM(Recurrent):
    """Long short-term memory, with the states `h` and `c`.

    With ``f = sigmoid(x2f(x) + h2f(h))``, likewise i and o, and ``u = tanh(x2u(x) + h2u(h))``,
    a step sets ``c = f * c + i * u`` and ``h = o * tanh(c)``. Takes the parameters of `RNN`.
    """

    _cell, _state_names, _input_projections = "LSTM", ("h", "c"), ("x2f", "x2i", "x2o", "x2u")
    _unbiased_projections = "h2f", "h2i", "h2o", "h2u"
    x2f: Linear
    x2i: Linear
    x2o: Linear
    x2u: Linear
    c: Any

    def __init__(
        self, hidden_size: int, in_size: int | None = None, dtype: Any = np.float32
    ) -> None:
        super().__init__(hidden_size, in_size, dtype)
        self.h2f, self.h2i, self.h2o, self.h2u = (
            Linear(hidden_size, True, dtype, hidden_size) for _ in range(4)
        )

    def _get_weights(self, x: Variable, h: Variable, is_sequence: bool) -> tuple[Any, ...]:
        return (
            *(self.x2f.W, self.x2f.b, self.h2f.W),
            *(self.x2i.W, self.x2i.b, self.h2i.W),
            *(self.x2o.W, self.x2o.b, self.h2o.W),
            *(self.x2u.W, self.x2u.b, self.h2u.W),
        )

    def _compute_step(self, x: Variable, *states: Variable) -> tuple[Variable, ...]:
        h, c = states
        f, i = sigmoid(self.x2f(x) + self.h2f(h)), sigmoid(self.x2i(x) + self.h2i(h))
        o, u = sigmoid(self.x2o(x) + self.h2o(h)), tanh(self.x2u(x) + self.h2u(h))
        c = f * c + i * u
        return o * tanh(c), c


class GRU(Recurrent):
    """The gated recurrent unit, in PyTorch's form.

    With ``r = sigmoid(x2r(x) + h2r(h))``, likewise z, and ``n = tanh(x2n(x) + r * h2n(h))``, a
    step sets ``h = (1 - z) * n + z * h``. Takes the parameters of `RNN`.
    """

    _cell, _input_projections = "GRU", ("x2r", "x2z", "x2n")
    _unbiased_projections = "h2r", "h2z"
    x2r: Linear
    x2z: Linear
    x2n: Linear

    def __init__(
        self, hidden_size: int, in_size: int | None = None, dtype: Any = np.float32
    ) -> None:
        super().__init__(hidden_size, in_size, dtype)
        self.h2r, self.h2z = (Linear(hidden_size, True, dtype, hidden_size) for _ in range(2))
        self.h2n = Linear(hidden_size, False, dtype, hidden_size)

    def _get_weights(self, x: Variable, h: Variable, is_sequence: bool) -> tuple[Any, ...]:
        return (
            *(self.x2n.W, self.x2n.b),
            *(self.x2r.W, self.x2r.b, self.h2r.W),
            *(self.x2z.W, self.x2z.b, self.h2z.W),
            *(self.h2n.b, self.h2n.W),
        )

    def _compute_step(self, x: Variable, *states: Variable) -> tuple[Variable, ...]:
        (h,) = states
        r, z = sigmoid(self.x2r(x) + self.h2r(h)), sigmoid(self.x2z(x) + self.h2z(h))
        return ((1 - z) * tanh(self.x2n(x) + r * self.h2n(h)) + z * h,)
