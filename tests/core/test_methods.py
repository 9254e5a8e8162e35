import numpy as np
import pytest

import fastgrad as fg

CALLS = {
    **dict.fromkeys(["sum", "mean", "max", "min", "prod", "var", "std", "any", "all"], (1,)),
    **dict.fromkeys(["argmax", "argmin", "cumsum", "cumprod", "argsort", "round"], (1,)),
    **dict.fromkeys(["ravel", "flatten", "squeeze", "copy", "conj", "diagonal", "trace"], ()),
    "reshape": (3, 2),
    "transpose": (1, 0),
    "swapaxes": (0, -1),
    "repeat": (2, 0),
    "take": ([2, 0], 1),
    "clip": (-0.5, 0.5),
    "dot": (np.ones(3),),
    "astype": (np.float32,),
}


@pytest.mark.parametrize(("name", "args"), CALLS.items())
def test_method_matches_ndarray(name, args):
    array = np.random.randn(2, 3)
    actual, expected = getattr(fg.Variable(array), name)(*args), getattr(array, name)(*args)
    np.testing.assert_allclose(actual.data, expected, rtol=1e-12, strict=True)


def test_item_assignment_error_names_at():
    with pytest.raises(TypeError, match=r"\.at\[index\]\.set"):
        fg.Variable([1.0])[0] = 0


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "var", "std", "max", "any", "argmax"])
@pytest.mark.parametrize("argument", [float, np.float32, "f8", np.zeros(2)], ids=repr)
def test_dtype_or_out_in_the_position_of_keepdims_raises(name, argument):
    with pytest.raises(TypeError, match="keepdims"):
        getattr(fg.Variable(np.ones((2, 3))), name)(1, argument)


def test_none_in_the_position_of_keepdims_is_accepted():
    assert fg.Variable(np.ones((2, 3))).sum(1, None).shape == (2,)
