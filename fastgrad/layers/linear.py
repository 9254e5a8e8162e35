"""The fully connected layer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgrad._kernels.types import Array
from fastgrad.autodiff.cursor import ParamCursor
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.linalg.matmul import linear
from fastgrad.layers.initialization import initialize_weights, validate_dtype, validate_size
from fastgrad.layers.layer import Layer
from fastgrad.parameters.parameter import Parameter


class Linear(Layer):
    """Computes ``x @ W + b`` along the last axis.

    Parameters
    ----------
    out_size : int
    nobias : bool
        Omit the bias `b`.
    dtype : dtype
    in_size : int, optional
        By default it is inferred, and `W` initialized, at the first call.
    """

    def __init__(
        self,
        out_size: int,
        nobias: bool = False,
        dtype: Any = np.float32,
        in_size: int | None = None,
    ) -> None:
        if nobias and not isinstance(nobias, (bool, np.bool_)):
            raise TypeError(
                f"Linear: nobias must be True or False, not {nobias!r}. The output size comes "
                f"first: write Linear({nobias!r}, in_size={out_size!r})."
            )
        self.in_size, self.out_size = in_size, validate_size(self, "out_size", out_size)
        self.dtype = validate_dtype(self, dtype)
        self.W = Parameter.empty("W", (None, self.out_size), self.dtype)
        self.b = None if nobias else Parameter(np.zeros(self.out_size, dtype), name="b")
        if in_size is not None:
            self._initialize(in_size)

    def _initialize(self, in_size: int) -> None:
        self.in_size = validate_size(self, "in_size", in_size)
        initialize_weights(self.W, (self.in_size, self.out_size), self.in_size, self.dtype)

    def forward(self, x: Any) -> Variable:
        if self.W._value is None:
            x = as_operand(x)
            self._initialize(x.shape[-1] if x.ndim else 0)
        return linear(x, self.W, self.b)

    @classmethod
    def init_kaiming(cls, in_size: int, out_size: int, dtype: Any = np.float32) -> list[Array]:
        """Return ``[W, b]`` for `bind`: weights uniform in ±sqrt(6 / in_size), and zero biases."""
        layer = cls.__new__(cls)  # supplies the class name for error messages
        shape = validate_size(layer, "in_size", in_size), validate_size(layer, "out_size", out_size)
        bound, dtype = math.sqrt(6 / shape[0]), validate_dtype(layer, dtype)
        return [np.random.uniform(-bound, bound, shape).astype(dtype), np.zeros(shape[1], dtype)]

    @staticmethod
    def bind(cursor: ParamCursor) -> Callable[[Any], Variable]:
        """Take `W` and `b` from a cursor, and return the function ``x @ W + b``.

        Examples
        --------
        >>> params = L.Linear.init_kaiming(3, 2)
        >>> L.Linear.bind(fg.ParamCursor(params))(np.ones((5, 3))).shape
        (5, 2)
        """
        try:
            params, position = cursor.params, cursor.position
        except AttributeError:
            raise TypeError(
                f"Linear.bind: expected ParamCursor(params), not a {type(cursor).__name__}."
            ) from None
        try:
            W, b = params[position], params[position + 1]
            is_valid = b.ndim == 1 and W.shape[1:] == b.shape
        except IndexError, AttributeError:
            is_valid = False
        if not is_valid:  # `take` raises the error; calling it always costs a small step 10%
            cursor.take(cursor.take((None, None)).shape[1:])
        cursor.position = position + 2

        def apply_linear(x: Any) -> Variable:
            try:
                return linear(x, W, b)
            except ValueError as error:
                raise ValueError(f"{error} W is the parameter at position {position}.") from None

        return apply_linear
