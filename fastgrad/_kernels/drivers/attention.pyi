from fastgrad._kernels.types import Array

def forward(
    is_causal: bool, saves_exponentials: bool, q: Array, k: Array, v: Array, mask: Array = None
) -> tuple[Array, Array, Array]: ...
def backward(
    is_causal: bool,
    gy: Array,
    y: Array,
    statistics: Array,
    exponentials: Array,
    q: Array,
    k: Array,
    v: Array,
    mask: Array = None,
) -> tuple[Array, Array, Array]: ...
