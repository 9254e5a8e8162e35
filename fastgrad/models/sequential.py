"""Models that apply their layers in sequence."""

from collections.abc import Callable, Iterable
from typing import Any

from fastgrad.functions import sigmoid
from fastgrad.layers import Linear
from fastgrad.models.model import Model


class Sequential(Model):
    """Applies layers or functions in order. They are stored as `l0`, `l1`, ... and `layers`."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        for index, layer in enumerate(layers):
            if not callable(layer):
                raise TypeError(f"Sequential: each argument must be callable, but got {layer!r}.")
            setattr(self, f"l{index}", layer)
        self.layers = list(layers)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        for index in range(len(vars(self).get("layers", ()))):
            if name == f"l{index}":
                self.layers[index] = value

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


class MLP(Sequential):
    """Linear layers of the given output sizes, with `activation` between them.

    Examples
    --------
    >>> fg.models.MLP([10, 3], activation=F.relu)(np.ones((30, 2))).shape
    (30, 3)
    """

    def __init__(
        self,
        fc_output_sizes: Iterable[int],
        activation: Callable[[Any], Any] = sigmoid,
        in_size: int | None = None,
    ) -> None:
        sizes = list(fc_output_sizes)
        if not sizes:
            raise ValueError("MLP: fc_output_sizes is empty; give at least the output size.")
        in_sizes = [in_size, *sizes] if in_size is not None else [None] * len(sizes)
        super().__init__(*[Linear(n, in_size=m) for n, m in zip(sizes, in_sizes, strict=False)])
        self.activation = activation

    def forward(self, x: Any) -> Any:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)
