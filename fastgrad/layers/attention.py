"""Multi-head attention."""

from typing import Any

import numpy as np

from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions import attention, expand_dims, reshape, swapaxes
from fastgrad.layers.initialization import validate_size
from fastgrad.layers.layer import Layer
from fastgrad.layers.linear import Linear


class MultiHeadAttention(Layer):
    """Multi-head attention with learned query, key, value and output projections.

    Parameters
    ----------
    size : int
        The number of features of x and of the result.
    heads : int
        It must divide `size`.
    dtype : dtype
    context_size : int, optional
        The number of features of the context, if that is not `size`.

    Attributes
    ----------
    query, key, value, out : Linear

    Examples
    --------
    >>> L.MultiHeadAttention(8, 2)(np.ones((3, 5, 8)), causal=True).shape
    (3, 5, 8)
    """

    def __init__(
        self, size: int, heads: int, dtype: Any = np.float32, context_size: int | None = None
    ) -> None:
        self.size, self.heads = (
            validate_size(self, "size", size),
            validate_size(self, "heads", heads),
        )
        if self.size % self.heads:
            raise ValueError(f"MultiHeadAttention: size={size} is not a multiple of heads={heads}.")
        context_size = size if context_size is None else context_size
        self.query = Linear(size, dtype=dtype, in_size=size)
        self.key = Linear(size, dtype=dtype, in_size=context_size)
        self.value = Linear(size, dtype=dtype, in_size=context_size)
        self.out = Linear(size, dtype=dtype, in_size=size)

    def forward(
        self, x: Any, context: Any = None, mask: Any = None, causal: bool = False
    ) -> Variable:
        """Attend from each token of `x` to the tokens of `context`, which defaults to `x`.

        Parameters
        ----------
        x : array_like, shape (batch, queries, size)
            There may be any number of batch axes, or none.
        context : array_like, shape (batch, keys, context_size), optional
        mask : array_like of bool, optional
            True where a query may attend to a key. It broadcasts to (batch, queries, keys) or,
            if it has more axes than x, to (batch, heads, queries, keys).
        causal : bool
            Let query i attend only to the keys up to i.
        """
        x = as_operand(x)
        context = x if context is None else as_operand(context)
        if x.ndim < 2 or context.ndim < 2:
            raise ValueError(
                "MultiHeadAttention: x and context must be (..., tokens, features), "
                f"not {x.shape} and {context.shape}."
            )
        if mask is not None and 2 < (mask := as_operand(mask)).ndim <= x.ndim:
            mask = expand_dims(mask, -3)
        q, k, v = map(self._split_heads, (self.query(x), self.key(context), self.value(context)))
        y = swapaxes(attention(q, k, v, mask, causal), -2, -3)
        names = (*x.names[:-1], None) if x.names and y.ndim == x.ndim + 1 else None
        return self.out(reshape(y, (*y.shape[:-2], self.size), names))

    def _split_heads(self, x: Variable) -> Variable:
        return swapaxes(reshape(x, (*x.shape[:-1], self.heads, self.size // self.heads)), -2, -3)
