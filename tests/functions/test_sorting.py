import numpy as np
import pytest

import fastgrad.functions as F


@pytest.mark.parametrize("tied_rows", [[], [1], [0, 1, 2]])
def test_argsort_of_long_rows_is_stable(tied_rows):
    x = np.random.randn(3, 300)
    x[tied_rows] = x[tied_rows].round()
    np.testing.assert_array_equal(F.argsort(x).data, x.argsort(kind="stable"))
