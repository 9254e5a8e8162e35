"""Reference implementations of the optimizer updates."""

from collections.abc import Callable

import numpy as np

from fastgrad._kernels.reference.precision import promote_half
from fastgrad._kernels.types import Array


def check_operands(param: Array, grad: Array) -> None:
    if grad.shape != param.shape:
        raise ValueError(
            f"update: a parameter of shape {param.shape} has a gradient of shape {grad.shape}."
        )
    if param.dtype.kind in "biu":
        raise TypeError(f"update: a parameter of dtype {param.dtype} cannot be trained; cast it.")
    if grad.dtype.kind == "c" != param.dtype.kind:
        raise TypeError("update: a real parameter has a complex gradient; take its real part.")
    if not getattr(param.flags, "writeable", True):
        raise ValueError("update: a parameter's array is read-only; give it a copy.")


def update(
    rule: Callable[..., None],
    param: Array,
    grad: Array,
    buffers: tuple[Array, ...],
    hyperparameters: list[float],
) -> None:
    promoted = promote_half(param)
    arrays = [promoted, grad.astype(promoted.dtype), *buffers]
    with np.errstate(all="ignore"):
        if param.dtype.kind == "c":  # the real and imaginary parts are independent parameters
            rule(*(x.real for x in arrays), *hyperparameters)
            rule(*(x.imag for x in arrays), *hyperparameters)
        else:
            rule(*arrays, *hyperparameters)
    if promoted is not param:
        param[...] = promoted


def sgd(param: Array, grad: Array, lr: float) -> None:
    param -= lr * grad


def rescale(param: Array, grad: Array, factor: float) -> None:
    param *= factor


def momentum(param: Array, grad: Array, velocity: Array, lr: float, decay: float) -> None:
    velocity[...] = decay * velocity - lr * grad
    param += velocity


def adam(
    param: Array, grad: Array, mean: Array, mean_square: Array, *hyperparameters: float
) -> None:
    lr, beta1, beta2, eps, param_scale = hyperparameters
    mean += (1 - beta1) * (grad - mean)
    mean_square += (1 - beta2) * (grad * grad - mean_square)
    param[...] = param_scale * param - lr * mean / (np.sqrt(mean_square) + eps)


def scale_by_rms(param: Array, grad: Array, mean_square: Array, *hyperparameters: float) -> None:
    lr, decay, grad_weight, eps = hyperparameters
    mean_square[...] = decay * mean_square + grad_weight * grad * grad
    param -= lr * grad / (np.sqrt(mean_square) + eps)


def adadelta(
    param: Array, grad: Array, mean_square: Array, mean_square_step: Array, *hyperparameters: float
) -> None:
    lr, rho, eps = hyperparameters
    mean_square[...] = rho * mean_square + (1 - rho) * grad * grad
    step = np.sqrt((mean_square_step + eps) / (mean_square + eps)) * grad
    mean_square_step[...] = rho * mean_square_step + (1 - rho) * step * step
    param -= lr * step
