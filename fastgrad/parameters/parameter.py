"""`Parameter`: a Variable that layers own and optimizers train."""

import operator
from collections.abc import Callable
from threading import RLock
from typing import Any, Self

import numpy as np

from fastgrad._kernels.types import Array
from fastgrad.core.config import RECORDING
from fastgrad.core.variable import Variable
from fastgrad.functions.assignment import ASSIGN

_INITIALIZATION_LOCK = RLock()
OPERATOR_SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "matmul": "@", "and": "&", "or": "|", "xor": "^"},
    **{"lshift": "<<", "rshift": ">>"},
}


class Parameter(Variable):
    """A Variable that layers find among their attributes, and optimizers update.

    With ``requires_grad=False`` it is saved with the model but never trained. Augmented
    assignments such as ``p -= x`` act in place under `no_grad`, and raise outside it.
    """

    @classmethod
    def empty(cls, name: str, pattern: tuple[int | None, ...], dtype: Any) -> Self:
        """Return an uninitialized Parameter. `pattern` is its shape, with None where unknown."""
        param = cls(None, name)
        vars(param)["_expected"] = pattern, dtype
        return param

    def expected(self) -> tuple[tuple[int | None, ...] | None, Any]:
        """Return the shape and dtype that loaded values must have, with None where unknown."""
        if self._value is None:
            return vars(self).get("_expected", (None, None))
        return self.shape, self.dtype

    def initialize(self, shape: tuple[int, ...], draw: Callable[[], Array]) -> None:
        """Set `data` to ``draw()``, of that shape, unless it is set already. It is thread-safe."""
        with _INITIALIZATION_LOCK:
            if self._value is not None:
                return
            stream, shared = vars(self).pop("_stream", None), vars(self).pop("_shared_draws", None)
            values = None if shared is None else shared.get(shape)
            if values is None:
                values = draw() if stream is None else _draw_from_stream(stream, draw)
            self.data = values if shared is None else shared.setdefault(shape, values).copy()

    def draw_later_from(self, stream: np.random.RandomState) -> None:
        """Make `initialize` take its random numbers from `stream`, which MPI ranks share."""
        vars(self)["_stream"] = stream

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if self._value is None:  # a copy, such as a target network, must get the same weights
            shared = vars(self).setdefault("_shared_draws", {})
            memo[id(shared)] = shared
        return super().__deepcopy__(memo)


def _draw_from_stream(stream: np.random.RandomState, draw: Callable[[], Array]) -> Array:
    draw()  # advances np.random as in a single process, so that later batches are the same
    global_state = np.random.get_state()
    np.random.set_state(stream.get_state())
    try:
        return draw()
    finally:
        stream.set_state(np.random.get_state())
        np.random.set_state(global_state)


def make_inplace_operator(name: str, symbol: str) -> Callable[[Parameter, Any], Parameter]:
    binary_operator = getattr(operator, f"__{name}__")

    def apply_inplace(self: Parameter, other: Any) -> Parameter:
        if RECORDING.get():
            raise RuntimeError(
                f"`p {symbol}= x` modifies the Parameter p in place, which is not differentiable. "
                f"To change its values, use `with fg.no_grad():`. To compute a new Variable, write "
                f"`y = p {symbol} x`."
            )
        ASSIGN(self, binary_operator(self, other))
        return self

    return apply_inplace


for _name, _symbol in OPERATOR_SYMBOLS.items():
    setattr(Parameter, f"__i{_name}__", make_inplace_operator(_name, _symbol))
