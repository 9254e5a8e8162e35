from functools import partial

import fastgrad.functions as F
from tests import naive_windows as naive

from .row import OpInfo


def make_op_info(name, shapes, *args, **options):
    function, reference = (partial(getattr(module, name), **options) for module in (F, naive))
    return OpInfo(function, reference, shapes, args, label="-".join([name, *options]), resizes=True)


IMAGES = (2, 3, 7, 6)

OPS = [
    make_op_info("conv2d", (IMAGES, (5, 3, 3, 2))),
    make_op_info("conv2d", (IMAGES, (17, 3, 3, 3), (17,)), (2, 1), (1, 2)),
    make_op_info("conv2d", (IMAGES, (4, 3, 1, 1), (4,))),
    make_op_info("conv2d", ((2, 4, 7, 6), (6, 2, 2, 3), (6,)), 2, 1, dilation=2, groups=2),
    make_op_info("conv2d", ((2, 9, 5, 6), (9, 1, 3, 3), (9,)), 1, 1, groups=9),
    make_op_info("deconv2d", (IMAGES, (3, 5, 3, 2))),
    make_op_info("deconv2d", ((2, 3, 3, 4), (3, 5, 4, 3), (5,)), 2, 1, (7, 8)),
    make_op_info("deconv2d", ((2, 4, 3, 4), (4, 3, 2, 2), (6,)), 3, 1, dilation=2, groups=2),
    make_op_info("conv1d", ((2, 4, 11), (6, 2, 3), (6,)), 2, 1, dilation=2, groups=2),
    make_op_info("pooling", ((2, 11, 7, 6),), 2, 2),
    make_op_info("pooling", (IMAGES,), (3, 2), (2, 1), 1),
    make_op_info("average_pooling", ((2, 11, 7, 6),), 2, 2),
    make_op_info("average_pooling", (IMAGES,), (3, 2), (2, 1), 1),
    make_op_info("im2col", (IMAGES,), (3, 2), 2, 1),
    make_op_info("im2col", (IMAGES,), 2, 1, 0, False),
    make_op_info("col2im", ((32, 18),), IMAGES, (3, 2), 2, 1),
    make_op_info("col2im", ((2, 3, 2, 2, 6, 5),), IMAGES, 2, 1, 0, False),
]
