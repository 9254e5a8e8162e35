from typing import Any

from fastgrad.core.function import Op
from fastgrad.core.variable import Variable

class MatMul(Op):
    transpose_a: bool
    transpose_b: bool

def get_bilinear_saved_indices(inputs: tuple[Variable, ...]) -> tuple[int, ...]: ...
def matmul(x: Any, W: Any) -> Variable: ...
def linear(x: Any, W: Any, b: Any = None) -> Variable: ...
