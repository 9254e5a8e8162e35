import pytest

import fastgrad.layers as L


@pytest.mark.parametrize("out_size", [1, 10])
def test_linear_rejects_pytorch_argument_order(out_size):
    with pytest.raises(TypeError, match=rf"Linear\({out_size}, in_size=784\)"):
        L.Linear(784, out_size)
