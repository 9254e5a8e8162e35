"""Max and average pooling."""

from typing import Any

from fastgrad._kernels.drivers import pooling as kernels
from fastgrad._kernels.types import Array
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.nn.windows import Sizes, WindowOp, make_window


class Pooling(WindowOp):
    """Max pooling. The residual is the index of each maximum within its window."""

    saved_for_backward, residual_count = (), 1

    def forward(self, x: Array) -> tuple[Array, Array]:
        return kernels.max_pool(x, self.window)

    def backward(self, gy: Variable) -> Variable:
        return ScatterByArgmax(self.window)(gy, *self.residuals)


class ScatterByArgmax(WindowOp):
    """Adds each value to the pixel at `argmax` in its window."""

    saved_for_backward = (1,)

    def forward(self, y: Array, argmax: Array) -> Array:
        return kernels.scatter_by_argmax(y, argmax, self.window)

    def backward(self, gy: Variable) -> tuple[Variable, None]:
        return GatherByArgmax(self.window)(gy, self.inputs[1]), None


class GatherByArgmax(WindowOp):
    """Selects the pixel at `argmax` from each window."""

    saved_for_backward = (1,)

    def forward(self, x: Array, argmax: Array) -> Array:
        return kernels.gather_by_argmax(x, argmax, self.window)

    def backward(self, gy: Variable) -> tuple[Variable, None]:
        return ScatterByArgmax(self.window)(gy, self.inputs[1]), None


def pooling(x: Any, kernel_size: Sizes, stride: Sizes = 1, pad: Sizes = 0) -> Variable:
    """Return the largest value in each window of the images x, which are (N, C, H, W).

    Padding is ignored. Among equal maxima, the first in row-major order gets the gradient.

    Examples
    --------
    >>> F.pooling(np.arange(8.0).reshape(1, 1, 2, 4), 2, stride=2).data
    array([[[[5., 7.]]]])
    """
    x = as_operand(x)
    window = make_window("pooling", x.shape, kernel_size, stride, pad)
    if window.pad[0] >= window.kernel_size[0] or window.pad[1] >= window.kernel_size[1]:
        raise ValueError(
            f"pooling: pad {window.pad} must be less than kernel_size {window.kernel_size}, "
            "or some windows would contain only padding."
        )
    y, _ = Pooling(window)(x)
    return y


class AveragePooling(WindowOp):
    is_transposed: bool
    saved_for_backward, takes_complex = (), True

    def forward(self, x: Array) -> Array:
        return kernels.average_pool(x, self.window, self.is_transposed)

    def backward(self, gy: Variable) -> Variable:
        return AveragePooling(self.window, not self.is_transposed)(gy)


def average_pooling(x: Any, kernel_size: Sizes, stride: Sizes = 1, pad: Sizes = 0) -> Variable:
    """Return the mean of each window of the images x. Padding counts, as zeros.

    Examples
    --------
    >>> F.average_pooling(np.arange(8.0).reshape(1, 1, 2, 4), 2, stride=2).data
    array([[[[2.5, 4.5]]]])
    """
    x = as_operand(x)
    return AveragePooling(make_window("average_pooling", x.shape, kernel_size, stride, pad), False)(
        x
    )
