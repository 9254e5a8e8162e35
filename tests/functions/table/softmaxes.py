import numpy as np

import fastgrad.functions as F

from .row import OpInfo, sample_nonzero, sample_positive


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def log_softmax(x, axis):
    return np.log(softmax(x, axis))


def compute_soft_target_loss(x, t):
    return -(t * log_softmax(x, -1)).sum(-1).mean()


def compute_label_loss(x, labels):
    return compute_soft_target_loss(x, np.eye(x.shape[-1])[labels])


def smoothed_cross_entropy(x, labels):
    return F.softmax_cross_entropy(x, labels, ignore_label=-1, label_smoothing=0.25)


CASES = [((5, 3), 1), ((2, 1100), -1), ((3, 4, 5), 0), ((3, 4, 5), 1), ((40,), 0)]
LABELS = np.array([2, 0, 1, 1, 2])
PADDED = np.array([2, -1, 1, -1, 0])

OPS = [
    *(OpInfo(F.softmax, softmax, (shape,), (axis,)) for shape, axis in CASES),
    *(OpInfo(F.log_softmax, log_softmax, (shape,), (axis,)) for shape, axis in CASES),
    *(
        OpInfo(F.softmax_cross_entropy, compute_label_loss, ((5, n),), (LABELS,))
        for n in (3, 40, 1100)
    ),
    OpInfo(F.softmax_cross_entropy, compute_label_loss, ((1, 5, 3),), (LABELS[None],)),
    *(
        OpInfo(
            F.softmax_cross_entropy,
            compute_soft_target_loss,
            ((5, n),) * 2,
            (),
            (sample_nonzero, sample_positive),
            skips=("0-d",),
        )
        for n in (3, 1100)
    ),
    OpInfo(
        smoothed_cross_entropy,
        lambda x, t: compute_soft_target_loss(x[t >= 0], np.eye(3)[t[t >= 0]] * 0.75 + 0.25 / 3),
        ((5, 3),),
        (PADDED,),
    ),
]
