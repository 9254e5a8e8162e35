from collections.abc import Iterable

from fastgrad.core.function import Function
from fastgrad.core.variable import Variable

def list_nodes(
    roots: Iterable[Variable], since: int = 0, stops: set[Variable] | None = None
) -> list[Function]: ...

class Subgraph:
    variables: set[Variable]
    targets: set[Variable]
    has_external_dependency: bool
    def __init__(
        self, roots: Iterable[Variable], targets: Iterable[Variable], since: int
    ) -> None: ...
