from collections.abc import Iterable

from fastgrad.core.variable import Variable

def materialize_all(variables: Iterable[Variable]) -> None: ...
