"""The embedding layer."""

from typing import Any

import numpy as np

from fastgrad.core.variable import Variable
from fastgrad.functions import embed_id
from fastgrad.layers.initialization import validate_dtype, validate_size
from fastgrad.layers.layer import Layer
from fastgrad.parameters.parameter import Parameter


class EmbedID(Layer):
    """Looks up the row of `W` for each id. `W` is initialized from a standard normal.

    Parameters
    ----------
    in_size : int
        The number of ids.
    out_size : int
        The embedding dimension.
    dtype : dtype

    Examples
    --------
    >>> L.EmbedID(10, 4)([[3, 1, 3]]).shape
    (1, 3, 4)
    """

    def __init__(self, in_size: int, out_size: int, dtype: Any = np.float32) -> None:
        shape = validate_size(self, "in_size", in_size), validate_size(self, "out_size", out_size)
        self.W = Parameter(np.random.randn(*shape), name="W", dtype=validate_dtype(self, dtype))

    def forward(self, x: Any) -> Variable:
        return embed_id(x, self.W)
