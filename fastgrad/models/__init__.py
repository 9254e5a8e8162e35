"""Whole networks."""

from fastgrad.models.model import Model
from fastgrad.models.resnet import ResNet, ResNet18, ResNet50, ResNet101, ResNet152
from fastgrad.models.sequential import MLP, Sequential
from fastgrad.models.vgg import VGG16

__all__ = [
    "MLP",
    "VGG16",
    "Model",
    "ResNet",
    "ResNet18",
    "ResNet50",
    "ResNet101",
    "ResNet152",
    "Sequential",
]
