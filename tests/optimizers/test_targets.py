import pytest

import fastgrad as fg
import fastgrad.layers as L
from fastgrad.optimizers import SGD, FreezeParam


@pytest.mark.parametrize("consume", [SGD().setup, FreezeParam], ids=["setup", "FreezeParam"])
@pytest.mark.parametrize(
    ("make_target", "message"),
    [
        (lambda a, b: [{"params": a.params(), "lr": 0.5}], r"parameter groups.*\['lr'\]"),
        (lambda a, b: [b, {"params": list(a.params()), "lr": 0.5}], "parameter groups"),
        (lambda a, b: iter([{"params": a, "weight_decay": 0}]), "parameter groups"),
        (lambda a, b: [a, b.params()], r"list\(layer.params\(\)\)"),
        (lambda a, b: {"a": a, "b": (p for p in b.params())}, "nested generator"),
        (lambda a, b: [a, {b}], "set at '1' holds a Linear"),
        (lambda a, b: [a, {"b": b}.values()], "dict_values at '1' holds a Linear"),
        (lambda a, b: [a, fg.Variable(1.0)], "not a Parameter"),
    ],
)
def test_target_with_ignored_part_is_rejected(consume, make_target, message):
    with pytest.raises(TypeError, match=message):
        consume(make_target(L.Linear(1), L.Linear(1)))


@pytest.mark.parametrize(
    "make_target",
    [lambda p: iter([p]), lambda p: {"params": [p]}, lambda p: {"w": p, "size": 3, "f": abs}],
)
def test_setup_accepts_iterator_and_pytree_with_constants(make_target):
    param = fg.Parameter(0.0)
    param.grad = 1.0
    optimizer = SGD(1).setup(make_target(param))
    optimizer.update()
    optimizer.update()
    assert param.item() == -2
