"""Layers: ops together with the Parameters that they train."""

from fastgrad.layers.attention import MultiHeadAttention
from fastgrad.layers.convolution import Conv1d, Conv2d, Deconv2d, MaxPool2d
from fastgrad.layers.embedding import EmbedID
from fastgrad.layers.layer import Layer
from fastgrad.layers.linear import Linear
from fastgrad.layers.normalization import BatchNorm, LayerNorm
from fastgrad.layers.recurrent import GRU, LSTM, RNN
from fastgrad.layers.stateless import Dropout, Flatten
from fastgrad.parameters.parameter import Parameter

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "Deconv2d",
    "Dropout",
    "EmbedID",
    "Flatten",
    "Layer",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "MultiHeadAttention",
    "Parameter",
]
