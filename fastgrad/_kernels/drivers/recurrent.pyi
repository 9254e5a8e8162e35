from fastgrad._kernels.types import Array

WEIGHT_LAYOUTS: dict[str, tuple[tuple[int, int], ...]]

def forward(
    cell: str, is_sequence: bool, saves_steps: bool, arrays: tuple[Array, ...]
) -> tuple[Array, ...]: ...
def backward(
    cell: str,
    is_sequence: bool,
    with_gx: bool,
    gys: tuple[Array, ...],
    saved_inputs: Array,
    saved_activations: Array,
    weights: tuple[Array, ...],
) -> tuple[Array, ...]: ...
