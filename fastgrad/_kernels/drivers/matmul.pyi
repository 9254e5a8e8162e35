from fastgrad._kernels.types import Array

def matmul(
    a: Array,
    b: Array,
    bias: Array | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Array: ...
