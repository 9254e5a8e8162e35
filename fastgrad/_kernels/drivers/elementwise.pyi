from collections.abc import Callable, Iterable
from typing import Any

from fastgrad._kernels.types import Array

LIMITS: tuple[int, int, int]

class Program:
    name: str
    def __init__(
        self,
        inputs: int,
        steps: Iterable[tuple[Loop, Iterable[int]]] = (),
        outputs: Iterable[int] = (),
        name: str = "elementwise",
    ) -> None: ...
    def run(self, operands: tuple[Array, ...]) -> list[Array] | None: ...
    def call(self, operands: tuple[Array, ...], limit: int) -> Any: ...

class Loop(Program):
    reference: Callable[..., Array]
    def __init__(self, name: str, reference: Callable[..., Any] | None = None) -> None: ...
    def apply(self, operands: tuple[Array, ...]) -> Array: ...
    def __call__(self, *operands: Array) -> Array: ...
