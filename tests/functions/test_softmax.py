"""`softmax_cross_entropy` and `accuracy`. The op table covers `softmax` itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastgrad as fg
import fastgrad.functions as F


@pytest.fixture(params=["kernel", "reference", "create_graph"])
def evaluate(request):
    """A function that returns the cross-entropy and its gradient."""

    def run(logits, targets, **options):
        x = fg.Variable(logits)
        with fg.using_config("kernels", request.param != "reference"):
            loss = F.softmax_cross_entropy(x, targets, **options)
            loss.backward(create_graph=request.param == "create_graph")
        return loss.item(), x.grad.data

    return run


@pytest.mark.parametrize("targets", [[1], [[0.0, 1.0, 0.0]]], ids=["label", "one_hot"])
def test_cross_entropy_ignores_infinite_logit_with_zero_target(evaluate, targets):
    loss, gradient = evaluate([[-np.inf, 0, 0]], targets)
    assert loss == pytest.approx(np.log(2))
    assert_allclose(gradient, [[0, -0.5, 0.5]])


@pytest.mark.parametrize("ignore_label", [-100, 0, 1000])
@pytest.mark.parametrize("padding", [0, np.nan, -np.inf])
def test_cross_entropy_excludes_ignored_rows(evaluate, ignore_label, padding):
    loss, gradient = evaluate(
        [[0.0, 0], [padding] * 2], [1, ignore_label], ignore_label=ignore_label
    )
    assert loss == pytest.approx(np.log(2))
    assert_allclose(gradient, [[0.5, -0.5], [0, 0]])


def test_cross_entropy_is_zero_if_every_label_is_ignored(evaluate):
    loss, gradient = evaluate(np.ones((2, 3)), [7, 7], ignore_label=7)
    assert loss == 0
    assert not gradient.any()


def test_cross_entropy_accepts_boolean_labels_and_single_samples(evaluate):
    assert evaluate(np.log([[0.25, 0.75]]), [True])[0] == pytest.approx(-np.log(0.75))
    for target in 1, [0, 1], [0.0, 1.0]:
        assert evaluate(np.log([0.25, 0.75]), target)[0] == pytest.approx(-np.log(0.75))


@pytest.mark.parametrize("function", [F.accuracy, F.softmax_cross_entropy])
@pytest.mark.parametrize(
    ("logits", "targets"),
    [
        ([[-5.0], [5.0]], [[1.0], [0.0]]),
        ([[5.0], [-5.0]], [1, 0]),
        ([[5.0], [-5.0]], [0, 0]),
        ([5.0, -5.0, 6.0], [1, 0, 1]),
        ([5.0, -5.0, 6.0], [1.0, 0.0, 1.0]),
    ],
    ids=["float_column", "labels", "zero_labels", "vector", "float_vector"],
)
def test_classification_functions_reject_binary_logits(function, logits, targets):
    with pytest.raises(ValueError, match=rf"{function.__name__}: .*one logit per sample"):
        function(np.array(logits), np.array(targets))


def test_accuracy_accepts_labels_and_dense_targets():
    y, labels = fg.Variable([[1.0, 2], [4, 3], [0, 1], [0, 1]]), np.array([1, 0, 0, 1])
    for targets in labels, labels[:, None], np.eye(2)[labels]:
        accuracy = F.accuracy(y, targets)
        assert (accuracy.item(), accuracy.requires_grad) == (0.75, False)
