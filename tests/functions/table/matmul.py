import numpy as np

import fastgrad.functions as F

from .row import OpInfo

SHAPES = [
    ((7, 5), (5, 19)),
    ((5,), (5, 3)),
    ((4, 21), (21,)),
    ((21,), (21,)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (3, 4, 5)),
    ((4,), (2, 4, 5)),
    ((2, 3, 4), (4,)),
    ((5, 6), (3, 6, 2)),
    ((2, 3, 1, 5), (2, 1, 5, 6)),
    ((3, 1, 6, 5), (1, 2, 5, 1)),
]

OPS = [
    *(OpInfo(F.matmul, np.matmul, shapes) for shapes in SHAPES),
    *(
        OpInfo(F.linear, lambda x, w, b: x @ w + b, (shape, (5, 19), (19,)))
        for shape in [(7, 5), (2, 3, 5), (5,)]
    ),
    OpInfo(F.linear, np.matmul, SHAPES[0]),
]
