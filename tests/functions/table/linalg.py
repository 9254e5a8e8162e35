import numpy as np

import fastgrad.functions as F

from .row import OpInfo

EINSUMS = {
    "ij,jk->ik": ((3, 4), (4, 5)),
    "ij,kj": ((3, 4), (5, 4)),
    "bhqd,bhkd->bqhk": ((2, 3, 4, 5), (2, 3, 2, 5)),
    "...ij,...j->...i": ((2, 1, 3, 4), (5, 4)),
    "ij,ij->i": ((3, 19), (3, 19)),
    "ij,j->ji": ((3, 4), (1,)),
    "iij,k->jk": ((3, 3, 2), (4,)),
    "iji->": ((3, 2, 3),),
    "ba": ((2, 3),),
    "ij,jk,kl,l->i": ((2, 3), (3, 4), (4, 5), (5,)),
    "i,i,i,->i": ((3,), (3,), (3,), ()),
}


def sample_well_conditioned(rng, shape):
    """Matrices whose singular values and eigenvalues are positive and well separated."""
    m, n = shape[-2:]
    return rng.uniform(-0.3, 0.3, shape) + np.eye(m, n) * np.arange(1, n + 1)


def bind_subscripts(einsum, subscripts):
    return lambda *operands: einsum(subscripts, *operands)


def symmetrize_input(function):
    return lambda a: function((a + a.conj().swapaxes(-1, -2)) / 2)


def split_complex(transform):
    """A transform with its real and imaginary parts as separate operands and results."""

    def run(real, imag, *args):
        y = transform(real + 1j * imag, *args)
        return y.real, y.imag

    return run


def split_complex_output(rfft):
    return lambda x, *args: (rfft(x, *args).real, rfft(x, *args).imag)


def split_complex_input(irfft):
    return lambda real, imag, *args: irfft(real + 1j * imag, *args)


SQUARE = [((3, 3),), ((2, 4, 4),)]
RECTANGULAR = [((3, 3),), ((2, 5, 3),), ((2, 4),)]
FFT_ARGS = [(), (7, 1, "ortho"), (4, -1, "forward"), (6, 0)]

OPS = [
    *(
        OpInfo(
            bind_subscripts(F.einsum, text),
            bind_subscripts(np.einsum, text),
            shapes,
            label=f"einsum-{text}",
        )
        for text, shapes in EINSUMS.items()
    ),
    *(OpInfo(F.dot, np.dot, shapes) for shapes in [((5,), (5,)), ((3, 4), (4, 5)), ((), (3,))]),
    OpInfo(F.dot, lambda a, b: np.tensordot(a, b, (-1, -2)), ((2, 3, 4), (5, 4, 2))),
    OpInfo(F.outer, np.outer, ((2, 3), (19,))),
    OpInfo(F.tensordot, np.tensordot, ((2, 3, 4), (3, 4, 5))),
    OpInfo(F.tensordot, np.tensordot, ((2, 3, 4), (4, 5, 2)), (([0, -1], [2, 0]),)),
    OpInfo(F.norm, np.linalg.norm, ((2, 3, 4),)),
    *(OpInfo(F.norm, np.linalg.norm, args=(p, 1)) for p in [None, 1, 3, 0.5, -1, np.inf, -np.inf]),
    *(
        OpInfo(F.norm, np.linalg.norm, ((3, 2, 4),), (p, (2, 0), p in (1, 2)))
        for p in ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]
    ),
    *(
        OpInfo(F.solve, np.linalg.solve, shapes, domain=(sample_well_conditioned, OpInfo.domain))
        for shapes in [((3, 3), (3,)), ((2, 3, 3), (3,)), ((2, 1, 3, 3), (4, 3, 2))]
    ),
    *(
        OpInfo(function, reference, shapes, domain=sample_well_conditioned)
        for function, reference in [
            (F.inv, np.linalg.inv),
            (F.det, np.linalg.det),
            (F.slogdet, np.linalg.slogdet),
            (F.cholesky, symmetrize_input(np.linalg.cholesky)),
            (F.eigh, symmetrize_input(np.linalg.eigh)),
        ]
        for shapes in SQUARE
    ),
    *(
        OpInfo(F.pinv, np.linalg.pinv, shapes, domain=sample_well_conditioned)
        for shapes in RECTANGULAR
    ),
    *(OpInfo(F.qr, np.linalg.qr, shapes, domain=sample_well_conditioned) for shapes in RECTANGULAR),
    *(
        OpInfo(F.svd, np.linalg.svd, shapes, (False,), sample_well_conditioned)
        for shapes in RECTANGULAR
    ),
    OpInfo(F.svd, np.linalg.svd, ((2, 5, 3),), (True, False), sample_well_conditioned),
    *(
        OpInfo(
            wrap(getattr(F, name)),
            wrap(getattr(np.fft, name)),
            shapes,
            args,
            label=name,
            resizes=True,
            # There is no complex32, and NumPy's irfft of an empty array is uninitialized.
            skips=("half_precision", "empty") if name == "irfft" else ("half_precision",),
        )
        for name, wrap, shapes in [
            ("fft", split_complex, ((3, 6), (3, 6))),
            ("ifft", split_complex, ((3, 6), (3, 6))),
            ("rfft", split_complex_output, ((3, 6),)),
            ("irfft", split_complex_input, ((3, 6), (3, 6))),
        ]
        for args in FFT_ARGS
    ),
]
