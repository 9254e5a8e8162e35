"""Sample calls of every NumPy function, ufunc and ndarray method that takes a Variable."""

import functools
import operator

import numpy as np
from numpy import fft, linalg

from fastgrad.interop.ufuncs import UFUNCS
from tests.functions.table.linalg import sample_well_conditioned
from tests.functions.table.row import sample_nonzero, sample_positive


class X:
    """A placeholder for an operand of `shape`, which `domain` samples."""

    def __init__(self, *shape, domain=sample_nonzero):
        self.shape, self.domain = shape, domain


class Call:
    """A call of `function` whose arguments may contain placeholders."""

    def __init__(self, function, /, *args, **kwargs):
        self.function, self.args, self.kwargs = function, args, kwargs

    def __str__(self):
        owner = getattr(self.function, "__self__", None)
        prefix = f"{owner.__name__}." if isinstance(owner, np.ufunc) else ""
        return prefix + self.function.__name__

    def __call__(self, make_operand):
        def substitute(x):
            if isinstance(x, (list, tuple)):
                return type(x)(map(substitute, x))
            return make_operand(x) if isinstance(x, X) else x

        args = substitute(self.args)
        return self.function(*args, **{key: substitute(x) for key, x in self.kwargs.items()})

    def get_placeholders(self):
        placeholders = []
        Call(lambda *_, **__: None, *self.args, **self.kwargs)(placeholders.append)
        return placeholders

    def run(self, operands):
        """Return the list of results for `operands`, one for each placeholder."""
        remaining = iter(operands)
        result = self(lambda _: next(remaining))
        return list(result) if isinstance(result, (tuple, list)) else [result]


@functools.cache
def get_method(name):
    """Return a function that calls the method `name`, and has the signature of ndarray's."""

    @functools.wraps(getattr(np.ndarray, name))
    def call_method(x, /, *args, **kwargs):
        return getattr(x, name)(*args, **kwargs)

    call_method.__name__ = f"ndarray.{name}"
    return call_method


def get_methods(names):
    return [get_method(name) for name in names.split()]


def sample_with_nan(rng, shape):
    x = sample_nonzero(rng, shape)
    x.flat[[1, 6]] = np.nan
    return x


def sample_increasing(rng, shape):
    return np.cumsum(sample_positive(rng, shape)).reshape(shape)


def sample_fraction(rng, shape):
    return rng.uniform(0.1, 0.9, shape)


def sample_complex(rng, shape):
    return sample_nonzero(rng, shape) + 1j * sample_nonzero(rng, shape)


def make_calls(functions, *args, **kwargs):
    return [Call(function, *args, **kwargs) for function in functions]


V, M, T = X(5), X(3, 4), X(2, 3, 4)
A, NAN, Z = (
    X(2, 3, 3, domain=sample_well_conditioned),
    X(3, 4, domain=sample_with_nan),
    X(3, 4, domain=sample_complex),
)
MASK = np.array([True, False, True, True, False])
DOMAINS = {
    **dict.fromkeys(
        ["log", "log2", "log10", "log1p", "sqrt", "power", "float_power"], sample_positive
    ),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], sample_fraction),
    "arccosh": lambda rng, shape: 1 + sample_positive(rng, shape),
}
FLOAT_UFUNCS = [u for u in UFUNCS if "d" * u.nin + "->" in " ".join(u.types)]

DIFFERENTIABLE_CALLS = [
    *(
        Call(u, *[X(3, 3, domain=DOMAINS.get(u.__name__, sample_nonzero))] * u.nin)
        for u in FLOAT_UFUNCS
    ),
    *make_calls([np.add, np.hypot, np.fmod, np.fmax, np.heaviside, np.logaddexp2], 0.7, V),
    *make_calls([np.fmax, np.fmin], NAN, M),
    *make_calls([np.add.reduce, np.multiply.reduce, np.maximum.reduce, np.logaddexp.reduce], M),
    Call(np.minimum.reduce, T, (0, 2), keepdims=True),
    *make_calls([np.add.accumulate, np.multiply.accumulate], M, 1),
    *make_calls([np.subtract.outer, np.maximum.outer], M, V),
    Call(np.vecdot, Z, Z, axis=0),
    *make_calls([np.copy, np.ravel, np.transpose, np.matrix_transpose, linalg.matrix_transpose], T),
    *make_calls(
        [np.flip, np.flipud, np.fliplr, np.tril, np.triu, np.rot90, np.diagonal, np.sort], T
    ),
    *make_calls([np.unstack, np.trace, linalg.trace, linalg.diagonal], T),
    *make_calls([np.atleast_1d, np.atleast_2d, np.atleast_3d], X(), V, M),
    *make_calls([np.atleast_2d, np.diag, np.diagflat, np.vander, np.sinc, np.round, np.around], V),
    Call(np.sinc, X(5, domain=lambda rng, shape: np.array([0, 1e-9, 0.01, 0.0299, 0.0301]))),
    Call(np.astype, M, complex),
    *make_calls([np.real, np.imag, np.angle], Z),
    Call(np.angle, Z, deg=True),
    Call(np.ravel, T, "F"),
    Call(np.reshape, T, (4, -1)),
    Call(np.reshape, T, (4, 6), order="F"),
    *make_calls([np.swapaxes, np.moveaxis, np.roll, np.repeat, np.delete], T, 2, 1),
    Call(np.squeeze, X(1, 3, 1), axis=0),
    *make_calls([np.expand_dims, np.tile], M, (2, 1)),
    Call(np.broadcast_to, V, (2, 5)),
    Call(np.broadcast_arrays, X(3, 1), V),
    Call(np.rot90, T, -1, (2, 0)),
    Call(np.diag, V, -2),
    Call(np.diag, M, k=1),
    Call(np.take, M, [2, 0, 2], axis=1),
    Call(np.take_along_axis, M, np.array([[0], [3], [1]]), 1),
    *make_calls([np.compress, np.extract], MASK, V),
    *make_calls(
        [np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack], [M, M]
    ),
    *make_calls([np.hstack, np.vstack, np.dstack, np.column_stack], (V, np.ones(5))),
    Call(np.hstack, [X(), 1.0, V]),
    Call(np.block, [[M, X(3, 1)], [V]]),
    Call(np.append, M, V),
    *make_calls([np.split, np.hsplit, np.vsplit, np.dsplit], T, [1]),
    Call(np.array_split, V, 3),
    Call(np.pad, M, (1, 2), constant_values=3),
    Call(np.pad, M, 2, "reflect"),
    Call(np.meshgrid, V, X(2), X(3)),
    Call(np.meshgrid, V, np.ones(2), sparse=True, indexing="ij"),
    Call(np.full_like, M, X()),
    Call(np.where, MASK, V, 0.0),
    Call(np.select, [MASK, ~MASK[::-1]], [V, V], X()),
    Call(np.clip, M, -1, X(4, domain=sample_positive)),
    Call(np.nan_to_num, NAN, nan=2.0),
    *(
        call
        for options in [{}, {"axis": 1}, {"axis": (1, 0), "keepdims": True}]
        for call in [
            *make_calls([np.sum, np.mean, np.prod, np.max, np.amax, np.min, np.amin], T, **options),
            *make_calls([np.ptp, np.var, np.std, np.median, np.average], T, **options),
            *make_calls([np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd], NAN, **options),
            *make_calls([np.nanmax, np.nanmin], NAN, **options),
            Call(np.quantile, T, [0, 0.3, 1], **options),
            Call(np.percentile, T, 80, **options),
            Call(linalg.vector_norm, T, ord=3, **options),
        ]
    ),
    *make_calls([np.var, np.std, np.nanstd], M, 0, ddof=1),
    *make_calls([np.cumsum, np.cumprod], M, 1),
    Call(np.average, T, (2, 0), X(4, 2, domain=sample_positive), returned=True),
    Call(np.average, np.arange(5), weights=X(5, domain=sample_positive)),
    *make_calls([np.cov, np.corrcoef], M),
    *make_calls([np.cov, np.corrcoef], V, V),
    Call(np.cov, Z, rowvar=False, bias=True),
    Call(np.cov, V, ddof=2),
    Call(np.bincount, [2, 0, 2, 2, 5], V, minlength=7),
    Call(np.diff, M, 2),
    Call(np.diff, M, axis=0, prepend=0, append=X(1, 4)),
    Call(np.trapezoid, M, dx=X()),
    Call(np.trapezoid, T, X(3), axis=1),
    Call(np.trapezoid, M, M, axis=0),
    Call(np.gradient, T),
    Call(np.gradient, M, X(domain=sample_increasing), X(4, domain=sample_increasing), edge_order=2),
    Call(np.gradient, M, X(3, domain=sample_increasing), axis=0),
    Call(np.linspace, X(), 3, 4),
    Call(np.linspace, X(2), X(3, 1), 4, endpoint=False),
    Call(
        np.interp,
        X(9, domain=lambda rng, _: np.linspace(-1, 9, 9)),
        X(5, domain=sample_increasing),
        V,
    ),
    Call(np.polyval, X(3), M),
    Call(np.polyval, [1, 0, 2], V),
    Call(np.vander, V, 3, increasing=True),
    Call(np.unwrap, M, period=1.5),
    *make_calls(
        [np.convolve, np.correlate],
        X(3, domain=sample_complex),
        X(4, domain=sample_complex),
        "same",
    ),
    *(
        Call(function, X(m), X(n), mode)
        for function in (np.convolve, np.correlate)
        for m, n in [(7, 3), (7, 4), (4, 7), (4, 4)]
        for mode in ("full", "same", "valid")
    ),
    *make_calls([np.dot, linalg.matmul, np.inner], T, X(4, 4)),
    *make_calls([np.vdot, np.inner, linalg.vecdot], Z, Z),
    *make_calls([np.outer, linalg.outer, np.kron], V, X(2)),
    Call(np.kron, M, T),
    *make_calls([np.tensordot, linalg.tensordot], T, M),
    *make_calls([np.cross, linalg.cross], X(2, 3), X(3)),
    Call(np.cross, M, M, axis=0),
    Call(np.einsum, "bij,ij->b", T, M, optimize=True),
    Call(np.einsum, T, [..., 0, 1], M, [0, 2], [2, ..., 1]),
    Call(np.einsum, M, [30, 1]),
    Call(linalg.multi_dot, [X(3), M, X(4, 2), X(2, 5)]),
    Call(linalg.multi_dot, [M, X(4)]),
    *(Call(linalg.matrix_power, A, n) for n in (-2, 0, 1, 5)),
    *make_calls([linalg.norm, linalg.matrix_norm, linalg.inv, linalg.pinv, linalg.det], A),
    *make_calls([linalg.slogdet, linalg.svd, linalg.svdvals, linalg.qr, linalg.cholesky], A),
    *make_calls([linalg.eigh, linalg.eigvalsh], A),
    Call(linalg.eigvalsh, A, "U"),
    Call(linalg.cholesky, A, upper=True),
    Call(linalg.qr, M, mode="r"),
    Call(linalg.solve, A, X(3)),
    Call(linalg.lstsq, X(5, 3), V),
    Call(linalg.lstsq, M, X(3, 2)),
    *make_calls([fft.fft, fft.ifft, fft.irfft, fft.fft2, fft.ifft2, fft.irfft2], Z),
    *make_calls([fft.rfft, fft.rfft2, fft.fftn, fft.ifftn, fft.rfftn, fft.irfftn], T, norm="ortho"),
    *make_calls([fft.fftn, fft.rfftn, fft.irfftn], T, (5, 3), (2, 0)),
    *make_calls([fft.fftshift, fft.ifftshift], T),
    *make_calls([np.median, np.cov, np.corrcoef, np.sort, np.sinc], V),
    Call(np.quantile, V, 0.5),
    Call(np.quantile, M, 1),
    Call(linalg.eigh, A, "U"),
    Call(linalg.norm, V),
    Call(linalg.norm, M),
    Call(np.gradient, V),
    Call(np.gradient, V, np.array([0, 2, 4, 6, 8], np.uint8), edge_order=2),
    Call(np.gradient, V, np.array([250, 200, 100, 90, 0], np.uint8)),
    Call(np.interp, X(6), [-1.5, 0, 0, 1, 1.5], V, X(), X()),
    Call(np.interp, [-1, 0, 0.5, 1, 1.5, 2, 3, 3.5, 4, 5], [0, 1, 2, 3, 4], V),
    Call(np.interp, V, [0], X(1)),
    Call(np.trapezoid, V),
    Call(np.polyval, X(3), 2),
    Call(np.polyval, [1.5, 2], V),
    Call(np.unwrap, M, period=2),
    Call(np.select, [MASK, ~MASK[::-1]], [V, 2], 0.5),
    Call(np.select, [MASK, ~MASK[::-1]], [V, 2]),
    Call(np.clip, M, -300, 300),
    Call(np.clip, 0.5, M, M),
    Call(np.clip, M, None, 0.5),
    *make_calls([np.dot, np.inner, np.kron, np.outer, np.append], V, 2),
    *make_calls([np.dot, np.inner, np.kron, np.outer, np.append], V, 0.5),
    Call(np.stack, [X(), 0.5]),
    Call(np.einsum, "i,", V, 0.5),
    Call(np.einsum, "ij->j", M),
    Call(np.einsum, "ii", X(3, 3)),
]

SCALAR_CALLS = [
    Call(ufunc, *operands)
    for ufunc in UFUNCS
    if ufunc.nin == 2 and ufunc.signature is None
    for scalar in (True, 3, -2, 0.5, 2.0)
    for operands in [(V, scalar), (scalar, V)]
]

NONDIFFERENTIABLE_CALLS = [
    *(Call(ufunc, *[M] * ufunc.nin) for ufunc in UFUNCS if ufunc not in FLOAT_UFUNCS),
    *make_calls([np.shape, np.ndim, np.size, np.result_type, np.min_scalar_type], M),
    *make_calls([np.common_type, np.iscomplexobj, np.isrealobj, np.isreal, np.iscomplex], M),
    *make_calls([np.array2string, np.array_repr, np.array_str, np.zeros_like, np.ones_like], M),
    *make_calls([np.all, np.any, np.isposinf, np.isneginf, np.isnan, np.isinf, np.isfinite], M),
    *make_calls([np.signbit, np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort], M),
    *make_calls([np.lexsort, np.argwhere, np.nonzero, np.flatnonzero, np.count_nonzero], M),
    *make_calls([np.where, linalg.matrix_rank, np.tril_indices_from, np.triu_indices_from], M),
    *make_calls([np.shares_memory, np.may_share_memory, np.allclose, np.isclose, np.isin], M, M),
    *make_calls([np.array_equal, np.array_equiv], M, M),
    Call(np.can_cast, M, np.float32),
    Call(np.empty_like, X(0)),
    Call(np.argpartition, M, 1),
    Call(np.diag_indices_from, X(3, 3)),
    Call(np.searchsorted, [-1, 0, 1], M),
    Call(np.digitize, M, [-1, 0, 1]),
    Call(np.full_like, M, 2.5),
    Call(np.where, V, V, V),
    *make_calls([np.compress, np.extract], V, V),
]

OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift eq ne lt le gt ge"
OPERATOR_FUNCTIONS = [*(getattr(operator, f"__{name}__") for name in OPERATORS.split()), divmod]
METHOD_CALLS = [
    *make_calls(get_methods("sum mean prod max min var std any all argmax argmin argsort"), T),
    *make_calls(get_methods("cumsum cumprod round conj conjugate copy ravel flatten nonzero"), T),
    *make_calls(get_methods("transpose diagonal trace tolist"), T),
    *make_calls(get_methods("squeeze item"), X(1, 1)),
    *make_calls(get_methods("swapaxes repeat clip take"), T, 2, 1),
    Call(get_method("astype"), M, np.complex64),
    Call(get_method("reshape"), M, 2, 6),
    Call(get_method("dot"), M, X(4)),
    Call(get_method("dot"), M, 2),
    *make_calls(OPERATOR_FUNCTIONS, X(3, 3), X(3, 3)),
    *(call for x in (2, 3, -1, 0.5) for call in make_calls(OPERATOR_FUNCTIONS, V, x)),
    *make_calls(OPERATOR_FUNCTIONS, 2, V),
    *make_calls([operator.neg, operator.pos, operator.abs, operator.invert], V),
    *make_calls([lambda x: [x.T, x.mT, x.real, x.imag, x.itemsize, x.nbytes, x.size]], T),
]
