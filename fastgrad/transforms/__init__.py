"""Transforms of samples: arrays with channels first, and PIL images."""

from fastgrad.transforms.arrays import AsType, Flatten, Normalize, ToFloat, ToInt
from fastgrad.transforms.base import Compose
from fastgrad.transforms.images import (
    CenterCrop,
    Convert,
    RandomHorizontalFlip,
    Resize,
    ToArray,
    ToPIL,
)

__all__ = [
    "AsType",
    "CenterCrop",
    "Compose",
    "Convert",
    "Flatten",
    "Normalize",
    "RandomHorizontalFlip",
    "Resize",
    "ToArray",
    "ToFloat",
    "ToInt",
    "ToPIL",
]
