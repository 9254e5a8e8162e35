import numpy as np

import fastgrad.functions as F

from .row import OpInfo

SHAPES_3D = ((3, 4, 5),)
INDICES = [
    1,
    np.s_[:, ::-2, None],
    np.s_[..., -1],
    [2, 0, 2, 2],
    ([0, 1, 0], slice(1, 3), [4, 0, 4]),
    np.arange(12).reshape(3, 4) % 3 == 0,
    (slice(None), [[0, -1], [3, 3]]),
    (..., [1, 1, -2]),
    ([[0], [2]], [1, -1, 1]),
    (1, 2, 3),
    (1, slice(None), [0, 0]),
    (slice(None), np.array([True, False, True, True])),
]
IDS = np.array([[4, 0, 4], [1, 4, 2]], np.uint8)
BY_AXIS = {0: [2, 0], 1: 1, -1: [4, 4]}
UPDATES = [
    (np.s_[1:, ::2], (2, 2, 5)),
    (np.s_[..., 0], (4,)),
    ((1, 2, 3), ()),
    ([2, 0, 2], (3, 4, 5)),
    (([0, 1, 0], slice(1, 3), [4, 0, 4]), (3, 1)),
    (np.arange(12).reshape(3, 4) % 3 == 0, (4, 5)),
]


def make_numpy_row(name, *args, shapes=SHAPES_3D):
    resizes = name in ("split", "pad", "tile", "repeat", "take", "take_along_axis")
    return OpInfo(getattr(F, name), getattr(np, name), shapes, args, resizes=resizes)


def make_update_row(name, index, value_shape):
    def reference(x, value):
        y = x.copy()
        np.add.at(y, index, value) if name == "add" else y.__setitem__(index, value)
        return y

    def function(x, value):
        return getattr(x.at[index], name)(value)

    return OpInfo(
        function, reference, (*SHAPES_3D, value_shape), label=f"at_{name}", skips=("empty",)
    )


def sample_indices(shape, length):
    return np.random.default_rng(0).integers(-length, length, shape)


def argsort_descending(x, axis):
    return np.argsort(-x, axis, kind="stable")


def top_k(x, k, axis):
    order = argsort_descending(x, axis).take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


def make_join_row(name, axis, shapes):
    def bind_module(module):
        return lambda *xs: getattr(module, name)(xs, axis)

    return OpInfo(
        bind_module(F),
        bind_module(np),
        shapes,
        label=f"{name}-{axis}",
        resizes=name == "concatenate",
    )


OPS = [
    OpInfo(F.reshape, np.reshape, SHAPES_3D, ((6, -1),)),
    OpInfo(F.transpose, np.transpose, SHAPES_3D),
    OpInfo(F.transpose, np.transpose, SHAPES_3D, ((1, -1, 0),)),
    OpInfo(F.expand_dims, np.expand_dims, SHAPES_3D, (-2,)),
    OpInfo(F.flatten, lambda x: x.reshape(3, 20), SHAPES_3D),
    OpInfo(F.copy, np.copy),
    *(
        OpInfo(F.get_item, lambda x, index: x[index], SHAPES_3D, (index,), resizes=True)
        for index in INDICES
    ),
    make_numpy_row("ravel"),
    make_numpy_row("squeeze", shapes=((1, 4, 1),)),
    make_numpy_row("squeeze", -1, shapes=((1, 4, 1),)),
    make_numpy_row("swapaxes", 0, -1),
    make_numpy_row("moveaxis", (0, 1), (-1, 0)),
    *(make_numpy_row("flip", axis) for axis in (None, 1, (0, -1))),
    *(make_numpy_row("split", *args) for args in [(2, 1), (1,), ([1, 1, -1], 2), ([3, 1], -1)]),
    OpInfo(F.unstack, lambda x, axis: list(np.moveaxis(x, axis, 0)), SHAPES_3D, (1,)),
    make_join_row("concatenate", 0, ((2, 4), (3, 4))),
    make_join_row("concatenate", -1, ((3, 1), (3, 19), (3, 2))),
    make_join_row("concatenate", None, ((2, 4), (3,))),
    make_join_row("concatenate", 1, SHAPES_3D),
    *(make_join_row("stack", axis, ((3, 4), (3, 4))) for axis in (0, 1, -1)),
    make_join_row("stack", 0, ((), (), ())),
    *(make_numpy_row("pad", width) for width in (1, (2, 0), ((0, 0), (1, 2), (3, 0)))),
    *(make_numpy_row("pad", (1, 6), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    *(make_numpy_row("roll", *args) for args in [(7,), (-1, 1), ((1, 7), (0, 2)), (2, (1, 1))]),
    *(make_numpy_row("tile", reps) for reps in (2, (2, 1, 3), (2, 1, 2, 1))),
    *(make_numpy_row("repeat", *args) for args in [(2,), (3, 1), ([2, 0, 3], 0)]),
    *(make_numpy_row(name, k) for name in ("tril", "triu") for k in (0, 2, -1)),
    *(
        make_numpy_row(name, *args)
        for name in ("diagonal", "trace")
        for args in [(), (1, 2, 0), (-2, 1, 2)]
    ),
    *(make_numpy_row("take", *args) for args in [([7, -1, 7],), ([[0, 3], [3, 3]], 1), (2, -1)]),
    make_numpy_row("take_along_axis", sample_indices((3, 4, 7), 5), -1),
    make_numpy_row("take_along_axis", sample_indices((2, 4, 5), 3), 0),
    make_numpy_row("take_along_axis", sample_indices((1, 6, 5), 4), 1),
    make_numpy_row("take_along_axis", sample_indices((3, 2), 4), 1, shapes=((1, 4),)),
    make_numpy_row("take_along_axis", sample_indices(9, 60), None),
    OpInfo(lambda W, x: F.embed_id(x, W), lambda W, x: W[x], ((5, 37),), (IDS,), label="embed_id"),
    OpInfo(F.isel, lambda x, _: x[:, 1][[2, 0]][:, [4, 4]], SHAPES_3D, (BY_AXIS,), resizes=True),
    OpInfo(F.rename, lambda x: x, SHAPES_3D),
    *(make_update_row(name, *case) for name in ("set", "add") for case in UPDATES),
    *(make_numpy_row("sort", axis) for axis in (None, 0, -1)),
    make_numpy_row("sort", shapes=((2, 100),)),
    OpInfo(
        F.argsort, lambda x, axis: x.argsort(axis, "stable"), SHAPES_3D, (1,), differentiable=False
    ),
    *(
        OpInfo(F.top_k, top_k, (shape,), args, resizes=True)
        for shape, args in [((3, 4, 5), (2, 1)), ((2, 100), (5, -1))]
    ),
]
