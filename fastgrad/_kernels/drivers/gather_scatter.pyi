from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgrad._kernels.types import Array

@dataclass(frozen=True)
class GatherSpec:
    op: str
    start: int
    stop: int
    view: tuple[Any, ...] | None = None
    order: tuple[int, ...] | None = None
    is_along_axis: bool = False
    allows_negative: bool = True
    def select_view(self, x: Array) -> Array: ...
    def get_output_shape(
        self, view_shape: tuple[int, ...], index_shape: tuple[int, ...]
    ) -> tuple[int, ...]: ...
    def gather(self, x: Array, index_arrays: tuple[Array, ...]) -> tuple[Array, Array]: ...
    def scatter(
        self, target: Array, flat_indices: Array, values: Array, overwrite: bool
    ) -> None: ...
    def gather_last_writes(self, x: Array, flat_indices: Array) -> Array: ...

def is_basic_index(index: tuple[Any, ...]) -> bool: ...
def flatten_indices(
    op: str, arrays: tuple[Array, ...], lengths: tuple[int, ...], allows_negative: bool = True
) -> Array: ...
def scatter_add(
    shape: tuple[int, ...], indices: tuple[Any, ...], arrays: tuple[Array, ...]
) -> Array: ...
def one_hot(labels: Array, class_count: int, dtype: np.dtype[Any]) -> Array: ...
