"""Picklable learning-rate schedules: functions of the zero-based step."""

import math
from collections.abc import Callable
from functools import partial


def cosine(lr: float, steps: int, warmup: int = 0) -> Callable[[int], float]:
    """Warm up linearly to `lr` over `warmup` steps, then cosine-anneal to 0 at `steps`.

    Examples
    --------
    >>> schedule = fg.optimizers.cosine(1.0, steps=4, warmup=2)
    >>> [round(schedule(step), 2) for step in range(6)]
    [0.5, 1.0, 1.0, 0.5, 0.0, 0.0]
    """
    if not (0 <= warmup <= steps and steps > 0):
        raise ValueError(
            f"cosine: steps must be positive and include the warm-up, but got steps={steps} "
            f"and warmup={warmup}."
        )
    return partial(compute_cosine_lr, lr, steps, warmup)


def compute_cosine_lr(lr: float, steps: int, warmup: int, step: int) -> float:
    if step < warmup:
        return lr * (step + 1) / warmup
    if step >= steps:
        return 0.0
    return lr * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def step_decay(lr: float, every: int, factor: float) -> Callable[[int], float]:
    """Start at `lr`, and multiply by `factor` after each `every` steps.

    Examples
    --------
    >>> schedule = fg.optimizers.step_decay(1.0, every=2, factor=0.5)
    >>> [schedule(step) for step in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    if not every > 0:
        raise ValueError(f"step_decay: every must be a positive number of steps, not {every}.")
    return partial(compute_step_decay_lr, lr, every, factor)


def compute_step_decay_lr(lr: float, every: int, factor: float, step: int) -> float:
    return lr * factor ** (step // every)
