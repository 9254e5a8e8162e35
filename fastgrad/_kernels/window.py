"""The geometry of a sliding window, shared by the ops, the drivers and the references."""

from typing import NamedTuple

type Size = tuple[int, int]


class Window(NamedTuple):
    """The geometry of a convolution or a pooling. Each field is (height, width)."""

    input_size: Size
    output_size: Size
    kernel_size: Size
    stride: Size
    pad: Size
    dilation: Size

    @property
    def tap_count(self) -> int:
        """The number of pixels in one window."""
        return self.kernel_size[0] * self.kernel_size[1]
