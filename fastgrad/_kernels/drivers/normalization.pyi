from fastgrad._kernels.types import Array

def layer_norm(
    x: Array, gamma: Array, beta: Array, eps: float, is_centered: bool
) -> tuple[Array, Array]: ...
def layer_norm_backward(
    x: Array, gamma: Array, statistics: Array, gy: Array, is_centered: bool
) -> tuple[Array, Array, Array] | None: ...
def batch_norm(
    eps: float, x: Array, gamma: Array, beta: Array, mean: Array = None, var: Array = None
) -> tuple[Array, Array]: ...
def update_running_statistics(
    mean: Array, var: Array, statistics: Array, decay: float, bessel_correction: float
) -> None: ...
def batch_norm_backward(
    x: Array, gamma: Array, statistics: Array, gy: Array, eps: float, is_training: bool
) -> tuple[Array, Array, Array] | None: ...
