from fastgrad._kernels.types import Array

def compute_loss(
    loss: str, x: Array, t: Array, with_gx: bool, with_gt: bool
) -> tuple[Array, ...]: ...
