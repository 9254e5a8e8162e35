"""`numpy.fft` on Variables."""

from typing import Any

import numpy as np

import fastgrad.functions as F
from fastgrad.core.variable import Variable
from fastgrad.functions.array.shapes import as_shape
from fastgrad.functions.named_axes import resolve_axes
from fastgrad.interop.dispatch import IMPLEMENTATIONS, AnyCallable, UnsupportedArgumentError
from fastgrad.interop.promotion import cast


def irfft(a: Variable, n: int | None, axis: Any, norm: str | None) -> Variable:
    """The only transform that NumPy returns in half precision for such an operand."""
    return cast(F.irfft(a, n, axis, norm), a.dtype if a.dtype.kind in "fV" else None)


def make_1d_transform(op: AnyCallable) -> AnyCallable:
    return lambda a, n=None, axis=-1, norm=None: op(a, n, axis, norm)


def make_nd_transform(last: AnyCallable, others: AnyCallable, default_axes: Any) -> AnyCallable:
    """Return a transform that applies `last` along the last of `axes`, `others` elsewhere."""

    def transform(
        a: Variable, s: Any = None, axes: Any = default_axes, norm: Any = None
    ) -> Variable:
        if axes is None and s is not None:
            axes = range(-len(s), 0)
        axes = resolve_axes("fftn", a, axes)
        lengths = [None] * len(axes) if s is None else as_shape("fftn", s)
        if len(lengths) != len(axes):
            raise UnsupportedArgumentError(f"s={s} for axes {axes}")
        order = list(zip(axes, lengths, strict=True))
        for axis, n in order[::-1] if last is F.rfft else order:
            op = last if axis == axes[-1] else others
            a = op(a, a.shape[axis] if n == -1 else n, axis, norm)
        return a

    return transform


def make_shift(sign: int) -> AnyCallable:
    def shift(x: Variable, axes: Any = None) -> Variable:
        numbers = resolve_axes("fftshift", x, axes)
        return F.roll(x, [sign * (x.shape[axis] // 2) for axis in numbers], numbers)

    return shift


IMPLEMENTATIONS.update({np.fft.fftshift: make_shift(1), np.fft.ifftshift: make_shift(-1)})
for _last, _others in [(F.fft, F.fft), (F.ifft, F.ifft), (F.rfft, F.fft), (irfft, F.ifft)]:
    IMPLEMENTATIONS[getattr(np.fft, _last.__name__)] = make_1d_transform(_last)
    IMPLEMENTATIONS[getattr(np.fft, _last.__name__ + "2")] = make_nd_transform(
        _last, _others, (-2, -1)
    )
    IMPLEMENTATIONS[getattr(np.fft, _last.__name__ + "n")] = make_nd_transform(_last, _others, None)
