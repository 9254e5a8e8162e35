"""Layers without Parameters, for `Sequential`."""

from typing import Any

from fastgrad.core.variable import Variable
from fastgrad.functions.array.shapes import flatten
from fastgrad.functions.nn.dropout import dropout, validate_dropout_ratio
from fastgrad.layers.layer import Layer


class Dropout(Layer):
    """Zeroes a random fraction of its input in training; see `functions.dropout`."""

    def __init__(self, dropout_ratio: float = 0.5) -> None:
        self.dropout_ratio = validate_dropout_ratio("Dropout", dropout_ratio)

    def forward(self, x: Any) -> Variable:
        return dropout(x, self.dropout_ratio)


class Flatten(Layer):
    """Flattens all axes after the first."""

    def forward(self, x: Any) -> Variable:
        return flatten(x)
