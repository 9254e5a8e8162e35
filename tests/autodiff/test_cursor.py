import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastgrad as fg
from fastgrad.layers import Linear


def test_init_kaiming_is_uniform_within_bound():
    W, b = Linear.init_kaiming(600, 50)
    assert W.shape == (600, 50) and W.dtype == b.dtype == np.float32
    assert b.shape == (50,) and not b.any()
    assert_allclose([W.min(), W.max(), W.std()], [-0.1, 0.1, 0.1 / np.sqrt(3)], rtol=0.01)
    with pytest.raises(ValueError, match="Linear: in_size"):
        Linear.init_kaiming(0, 1)


def test_linear_bind_takes_parameters_in_order():
    params = [np.random.randn(*shape) for shape in [(2, 3), (3,), (3, 1), (1,)]]
    cursor, x = fg.ParamCursor(params), np.random.randn(4, 2)
    first, second = Linear.bind(cursor), Linear.bind(cursor)
    assert_allclose(second(first(x)).data, (x @ params[0] + params[1]) @ params[2] + params[3])


@pytest.mark.parametrize(
    ("extra_params", "message"),
    [
        ([], "no parameter at position 2"),
        ([np.ones((3, 1))], "no parameter at position 3"),
        ([np.ones(1), np.ones((3, 1))], r"position 2 has shape \(1,\).*\(any, any\)"),
        ([np.ones((3, 2)), np.ones(1)], r"position 3 has shape \(1,\).*\(2,\)"),
        ([Linear.init_kaiming(3, 1)], "position 2 is a list"),
        ([np.ones((4, 1)), np.ones(1)], "3 features but W expects 4.*position 2"),
    ],
)
def test_param_cursor_errors_name_the_position(extra_params, message):
    cursor = fg.ParamCursor([np.ones((2, 3)), np.ones(3), *extra_params])
    hidden = Linear.bind(cursor)(np.ones((1, 2)))
    with pytest.raises(ValueError, match=message):
        Linear.bind(cursor)(hidden)
