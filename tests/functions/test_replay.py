"""Every computation is an op that passes through `dispatch`, and all its arrays are inputs.

If either were false, a recorded training step would not give the right result on new inputs.
"""

import dataclasses

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from fastgrad.core.config import INTERCEPTOR, Mode
from fastgrad.core.function import Interceptor, Op
from fastgrad.core.variable import as_operand
from tests.functions.table import OPS
from tests.functions.test_ops import as_list, assert_close, make_random_weights


class Recorder(Interceptor):
    """Records each op with its input and output arrays, which are identified by `id`."""

    def __init__(self):
        self.steps, self.initial_values = [], {}

    def intercept(self, op, inputs):
        assert isinstance(op, Op)
        hash(op.params)  # an array among the parameters raises TypeError
        values = [x._value for x in inputs]
        for value in values:
            if id(value) not in self.initial_values:
                is_array = isinstance(value, np.ndarray)
                self.initial_values[id(value)] = value.copy("K") if is_array else value
        with Mode(INTERCEPTOR, None):  # an op that decomposes does so again in the replay
            outputs = super().intercept(op, inputs)
        self.steps.append((op, values, [y._value for y in as_list(outputs)]))
        return outputs

    def replay(self, old_inputs, new_inputs, results):
        """Return the values of `results` with each old input array replaced by its new one."""
        variables = {key: as_operand(value) for key, value in self.initial_values.items()}
        variables.update(zip(map(id, old_inputs), map(as_operand, new_inputs), strict=True))
        for op, inputs, outputs in self.steps:
            new_outputs = as_list(op(*[variables[id(value)] for value in inputs]))
            variables.update(zip(map(id, outputs), new_outputs, strict=True))
        return [variables.get(id(x._value), x) for x in results]


def assert_replay_matches_eager(run_step, old_inputs, new_inputs):
    recorder = Recorder()
    with Mode(INTERCEPTOR, recorder):
        results = run_step(*old_inputs)
    actual = recorder.replay(old_inputs, [x.copy() for x in new_inputs], results)
    assert_close(actual, run_step(*new_inputs), 1e-12)


def run_optimizer_step(params, outputs, optimizer, create_graph=False):
    """Return the outputs, the gradients of a weighted sum of them, and the updated Parameters."""
    pairs = zip(outputs, make_random_weights(outputs), strict=True)
    sum(F.sum(y * weights) for y, weights in pairs).backward(create_graph=create_graph)
    outputs = [F.copy(y) for y in outputs]  # a view of a Parameter changes in the update
    gradients = [F.copy(param.grad) for param in params if param.grad is not None]
    optimizer.setup(params).update()
    return [*outputs, *gradients, *params]


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("op", OPS, ids=str)
def test_op_replays_on_new_inputs(op, create_graph):
    def run_step(*arrays):
        params = [fg.Parameter(x) for x in arrays[: len(op.shapes)]]
        new_args = iter(arrays[len(op.shapes) :])
        args = [next(new_args) if isinstance(x, np.ndarray) else x for x in op.args]
        np.random.seed(0)
        outputs = as_list(dataclasses.replace(op, args=args)(*params))
        if not op.differentiable:
            return outputs
        return run_optimizer_step(params, outputs, fg.optimizers.MomentumSGD(0.1), create_graph)

    # Reversed labels, indices and masks are still valid, and select as many elements.
    constants = [x.copy() for x in op.args if isinstance(x, np.ndarray)]
    new_inputs = op.sample_inputs(1) + [np.flip(x).copy() for x in constants]
    assert_replay_matches_eager(run_step, op.sample_inputs(0) + constants, new_inputs)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "AdaGrad", "AdaDelta", "RMSprop"])
def test_training_step_with_layers_and_hooks_replays_on_new_inputs(name):
    def run_step(x, labels):
        np.random.seed(0)
        layers = L.Linear(6), L.BatchNorm(), F.relu, L.Dropout(0.3), L.LSTM(4), L.Linear(3)
        model, optimizer = fg.models.Sequential(*layers), getattr(fg.optimizers, name)(0.1)
        optimizer.add_hook(fg.optimizers.ClipGrad(0.01))
        optimizer.add_hook(fg.optimizers.WeightDecay(0.1))
        loss = F.softmax_cross_entropy(model(x), labels)
        return run_optimizer_step(list(model.params()), [loss], optimizer)

    def sample_batch(seed):
        generator = np.random.default_rng(seed)
        return [generator.standard_normal((8, 5), np.float32), generator.integers(3, size=8)]

    assert_replay_matches_eager(run_step, sample_batch(0), sample_batch(1))


def test_replay_differs_from_eager_if_an_array_is_read_outside_an_op():
    def run_step(x):
        return [F.mul(x, float(x.sum()))]

    with pytest.raises(AssertionError):
        assert_replay_matches_eager(run_step, [np.ones(2)], [np.full(2, 3.0)])
