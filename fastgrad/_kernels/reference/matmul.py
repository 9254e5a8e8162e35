"""Reference matrix products."""

from fastgrad._kernels.reference.precision import as_reference
from fastgrad._kernels.types import Array


@as_reference
def matmul(a: Array, b: Array, bias: Array | None, transpose_a: bool, transpose_b: bool) -> Array:
    product = (a.swapaxes(-1, -2) if transpose_a else a) @ (
        b.swapaxes(-1, -2) if transpose_b else b
    )
    return product if bias is None else product + bias
