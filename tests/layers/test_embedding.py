import numpy as np
import pytest

import fastgrad.layers as L


def test_embed_id_initializes_standard_normal_and_accumulates_gradients():
    layer = L.EmbedID(4, 3)
    np.random.seed(0)
    y = layer([[2, 0], [2, 2]])
    expected = np.random.randn(4, 3).astype(np.float32)[[[2, 0], [2, 2]]]
    np.testing.assert_array_equal(y.data, expected, strict=True)
    y.backward()
    assert layer.W.grad.data[:, 0].tolist() == [1, 0, 3, 0]


def test_embed_id_reports_out_of_range_id():
    with pytest.raises((IndexError, ValueError), match="17"):
        L.EmbedID(4, 3)([1, 17])
