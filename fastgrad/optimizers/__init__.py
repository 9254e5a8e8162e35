"""Optimizers, gradient hooks, and learning-rate schedules."""

from fastgrad.optimizers.hooks import ClipGrad, FreezeParam, WeightDecay
from fastgrad.optimizers.optimizer import Optimizer
from fastgrad.optimizers.rules import SGD, AdaDelta, AdaGrad, Adam, AdamW, MomentumSGD, RMSprop
from fastgrad.optimizers.schedules import cosine, step_decay

__all__ = [
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "ClipGrad",
    "FreezeParam",
    "MomentumSGD",
    "Optimizer",
    "RMSprop",
    "WeightDecay",
    "cosine",
    "step_decay",
]
