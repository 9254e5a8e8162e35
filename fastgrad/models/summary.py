"""The table that `Model.summary` returns."""

from itertools import accumulate
from typing import Any

from fastgrad.core.function import Interceptor
from fastgrad.core.variable import Variable
from fastgrad.debug.interceptors import install_interceptor
from fastgrad.layers.layer import Layer, get_last_call
from fastgrad.parameters.search import find_layers, find_params


class Table(str):
    """A string that a REPL or a notebook displays without quotes."""

    __repr__ = str.__str__


class OutputRetainer(Interceptor):
    """Keeps every op's outputs alive, because a Layer refers to its outputs only weakly."""

    def __init__(self) -> None:
        self.outputs: list[Any] = []

    def intercept(self, op: Any, inputs: tuple[Variable, ...]) -> Any:
        self.outputs.append(super().intercept(op, inputs))
        return self.outputs[-1]


def summarize_call(model: Layer, inputs: tuple[Any, ...], options: dict[str, Any]) -> Table:
    for _, layer in find_layers(model):
        vars(layer).pop("_last_outputs", None)
    with install_interceptor(OutputRetainer()) as retainer:
        retainer.outputs.append(model(*inputs, **options))
    layers = [*sort_depth_first(find_layers(model)[1:]), ("total", model)]
    rows = [("layer", "type", "output", "parameters"), *(format_row(*item) for item in layers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    row_format = "  ".join(f"{{:{align}{n}}}" for align, n in zip("<<<>", widths, strict=True))
    return Table("\n".join(row_format.format(*row) for row in rows))


def sort_depth_first(layers: list[tuple[str, Layer]]) -> list[tuple[str, Layer]]:
    """Move each Layer's descendants directly after it. The search visits containers last."""
    ranks: dict[str, int] = {}

    def get_prefix_ranks(item: tuple[str, Layer]) -> list[int]:
        prefixes = accumulate(f"{name}/" for name in item[0].split("/"))
        return [ranks.setdefault(prefix, len(ranks)) for prefix in prefixes]

    return sorted(layers, key=get_prefix_ranks)


def format_row(path: str, layer: Layer) -> tuple[str, str, str, str]:
    outputs = [reference() for reference in get_last_call(layer, "outputs")]
    shapes = ", ".join(str(y.shape) for y in outputs if hasattr(y, "shape"))
    sizes = [None if p._value is None else p.size for p in find_params(layer) if p.requires_grad]
    count = f"{sum(filter(None, sizes)):,}" + "+" * (None in sizes)
    return path, type(layer).__name__, shapes or "-", count
