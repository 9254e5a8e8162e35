from fastgrad._kernels.types import Array
from fastgrad._kernels.window import Window

def im2col(x: Array, window: Window, is_transposed: bool) -> Array: ...
