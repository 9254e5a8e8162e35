"""DeZero, on the workloads that it has the ops for."""

import sys

import numpy as np

from benchmarks import models
from benchmarks.workloads import EPSILON, LEARNING_RATES

np.int = int  # DeZero predates its removal

import dezero  # noqa: E402
import dezero.functions as F  # noqa: E402

ops = sys.modules[__name__]
linear, relu, tanh, sigmoid, exp, sum = F.linear, F.relu, F.tanh, F.sigmoid, F.exp, F.sum
conv, max_pool, flatten = F.conv2d, F.pooling, F.flatten
cross_entropy, squared_error = F.softmax_cross_entropy, F.mean_squared_error

SUPPORTED_LOSSES = (
    models.compute_rosenbrock_loss,
    models.compute_classification_loss,
    models.compute_regression_loss,
    models.compute_chain_loss,
    models.compute_cnn_loss,
)


def build_gradient_step(workload, arrays, data, update=lambda: None, params=None):
    if workload.loss not in SUPPORTED_LOSSES or workload.functional:
        return None
    params = params or [dezero.Parameter(x) for x in arrays]

    def step():
        for param in params:
            param.cleargrad()
        loss = workload.loss(ops, params, *data)
        loss.backward()
        update()
        return loss.data

    return step, lambda: [param.grad.data for param in params]


def build_training_step(workload, arrays, data):
    layer, params = dezero.Layer(), [dezero.Parameter(x) for x in arrays]
    for index, param in enumerate(params):
        setattr(layer, f"p{index}", param)
    options = {"eps": EPSILON} if workload.optimizer == "Adam" else {}
    optimizer = getattr(dezero.optimizers, workload.optimizer)(
        LEARNING_RATES[workload.optimizer], **options
    )
    built = build_gradient_step(workload, arrays, data, optimizer.setup(layer).update, params)
    return built and (built[0], lambda: [param.data for param in params])
