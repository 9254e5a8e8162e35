from collections.abc import Sequence
from typing import Any

from fastgrad.core.graph import Subgraph
from fastgrad.core.variable import Variable

def backward(self: Any, retain_grad: Any = False, create_graph: Any = False) -> None: ...
def compute_gradients(
    subgraph: Subgraph,
    roots: Sequence[Variable],
    seeds: Sequence[Any],
    targets: Sequence[Variable],
    create_graph: bool,
) -> list[Any]: ...
