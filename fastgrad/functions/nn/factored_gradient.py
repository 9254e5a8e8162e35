"""Gradients of weights that many ops share, computed as one matrix product at the end.

A recurrent layer that is called once per time step would otherwise run a thin product, and an
addition for each of its weights, at every step.
"""

import functools
import operator
from typing import Any

from fastgrad.core.accumulator import DeferredGradient
from fastgrad.core.config import RECORDING
from fastgrad.core.variable import Variable
from fastgrad.functions.array.joins import concatenate
from fastgrad.functions.linalg.matmul import MatMul

type Block = tuple[int | slice, slice]


class FactoredGradient(DeferredGradient):
    """The gradient of each ``weights[i]`` is ``(left.T @ right)[blocks[i]]``.

    A rule returns the same instance for all of those weights.
    """

    # Set on the first of a list, because the other weights usually receive the same list.
    cache_key: tuple[list[FactoredGradient], bool] | None = None
    terms: dict[int, list[Variable]]

    def __init__(
        self,
        left: Variable,
        right: Variable,
        weights: tuple[Variable, ...],
        blocks: tuple[Block, ...],
    ) -> None:
        self.left, self.right, self.weights, self.blocks = left, right, weights, blocks

    @classmethod
    def sum_all(cls, gradients: list[Any], x: Variable) -> Variable:
        # A tied weight receives an instance twice.
        first, *others = dict.fromkeys(gradients)
        key = others, RECORDING.get()  # an interceptor may have evaluated it under no_grad
        if first.cache_key != key:
            first.cache_key, first.terms = key, compute_terms([first, *others])
        return functools.reduce(operator.add, first.terms[id(x)])


def compute_terms(gradients: list[FactoredGradient]) -> dict[int, list[Variable]]:
    """Run one product for each distinct set of weights, and return its blocks by weight id."""
    groups: dict[tuple[int, ...], list[FactoredGradient]] = {}
    for gradient in gradients:
        groups.setdefault(tuple(map(id, gradient.weights)), []).append(gradient)
    terms: dict[int, list[Variable]] = {}
    for first, *others in groups.values():
        left, right = first.left, first.right
        if others:
            left = concatenate([left, *[gradient.left for gradient in others]])
            right = concatenate([right, *[gradient.right for gradient in others]])
        product = MatMul(True, False)(left, right)
        for weight, block in zip(first.weights, first.blocks, strict=True):
            terms.setdefault(id(weight), []).append(product[block])
    return terms
