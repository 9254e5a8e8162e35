"""VGG16."""

from typing import Any

import numpy as np
lazy from PIL.Image import Image

from fastgrad._kernels.types import Array
from fastgrad.core.variable import Variable
from fastgrad.functions import dropout, flatten, pooling, relu
from fastgrad.layers import Conv2d, Linear
from fastgrad.models.model import Model
from fastgrad.models.pretrained import RELEASE_URL, load_pretrained_weights
from fastgrad.transforms import Convert

STAGES = [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]  # channels and convolutions
MEAN_BGR = (103.939, 116.779, 123.68)


class VGG16(Model):
    """VGG16 (Simonyan and Zisserman, 2015): images in, ImageNet's 1,000 logits out.

    Its layers are `conv1_1` to `conv5_3`, `fc6`, `fc7` and `fc8`.

    Parameters
    ----------
    pretrained : bool
        Download DeZero's weights, which expect images from `preprocess`.
    """

    WEIGHTS_PATH = RELEASE_URL + "vgg16.npz"

    def __init__(self, pretrained: bool = False) -> None:
        for stage, (channels, depth) in enumerate(STAGES, 1):
            for index in range(1, depth + 1):
                setattr(self, f"conv{stage}_{index}", Conv2d(channels, 3, pad=1))
        self.fc6, self.fc7, self.fc8 = Linear(4096), Linear(4096), Linear(1000)
        if pretrained:
            load_pretrained_weights(self, self.WEIGHTS_PATH)

    def forward(self, x: Any) -> Variable:
        for stage, (_, depth) in enumerate(STAGES, 1):
            for index in range(1, depth + 1):
                x = relu(getattr(self, f"conv{stage}_{index}")(x))
            x = pooling(x, 2, stride=2)
        x = dropout(relu(self.fc6(flatten(x))))
        return self.fc8(dropout(relu(self.fc7(x))))

    @staticmethod
    def preprocess(
        image: Image, size: tuple[int, int] | None = (224, 224), dtype: Any = np.float32
    ) -> Array:
        """Convert a PIL image to a (3, height, width) BGR array with ImageNet's mean subtracted.

        `size` is (width, height), or None to keep the image's. See also `transforms.Convert`.
        """
        rgb = Convert("RGB")(image)
        pixels = np.asarray(rgb.resize(size) if size else rgb, dtype)
        return np.moveaxis(pixels[..., ::-1] - np.asarray(MEAN_BGR, dtype), -1, 0)
