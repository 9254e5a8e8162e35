"""NumPy's elementwise functions that are not ufuncs, on Variables."""

import math
from functools import partial
from typing import Any

import numpy as np

import fastgrad.functions as F
from fastgrad._kernels.reference.precision import get_compute_dtype
from fastgrad.core.variable import Variable, as_operand
from fastgrad.interop.dispatch import implements
from fastgrad.interop.promotion import cast, get_inexact_dtype


@implements(np.angle)
def angle(z: Variable, deg: bool = False) -> Variable:
    radians = F.angle(cast(z, np.float64) if z.dtype == bool else z)
    return F.rad2deg(radians) if deg else radians


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a = cast(a, as_operand(a).dtype)  # here NumPy gives a Python scalar its 64-bit dtype
    if a_min is None and a_max is None:
        return F.clip(a, min, max)
    if min is not None or max is not None:
        raise ValueError("clip: pass either a_min and a_max, or min and max, but not both.")
    return F.clip(a, a_min, a_max)


@implements(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Variable:
    if np.iscomplexobj(x):
        replace = partial(nan_to_num, nan=nan, posinf=posinf, neginf=neginf)
        return replace(x.real) + 1j * replace(x.imag)
    return cast(F.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf), x.dtype)


@implements(np.sinc)
def sinc(x: Variable) -> Variable:
    dtype = get_inexact_dtype(x)
    radians = math.pi * cast(x, get_compute_dtype(dtype))
    # Near 0 the derivatives of the quotient cancel catastrophically, so use the Taylor series.
    is_small = abs(radians) < 0.03 * math.pi
    t, large = F.where(is_small, radians, 0) ** 2, F.where(is_small, 1, radians)
    series = 1 - t / 6 * (1 - t / 20 * (1 - t / 42 * (1 - t / 72)))
    return cast(F.where(is_small, series, F.sin(large) / large), dtype)


@implements(np.round, np.around)
def around(a: Any, decimals: int = 0) -> Variable:
    return F.round(a, decimals)


@implements(np.real)
def real(val: Any) -> Variable:
    return F.real(val)


@implements(np.imag)
def imag(val: Any) -> Variable:
    return F.imag(val)
