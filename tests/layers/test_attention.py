import numpy as np
import pytest

import fastgrad as fg
import fastgrad.layers as L
from tests.functions.table.sequences import attention


def compute_reference_attention(layer, x, context, masks, causal):
    def project_heads(linear, x):
        return np.split(x @ linear.W.data + linear.b.data, layer.heads, -1)

    heads = (
        project_heads(layer.query, x),
        project_heads(layer.key, context),
        project_heads(layer.value, context),
        masks,
    )
    y = np.concatenate([attention(*head, causal) for head in zip(*heads, strict=True)], -1)
    return y @ layer.out.W.data + layer.out.b.data


@pytest.mark.parametrize("mask_shape", [(7,), (5, 7), (2, 1, 7), (2, 5, 7), (2, 2, 5, 7)])
def test_multi_head_attention_broadcasts_mask_over_context(mask_shape):
    layer = L.MultiHeadAttention(6, 2, np.float64, context_size=3)
    x, context = np.random.randn(2, 5, 6), np.random.randn(2, 7, 3)
    mask = np.random.rand(*mask_shape) < 0.6
    masks = mask.swapaxes(0, 1) if mask.ndim == 4 else [mask] * 2
    expected = compute_reference_attention(layer, x, context, masks, False)
    np.testing.assert_allclose(layer(x, context, mask).data, expected)


def test_multi_head_attention_is_causal_without_batch_axis():
    layer = L.MultiHeadAttention(6, 3, np.float64)
    x = np.random.randn(5, 6)
    y = layer(fg.Variable(x, names=("token", "feature")), causal=True)
    np.testing.assert_allclose(y.data, compute_reference_attention(layer, x, x, [None] * 3, True))
    assert y.names == ("token", None)


def test_multi_head_attention_rejects_invalid_shapes():
    with pytest.raises(ValueError, match="size=6 is not a multiple of heads=4"):
        L.MultiHeadAttention(6, 4)
    with pytest.raises(ValueError, match="tokens, features"):
        L.MultiHeadAttention(6, 2)(np.ones(6))
