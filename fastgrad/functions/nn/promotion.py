"""Dtype promotion for the decompositions of backward kernels."""

from fastgrad._kernels.reference.precision import get_compute_dtype
from fastgrad.core.variable import Variable
from fastgrad.functions.array.shapes import astype


def cast_to_accumulation_dtype(gy: Variable, *operands: Variable) -> list[Variable]:
    """Cast gy and `operands` to gy's dtype, or to float32 if that is half precision."""
    dtype = get_compute_dtype(gy.dtype)
    return [astype(x, dtype) for x in (gy, *operands)]
