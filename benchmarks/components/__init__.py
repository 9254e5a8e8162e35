"""Benchmarks of layers, optimizers, loaders and transforms."""

from benchmarks.components.component import Component
from benchmarks.components.layers import LAYERS
from benchmarks.components.loaders import (
    LOADERS,
    build_fastgrad_pillow_step,
    build_torch_pillow_step,
)
from benchmarks.components.optimizers import OPTIMIZERS

COMPONENTS = {
    **{f"layer {name}": component for name, component in LAYERS.items()},
    **{f"optimizer {name}": component for name, component in OPTIMIZERS.items()},
    **{f"loader {name}": component for name, component in LOADERS.items()},
    "image ToPIL, Resize, Convert, ToArray": Component(
        build_fastgrad_pillow_step, build_torch_pillow_step, [(32, 32), (300, 400)]
    ),
}
