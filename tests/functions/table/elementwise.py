import numpy as np

import fastgrad.functions as F

from . import special_functions
from .row import OpInfo, sample_nonzero, sample_positive

PAIRS = [((3, 37), (3, 37)), ((2, 1, 5), (3, 1)), ((), (19,)), ((), ())]


def sample_open_unit_interval(rng, shape):
    return rng.uniform(-0.9, 0.9, shape)


def sample_above_one(rng, shape):
    return rng.uniform(1.2, 4, shape)


def make_numpy_rows(names, *arguments, **options):
    return [
        OpInfo(getattr(F, name), getattr(np, name), *arguments, **options) for name in names.split()
    ]


def gelu_tanh(x):
    return F.gelu(x, "tanh")


def where(x, y):
    return F.where(x > y, x, y * y)


OPS = [
    *(OpInfo(F.add, np.add, shapes) for shapes in PAIRS),
    *(OpInfo(F.sub, np.subtract, shapes) for shapes in PAIRS),
    *(OpInfo(F.mul, np.multiply, shapes) for shapes in PAIRS),
    *(OpInfo(F.div, np.divide, shapes) for shapes in PAIRS),
    # As in NumPy, an integer has no negative integer power.
    *(
        OpInfo(F.pow, np.power, pair, (), (sample_positive, sample_nonzero), skips=("integers",))
        for pair in PAIRS
    ),
    *(OpInfo(F.pow, np.power, args=(c,)) for c in (0, 1, 2, 3, 4, 7)),
    *(OpInfo(F.pow, np.power, args=(c,), skips=("integers",)) for c in (-1, -2)),
    OpInfo(F.pow, np.power, args=(0.3,), domain=sample_positive),
    OpInfo(F.rsub, lambda x, c: c - x, args=(2,)),
    OpInfo(F.neg, np.negative),
    OpInfo(F.square, np.square),
    OpInfo(F.exp, np.exp),
    OpInfo(F.log, np.log, domain=sample_positive),
    OpInfo(F.sin, np.sin),
    OpInfo(F.cos, np.cos),
    OpInfo(F.tanh, np.tanh),
    OpInfo(F.sigmoid, special_functions.sigmoid),
    OpInfo(F.relu, lambda x: np.where(x <= 0, 0, x)),
    *make_numpy_rows("reciprocal cbrt exp2 expm1 arctan sinh cosh arcsinh deg2rad rad2deg"),
    *make_numpy_rows("abs sign floor ceil trunc rint round nan_to_num real imag conj angle"),
    *make_numpy_rows("sqrt log2 log10 log1p", domain=sample_positive),
    *make_numpy_rows("tan arcsin arccos arctanh", domain=sample_open_unit_interval),
    *make_numpy_rows("arccosh", domain=sample_above_one),
    *make_numpy_rows(
        "maximum minimum hypot arctan2 logaddexp copysign remainder floor_divide", PAIRS[1]
    ),
    *make_numpy_rows("clip", ((3, 37), (37,), (3, 1))),
    *(OpInfo(F.clip, np.clip, args=bounds) for bounds in [(-1, 0.5), (None, 0.5), (-1, None)]),
    OpInfo(F.round, np.round, args=(1,)),
    OpInfo(F.rsqrt, lambda x: 1 / np.sqrt(x), domain=sample_positive),
    OpInfo(F.erf, special_functions.erf),
    OpInfo(where, lambda x, y: np.where(x > y, x, y * y), PAIRS[1]),
    OpInfo(F.leaky_relu, lambda x: np.where(x > 0, x, 0.2 * x)),
    OpInfo(F.leaky_relu, lambda x, slope: np.where(x > 0, x, slope * x), PAIRS[1]),
    OpInfo(F.elu, lambda x: np.where(x > 0, x, np.exp(x) - 1)),
    OpInfo(F.elu, lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), PAIRS[1]),
    OpInfo(F.softplus, lambda x: np.logaddexp(x, 0)),
    OpInfo(F.softplus, lambda x, beta: np.log(1 + np.exp(beta * x)) / beta, args=(3,)),
    OpInfo(F.silu, special_functions.silu),
    OpInfo(F.gelu, special_functions.gelu),
    OpInfo(gelu_tanh, special_functions.gelu_tanh),
    *make_numpy_rows("equal not_equal less less_equal greater", PAIRS[1], differentiable=False),
    *make_numpy_rows(
        "greater_equal logical_and logical_or logical_xor", PAIRS[1], differentiable=False
    ),
    *make_numpy_rows("isnan isinf isfinite signbit logical_not", differentiable=False),
]
