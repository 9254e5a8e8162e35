import numpy as np

import fastgrad.functions as F

from .row import OpInfo, sample_nonzero


def with_positional_axis(function):
    return lambda x, axis, keepdims: function(x, axis=axis, keepdims=keepdims)


def logsumexp(x, axis, keepdims):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


def make_unbiased_row(name):
    def bind_ddof(module):
        return lambda x: getattr(module, name)(x, 1, ddof=1)

    return OpInfo(bind_ddof(F), bind_ddof(np), SHAPES_3D, label=f"unbiased_{name}")


def sample_with_zeros(rng, shape):
    """Return rows that have no zero, one zero, and several."""
    x = sample_nonzero(rng, shape)
    x[1, 2] = x[2, 0] = x[2, 3] = x[3, -1] = 0
    return x


SHAPES_3D = ((3, 4, 19),)
AXES = [(None, False), (0, False), (-1, True), (1, False), ((0, 2), False), ((-2, 0), True)]

OPS = [
    *(
        OpInfo(getattr(F, name), with_positional_axis(getattr(np, name)), SHAPES_3D, args)
        for name in ("sum", "mean", "max", "min", "var", "std")
        for args in AXES
    ),
    *(OpInfo(F.logsumexp, logsumexp, SHAPES_3D, args) for args in AXES),
    *map(make_unbiased_row, ("var", "std")),
    *(OpInfo(F.prod, with_positional_axis(np.prod), ((2, 3, 2),), args) for args in AXES),
    *(OpInfo(F.cumsum, np.cumsum, SHAPES_3D, (axis,)) for axis in (None, 0, 1, -1)),
    *(OpInfo(F.cumprod, np.cumprod, ((2, 5),), (axis,)) for axis in (None, 0, -1)),
    *(
        OpInfo(
            getattr(F, name),
            getattr(np, name),
            ((4, 5),),
            (axis,),
            sample_with_zeros,
            label=f"{name}_0",
        )
        for name in ("prod", "cumprod")
        for axis in (None, 0, 1)
    ),
    *(
        OpInfo(
            getattr(F, name),
            with_positional_axis(getattr(np, name)),
            ((4, 37),),
            args,
            sample_with_zeros,
            False,
        )
        for name in ("argmax", "argmin", "any", "all")
        for args in AXES[:3]
    ),
    OpInfo(F.sum, np.sum, ((),)),
    OpInfo(F.sum_to, lambda x, _: x.sum((0, 2))[:, None], ((3, 4, 5),), ((4, 1),)),
    OpInfo(F.sum_to, lambda x, _: x.sum(0, keepdims=True), ((3, 4),), ((1, 4),)),
    OpInfo(F.broadcast_to, np.broadcast_to, ((4, 1),), ((3, 4, 5),)),
]
