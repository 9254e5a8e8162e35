"""Contraction plans. They depend only on labels and shapes, and are cached.

A *term* has a label for each axis of an array. Axes with the same label share an index, and the
labels that the output lacks are summed over.
"""

import itertools
import math
import re
from functools import lru_cache
from typing import NamedTuple

Term = tuple[str | int, ...]
Shape = tuple[int, ...]
Lengths = dict[str | int, int]
ShapeSteps = list[tuple[str, tuple[int, ...]]]  # ndarray's methods, each with its argument
Step = tuple[int, int, Term]  # two operands leave the list, and their product is appended

MAX_EXHAUSTIVE_OPERANDS = 5  # five operands have 180 contraction orders


@lru_cache(1024)
def parse_subscripts(subscripts: str, ndims: tuple[int, ...]) -> tuple[tuple[Term, ...], Term]:
    """The terms of `einsum`'s operands and output. An ellipsis becomes negative numbers."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text) for text in (*texts, right)):
        raise ValueError(f"einsum: expected subscripts like '...ij,jk->...ik', not {subscripts!r}.")
    if len(texts) != len(ndims):
        raise ValueError(f"einsum: {subscripts!r} has {len(texts)} operands, but got {len(ndims)}.")

    def expand_ellipsis(text: str, width: int) -> Term:
        head, dots, tail = text.partition("...")
        return (*head, *range(-width if dots else 0, 0), *tail)

    widths = [ndim - len(text.replace("...", "")) for text, ndim in zip(texts, ndims, strict=True)]
    terms = tuple(map(expand_ellipsis, texts, widths, strict=True))
    if tuple(map(len, terms)) != ndims:
        raise ValueError(f"einsum: {subscripts!r} does not fit operands with {ndims} axes.")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    if max(widths) and "..." not in right:
        raise ValueError(f"einsum: the output of {subscripts!r} needs '...' too.")
    if any(c.isalpha() and (c not in left or right.count(c) > 1) for c in right):
        raise ValueError(
            f"einsum: each output letter of {subscripts!r} must occur once, and in an operand."
        )
    return terms, expand_ellipsis(right, max(widths))


@lru_cache(1024)
def make_pair_terms(
    ndim_a: int,
    ndim_b: int,
    summed: tuple[tuple[int, int], ...],
    batched: tuple[tuple[int, int], ...],
) -> tuple[tuple[Term, ...], Term]:
    """The terms of a two-operand contraction. Each pair is (axis of b, axis of a)."""
    axes_of_a, summed_axes = dict(batched + summed), dict(summed).values()
    right = [axes_of_a.get(axis, ndim_a + axis) for axis in range(ndim_b)]
    output = [x for x in range(ndim_a) if x not in summed_axes] + [x for x in right if x >= ndim_a]
    return (tuple(range(ndim_a)), tuple(right)), tuple(output)


class Preparation(NamedTuple):
    """The steps, in order, that make each label of one operand unique and shared."""

    shape: Shape | None  # without the axes of length 1 that are broadcast
    diagonals: list[tuple[int, int]]
    summed: tuple[int, ...]
    term: Term


@lru_cache(1024)
def plan_contraction(
    op: str, terms: tuple[Term, ...], output: Term, shapes: tuple[Shape, ...], broadcasts: bool
) -> tuple[list[Preparation], list[Step]]:
    lengths: Lengths = {}
    label_lengths = [
        set(zip(term, shape, strict=True)) for term, shape in zip(terms, shapes, strict=True)
    ]
    for term, axes in zip(terms, label_lengths, strict=True):
        for label, n in axes:
            known = lengths.setdefault(label, n)
            if known != n and not (broadcasts and 1 in (known, n) and len(axes) == len(set(term))):
                raise ValueError(
                    f"{op}: axes of length {known} and {n} do not match in shapes "
                    f"{' and '.join(map(str, shapes))}."
                )
            lengths[label] = known if n == 1 else n
    unbroadcast_terms = [
        tuple(label for label, n in zip(term, shape, strict=True) if n == lengths[label])
        for term, shape in zip(terms, shapes, strict=True)
    ]
    preparations = []
    for i, term in enumerate(unbroadcast_terms):
        shape = None if term == terms[i] else tuple(lengths[label] for label in term)
        needed = set(output).union(*unbroadcast_terms[:i], *unbroadcast_terms[i + 1 :])
        preparations.append(plan_preparation(term, shape, needed))
    return preparations, find_cheapest_order([p.term for p in preparations], output, lengths)[1]


def plan_preparation(term: Term, shape: Shape | None, needed: set[str | int]) -> Preparation:
    labels, diagonals = list(term), []
    for label in term:
        if labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            diagonals.append((first, second))
            del labels[second], labels[first]
            labels.append(label)
    summed = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return Preparation(shape, diagonals, summed, tuple(x for x in labels if x in needed))


def find_cheapest_order(
    terms: list[Term], output: Term, lengths: Lengths
) -> tuple[int, list[Step]]:
    """The number of multiplications in the best order found, and that order."""
    if len(terms) == 1:
        return 0, []

    def count_multiplications(i: int, j: int) -> int:
        return math.prod(lengths[label] for label in {*terms[i], *terms[j]})

    def plan_from_pair(i: int, j: int) -> tuple[int, list[Step]]:
        others = terms[:i] + terms[i + 1 : j] + terms[j + 1 :]
        needed = set(output).union(*others)
        kept = tuple(label for label in dict.fromkeys(terms[i] + terms[j]) if label in needed)
        product = kept if others else output
        rest, steps = find_cheapest_order([*others, product], output, lengths)
        return count_multiplications(i, j) + rest, [(i, j, product), *steps]

    pairs = list(itertools.combinations(range(len(terms)), 2))
    if len(terms) > MAX_EXHAUSTIVE_OPERANDS:  # greedy search that defers outer products
        connected = [(i, j) for i, j in pairs if not set(terms[i]).isdisjoint(terms[j])]
        pairs = [min(connected or pairs, key=lambda pair: count_multiplications(*pair))]
    return min(itertools.starmap(plan_from_pair, pairs), key=lambda order: order[0])


class Layout(NamedTuple):
    """The method that multiplies two arrays, and the shape steps before and after it."""

    # "matmul"; "outer" or "mul" if nothing is summed; "sum" of products if both are vectors.
    method: str
    a_steps: ShapeSteps
    b_steps: ShapeSteps
    output_steps: ShapeSteps


@lru_cache(1024)
def plan_layout(a: Term, b: Term, output: Term, shape_a: Shape, shape_b: Shape) -> Layout:
    lengths = dict(zip(a + b, shape_a + shape_b, strict=True))
    batch = [label for label in output if label in a and label in b]
    rows = [label for label in a if label not in b]
    inner = [label for label in a if label not in output]
    columns = [label for label in b if label not in a]
    batch_shape = [lengths[label] for label in batch]
    m, k, n = (math.prod(lengths[label] for label in group) for group in (rows, inner, columns))
    product = batch + rows + columns
    if k == 1 and not batch and min(m, n) > 1:
        method, left, right, shape = "outer", [m, 1], [1, n], [m, n]
    elif k == 1:  # GEMM would spend its time packing a batch of tiny matrices
        method, shape = "mul", [lengths[label] for label in product]
        left, right = ([lengths[x] if x in term else 1 for x in product] for term in (a, b))
        left, right = left if a else [], right if b else []
    elif m == n == 1:
        method, left, right, shape = "sum", [*batch_shape, k], [*batch_shape, k], batch_shape
    else:
        method, shape = "matmul", [*batch_shape, m, n]
        left, right = [*batch_shape, m, k], [*batch_shape, k, n]

    def plan_transpose(term: Term, order: list[str | int]) -> ShapeSteps:
        return [] if list(term) == order else [("transpose", tuple(map(term.index, order)))]

    def plan_reshape(order: list[str | int], other: list[int], to_other: bool) -> ShapeSteps:
        shape = [lengths[label] for label in order]
        return [] if shape == other else [("reshape", tuple(other if to_other else shape))]

    order_a, order_b = batch + rows + inner, batch + inner + columns
    return Layout(
        method,
        plan_transpose(a, order_a) + plan_reshape(order_a, left, True),
        plan_transpose(b, order_b) + plan_reshape(order_b, right, True),
        plan_reshape(product, shape, False) + plan_transpose(tuple(product), list(output)),
    )
