"""Gradient checks, graph plots, downloads, and DeZero's helper functions."""

from fastgrad.datasets.download import get_file
from fastgrad.utils.dezero_compat import (
    array_allclose,
    array_equal,
    get_conv_outsize,
    get_deconv_outsize,
    logsumexp,
    pair,
    sum_to,
)
from fastgrad.utils.finite_differences import gradient_check, numerical_grad
from fastgrad.utils.graphs import get_dot_graph, plot_dot_graph

__all__ = [
    "array_allclose",
    "array_equal",
    "get_conv_outsize",
    "get_deconv_outsize",
    "get_dot_graph",
    "get_file",
    "gradient_check",
    "logsumexp",
    "numerical_grad",
    "pair",
    "plot_dot_graph",
    "sum_to",
]
