from numpy.typing import ArrayLike

from fastgrad._kernels.types import Array

def gather_pixels(
    source: Array, indices: Array, mean: ArrayLike, std: ArrayLike, flatten: bool
) -> Array | None: ...
