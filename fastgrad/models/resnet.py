"""Residual networks (He et al., 2016): images in, ImageNet's 1,000 logits out."""

from collections.abc import Mapping
from typing import Any

from fastgrad._kernels.types import Array
from fastgrad.core.variable import Variable
from fastgrad.functions import mean, pooling, relu
from fastgrad.layers import BatchNorm, Conv2d, Layer, Linear
from fastgrad.models.model import Model
from fastgrad.models.pretrained import RELEASE_URL, load_pretrained_weights
from fastgrad.models.sequential import Sequential

DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
TIMM_NAMES = {"running_mean": "avg_mean", "running_var": "avg_var"}


class Bottleneck(Layer):
    """Three convolutions and a residual connection, which is a projection if `stride` is given."""

    def __init__(self, width: int, stride: int | None = None) -> None:
        self.conv1, self.bn1 = Conv2d(width, 1, stride or 1, nobias=True), BatchNorm()
        self.conv2, self.bn2 = Conv2d(width, 3, pad=1, nobias=True), BatchNorm()
        self.conv3, self.bn3 = Conv2d(4 * width, 1, nobias=True), BatchNorm()
        self.has_projection = stride is not None
        if stride is not None:
            self.conv4, self.bn4 = Conv2d(4 * width, 1, stride, nobias=True), BatchNorm()

    def forward(self, x: Any) -> Variable:
        h = relu(self.bn1(self.conv1(x)))
        h = relu(self.bn2(self.conv2(h)))
        h = self.bn3(self.conv3(h))
        return relu(h + (self.bn4(self.conv4(x)) if self.has_projection else x))


class Stage(Layer):
    """Bottlenecks of one width, named `a`, `b1`, `b2`, ..."""

    def __init__(self, depth: int, width: int, stride: int) -> None:
        self.order = ["a", *[f"b{index}" for index in range(1, depth)]]
        for name in self.order:
            setattr(self, name, Bottleneck(width, stride if name == "a" else None))

    def forward(self, x: Any) -> Variable:
        for name in self.order:
            x = getattr(self, name)(x)
        return x


class ResNet(Model):
    """A ResNet of bottlenecks. Its layers are `conv1`, `bn1`, `res2` to `res5`, and `fc6`.

    Parameters
    ----------
    n_layers : {50, 101, 152}
    pretrained : bool
        Download DeZero's weights.
    """

    WEIGHTS_PATH = RELEASE_URL + "resnet{}.npz"

    def __init__(self, n_layers: int = 152, pretrained: bool = False) -> None:
        if n_layers not in DEPTHS:
            raise ValueError(
                f"ResNet: n_layers must be 50, 101 or 152, not {n_layers!r}. See also ResNet18."
            )
        depths = DEPTHS[n_layers]
        self.conv1, self.bn1 = Conv2d(64, 7, stride=2, pad=3), BatchNorm()
        self.res2 = Stage(depths[0], 64, stride=1)
        self.res3 = Stage(depths[1], 128, stride=2)
        self.res4 = Stage(depths[2], 256, stride=2)
        self.res5 = Stage(depths[3], 512, stride=2)
        self.fc6 = Linear(1000)
        if pretrained:
            load_pretrained_weights(self, self.WEIGHTS_PATH.format(n_layers))

    def forward(self, x: Any) -> Variable:
        x = pooling(relu(self.bn1(self.conv1(x))), 3, stride=2)
        x = self.res5(self.res4(self.res3(self.res2(x))))
        return self.fc6(mean(x, (2, 3)))


class ResNet50(ResNet):
    """`ResNet` with 50 layers."""

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__(50, pretrained)


class ResNet101(ResNet):
    """`ResNet` with 101 layers."""

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__(101, pretrained)


class ResNet152(ResNet):
    """`ResNet` with 152 layers."""

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__(152, pretrained)


def make_conv_and_norm(width: int, size: int, stride: int = 1) -> tuple[Conv2d, BatchNorm]:
    return Conv2d(width, size, stride, pad=size // 2, nobias=True), BatchNorm(eps=1e-5)


class BasicBlock(Layer):
    """Two convolutions and a residual connection."""

    def __init__(self, width: int, stride: int = 1) -> None:
        self.conv1, self.bn1 = make_conv_and_norm(width, 3, stride)
        self.conv2, self.bn2 = make_conv_and_norm(width, 3)
        self.downsample = None
        if stride > 1:
            self.downsample = Sequential(*make_conv_and_norm(width, 1, stride))

    def forward(self, x: Any) -> Variable:
        h = self.bn2(self.conv2(relu(self.bn1(self.conv1(x)))))
        return relu(h + (x if self.downsample is None else self.downsample(x)))


class ResNet18(Model):
    """timm's ResNet-18. Its layers are `conv1`, `bn1`, `layer1` to `layer4`, and `fc`."""

    def __init__(self, classes: int = 1000) -> None:
        self.conv1, self.bn1 = make_conv_and_norm(64, 7, stride=2)
        self.layer1 = Sequential(BasicBlock(64), BasicBlock(64))
        self.layer2 = Sequential(BasicBlock(128, stride=2), BasicBlock(128))
        self.layer3 = Sequential(BasicBlock(256, stride=2), BasicBlock(256))
        self.layer4 = Sequential(BasicBlock(512, stride=2), BasicBlock(512))
        self.fc = Linear(classes)

    def forward(self, x: Any) -> Variable:
        x = pooling(relu(self.bn1(self.conv1(x))), 3, stride=2, pad=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(mean(x, (2, 3)))

    @staticmethod
    def from_timm(state: Mapping[str, Array]) -> dict[str, Array]:
        """Return the arrays of one of timm's weight files as `load_state_dict` takes them."""
        if not (isinstance(state, Mapping) and all(hasattr(x, "ndim") for x in state.values())):
            raise TypeError("from_timm: state must be a dict of arrays, by timm's names.")
        converted = {}
        for key, values in state.items():
            *parts, name = [f"l{part}" if part.isdigit() else part for part in key.split(".")]
            if name == "weight":
                name = "gamma" if values.ndim == 1 else "W"
            elif name == "bias":
                name = "b" if parts == ["fc"] else "beta"
            if name != "num_batches_tracked":
                path = "/".join([*parts, TIMM_NAMES.get(name, name)])
                converted[path] = values.T if values.ndim == 2 else values
        return converted
