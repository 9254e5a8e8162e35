"""The built-in update rules. Each makes one pass over a parameter."""

from collections.abc import Callable

from fastgrad._kernels.drivers.optimizer_update import SGD_RULE, UpdateRule
from fastgrad.optimizers.optimizer import LearningRate, Optimizer
from fastgrad.optimizers.step import update_params
from fastgrad.parameters.parameter import Parameter


def validate_decay(optimizer: Optimizer, name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{type(optimizer).__name__}: {name} must be in [0, 1), not {value}.")
    return value


def validate_eps(optimizer: Optimizer, eps: float) -> float:
    if not eps >= 0:
        raise ValueError(f"{type(optimizer).__name__}: eps must be 0 or more, not {eps}.")
    return eps


class SGD(Optimizer):
    """Gradient descent: ``p -= lr * g``."""

    rule = SGD_RULE

    def settings(self) -> tuple[float, ...]:
        return (self.lr,)


class MomentumSGD(Optimizer):
    """Gradient descent with momentum: ``v = momentum * v - lr * g; p += v``."""

    rule = UpdateRule("momentum", buffer_count=1)

    def __init__(self, lr: LearningRate = 0.01, momentum: float = 0.9) -> None:
        super().__init__(lr)
        self.momentum = validate_decay(self, "momentum", momentum)

    def settings(self) -> tuple[float, ...]:
        return self.lr, self.momentum


class AdaGrad(Optimizer):
    """AdaGrad (Duchi et al., 2011): ``h += g**2; p -= lr * g / (sqrt(h) + eps)``."""

    rule = UpdateRule("scale_by_rms", buffer_count=1)

    def __init__(self, lr: LearningRate = 0.001, eps: float = 1e-8) -> None:
        super().__init__(lr)
        self.eps = validate_eps(self, eps)

    def settings(self) -> tuple[float, ...]:
        return self.lr, 1.0, 1.0, self.eps


class RMSprop(Optimizer):
    """RMSprop: ``h = alpha * h + (1 - alpha) * g**2; p -= lr * g / (sqrt(h) + eps)``."""

    rule = UpdateRule("scale_by_rms", buffer_count=1)

    def __init__(self, lr: LearningRate = 0.01, alpha: float = 0.99, eps: float = 1e-8) -> None:
        super().__init__(lr)
        self.alpha, self.eps = validate_decay(self, "alpha", alpha), validate_eps(self, eps)

    def settings(self) -> tuple[float, ...]:
        return self.lr, self.alpha, 1 - self.alpha, self.eps


class AdaDelta(Optimizer):
    """AdaDelta (Zeiler, 2012), which adapts its step sizes. `lr` multiplies them."""

    rule = UpdateRule("adadelta", buffer_count=2)

    def __init__(self, rho: float = 0.95, eps: float = 1e-6, *, lr: LearningRate = 1.0) -> None:
        super().__init__(lr)
        self.rho, self.eps = validate_decay(self, "rho", rho), validate_eps(self, eps)

    def settings(self) -> tuple[float, ...]:
        return self.lr, self.rho, self.eps


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015): ``p -= lr * c * m / (sqrt(v) + eps)``.

    The bias correction is ``c = sqrt(1 - beta2**n) / (1 - beta1**n)``, where `n` counts the updates
    of this Parameter. `alpha` and `lr` are two names for the learning rate.
    """

    rule = UpdateRule("adam", buffer_count=2, has_step_count=True)
    alpha = Optimizer.lr

    def __init__(
        self,
        alpha: LearningRate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        *,
        lr: LearningRate | None = None,
    ) -> None:
        super().__init__(alpha if lr is None else lr)
        self.beta1 = validate_decay(self, "beta1", beta1)
        self.beta2 = validate_decay(self, "beta2", beta2)
        self.eps = validate_eps(self, eps)

    def settings(self) -> tuple[float, ...]:
        return self.lr, self.beta1, self.beta2, self.eps, 1.0  # the last multiplies the parameter


class AdamW(Adam):
    """`Adam` with decoupled weight decay (Loshchilov and Hutter, 2019).

    Parameters
    ----------
    alpha, beta1, beta2, eps, lr
        As for `Adam`.
    weight_decay : float
        Each step first multiplies a parameter by ``1 - lr * weight_decay``.
    decay_if : callable, optional
        Takes a Parameter and returns whether it decays. By default all do.

    Examples
    --------
    >>> optimizer = fg.optimizers.AdamW(weight_decay=0.1, decay_if=lambda p: p.ndim > 1)
    """

    def __init__(
        self,
        alpha: LearningRate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        decay_if: Callable[[Parameter], bool] | None = None,
        lr: LearningRate | None = None,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, lr=lr)
        if not weight_decay >= 0:
            raise ValueError(f"AdamW: weight_decay must not be negative, but is {weight_decay}.")
        self.weight_decay, self.decay_if = weight_decay, decay_if

    def _update_params(self, params: list[Parameter], weight_decay: float | None) -> None:
        decayed, undecayed = params, list[Parameter]()
        if self.decay_if is not None:
            decayed = []
            for param in params:
                (decayed if self.decay_if(param) else undecayed).append(param)
        hyperparameters = self.settings()
        with_decay = (*hyperparameters[:-1], 1 - hyperparameters[0] * self.weight_decay)
        update_params(self.rule, decayed, self.state, with_decay, weight_decay)
        update_params(self.rule, undecayed, self.state, hyperparameters, weight_decay)
