import pytest

import fastgrad as fg
from fastgrad.optimizers import SGD, cosine, step_decay


def test_cosine_warms_up_and_anneals():
    schedule = cosine(2.0, steps=10, warmup=4)
    rates = [schedule(step) for step in (0, 3, 4, 6, 7, 8, 10, 99)]
    assert rates == pytest.approx([0.5, 2, 2, 1.5, 1, 0.5, 0, 0])


def test_optimizer_evaluates_schedule_at_each_step():
    param = fg.Parameter(0.0)
    param.grad = -1.0
    optimizer = SGD(step_decay(1.0, every=2, factor=0.5)).setup(param)
    for _ in range(5):
        optimizer.update()
    assert param.item() == 1 + 1 + 0.5 + 0.5 + 0.25


def test_schedules_reject_invalid_arguments():
    with pytest.raises(ValueError, match="warmup=5"):
        cosine(1.0, 4, warmup=5)
    with pytest.raises(ValueError, match="every"):
        step_decay(1.0, 0, 0.5)


def test_optimizer_rejects_parameters_as_learning_rate():
    model = fg.models.MLP([2])
    for invalid_lr in model, model.params(), list(model.params()):
        with pytest.raises(TypeError, match=r"SGD: the learning rate.*setup\(model\)"):
            SGD(invalid_lr)
