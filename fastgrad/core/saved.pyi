from typing import Any

def next_sequence_number() -> int: ...

class LazyArray:
    shape: tuple[int, ...]
    dtype: Any
    ndim: int
    size: int
    def materialize(self) -> Any: ...
    def reduce(self, reduction: str, axes: tuple[int, ...], keepdims: bool) -> Any: ...
