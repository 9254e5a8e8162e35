"""Matrix products in which masked elements take no part, even against NaN or infinity.

These are the sparse-dense and sampled dense-dense products (SpMM, SDDMM) on dense arrays. Each is
the other's derivative, so the masking holds at every order. `mask` has the sparse matrix's shape.
"""

from typing import Any

import numpy as np

from fastgrad._kernels.drivers.matmul import matmul
from fastgrad._kernels.types import Array
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable


class MaskedMatMul(Op):
    """``a @ b``, without the terms of a's elements where `mask` is False."""

    takes_complex = True

    def forward(self, a: Array, b: Array, mask: Array) -> Array:
        a, is_finite = np.where(mask, a, np.zeros((), a.dtype, like=a)), np.isfinite(b)
        if is_finite.all():
            return matmul(a, b)
        # A zero in a would give 0 * NaN, so add the non-finite values of b one row at a time.
        y = matmul(a, np.where(is_finite, b, np.zeros((), b.dtype, like=b)))
        is_needed = mask.any(-2) & ~is_finite.all(-1)
        with np.errstate(all="ignore"):
            for j in np.flatnonzero(is_needed.reshape(-1, b.shape[-2]).any(0)).tolist():
                is_term = mask[..., j, None] & ~is_finite[..., j, None, :]
                y += np.where(is_term, a[..., j, None] * b[..., j, None, :], 0)
        return y

    def backward(self, gy: Variable) -> Any:
        a, b, mask = self.inputs
        ga = SampledMatMul()(gy, b, mask) if self.needs[0] else None
        return ga, MaskedMatMul()(a.mT, gy, mask.mT) if self.needs[1] else None, None


class SampledMatMul(Op):
    """``a @ b.mT`` where `mask` is True, and 0 elsewhere."""

    takes_complex = True

    def forward(self, a: Array, b: Array, mask: Array) -> Array:
        y = matmul(a, b.swapaxes(-1, -2))
        return np.where(mask, y, np.zeros((), y.dtype, like=y))

    def backward(self, gy: Variable) -> Any:
        a, b, mask = self.inputs
        ga = MaskedMatMul()(gy, b, mask) if self.needs[0] else None
        return ga, MaskedMatMul()(gy.mT, a, mask.mT) if self.needs[1] else None, None
