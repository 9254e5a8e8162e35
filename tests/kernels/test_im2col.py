import itertools

import numpy as np
import pytest

import fastgrad.functions as F
from tests import naive_windows


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("image", [(1, 1), (5, 4), (3, 37), (2, 70)], ids=str)
def test_im2col_and_col2im_with_pad_larger_than_image(image, dtype):
    x = np.random.randint(9, size=(2, 3, *image)).astype(dtype)
    for settings in itertools.product([1, (2, 3), 5], [1, (2, 1), 3], [2, (4, 7)], [False]):
        expected = naive_windows.im2col(x, *settings)
        np.testing.assert_array_equal(F.im2col(x, *settings).data, expected, strict=True)
        patches = np.random.randint(9, size=expected.shape).astype(dtype)
        np.testing.assert_array_equal(
            F.col2im(patches, x.shape, *settings).data,
            naive_windows.col2im(patches, x.shape, *settings),
        )
