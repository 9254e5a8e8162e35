"""`Model`, the base class of whole networks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastgrad.core.config import RECORDING, REPLAYING, Mode, no_grad, test_mode
from fastgrad.core.variable import Variable
from fastgrad.layers.layer import Layer
from fastgrad.models.summary import summarize_call
from fastgrad.parameters.parameter import Parameter
from fastgrad.parameters.search import find_layers
from fastgrad.serialization.atomic import StrPath
from fastgrad.utils.graphs import plot_dot_graph


class Model(Layer):
    """A Layer that is a whole network."""

    def plot(self, *inputs: Any, to_file: StrPath | None = "model.png") -> Any:
        """Draw the graph of a call on `inputs`, as `utils.plot_dot_graph` does."""
        with preserve_state(self), Mode(RECORDING, True):
            return plot_dot_graph(self(*inputs), True, to_file)

    def summary(self, *inputs: Any, **options: Any) -> str:
        """Return a table of each layer's output shape and parameter count, for a call on `inputs`.

        A ``+`` follows a count that omits weights which the call did not initialize.

        Examples
        --------
        >>> print(fg.models.MLP([10, 3]).summary(np.ones((30, 2), np.float32)))
        layer  type    output    parameters
        l0     Linear  (30, 10)          30
        l1     Linear  (30, 3)           33
        total  MLP     (30, 3)           63
        """
        with preserve_state(self), no_grad(), test_mode():
            return summarize_call(self, inputs, options)


@contextmanager
def preserve_state(model: Layer) -> Iterator[None]:
    """Keep running statistics and recurrent states unchanged by the calls in a ``with`` block."""
    snapshots = [(vars(layer), dict(vars(layer))) for _, layer in find_layers(model)]
    try:
        with Mode(REPLAYING, True):
            yield
    finally:
        for attributes, snapshot in snapshots:
            for name, value in list(attributes.items()):
                if isinstance(value, Variable) and not isinstance(value, Parameter):
                    attributes[name] = snapshot.get(name, value)
