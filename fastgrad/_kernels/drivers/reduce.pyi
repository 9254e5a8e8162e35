from typing import Any

from fastgrad._kernels.drivers.elementwise import Program
from fastgrad._kernels.types import Array

def reduce(op_name: str, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array: ...
def reduce_program(
    op_name: str, program: Program, operands: tuple[Any, ...], axes: tuple[int, ...], keepdims: bool
) -> list[Array]: ...
