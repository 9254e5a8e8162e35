"""Data sets: the base classes, toy problems, images and text."""

from fastgrad.datasets.base import ArrayDataset, Dataset
from fastgrad.datasets.cifar import CIFAR10, CIFAR100
from fastgrad.datasets.idx import read_idx
from fastgrad.datasets.mnist import MNIST, MNIST_SAMPLE, FashionMNIST
from fastgrad.datasets.text import ImageNet, Shakespear
from fastgrad.datasets.toy import SinCurve, Spiral, get_spiral

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "MNIST_SAMPLE",
    "ArrayDataset",
    "Dataset",
    "FashionMNIST",
    "ImageNet",
    "Shakespear",
    "SinCurve",
    "Spiral",
    "get_spiral",
    "read_idx",
]
