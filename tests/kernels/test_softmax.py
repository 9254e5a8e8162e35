"""The softmax loops. For long rows, each iteration also computes the next row's maximum."""

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [512, 513, 1024, 4099])
@pytest.mark.parametrize("special", [900, np.nan, np.inf, -np.inf])
def test_softmax_confines_special_values_to_their_row(dtype, classes, special):
    x = np.random.randn(9, classes).astype(dtype) + np.arange(0, 1800, 200, dtype)[:, None]
    x[[1, 4, 7], [0, classes // 2, classes - 1]] += special
    labels = np.random.randint(1, classes // 2, size=9)
    with np.errstate(all="ignore"):
        shifted = x.astype(np.longdouble) - x.max(1, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    tolerance = 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(F.log_softmax(x).data, logs, tolerance, tolerance)
    np.testing.assert_allclose(F.softmax(x).data, np.exp(logs), tolerance, 1e-30)
    for rows in slice(None), slice(2, 4):
        for logits in x[rows], fg.Variable(x[rows]):  # without and with a gradient
            loss = F.softmax_cross_entropy(logits, labels[rows]).item()
            np.testing.assert_allclose(loss, -logs[range(9), labels][rows].mean(), tolerance)


def test_float32_softmax_is_accurate_for_tiny_probabilities():
    gaps = np.random.uniform(-85, 0, 100_000).astype(np.float32)
    actual = F.softmax(np.stack([np.zeros_like(gaps), gaps], 1)).data[:, 1]
    expected = 1 / (1 + np.exp(-gaps.astype(np.float64)))
    np.testing.assert_allclose(actual, expected, 5 * np.finfo(np.float32).eps)
