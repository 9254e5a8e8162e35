"""Backward passes through a private graph, differentiable with respect to their seeds alone.

The graph behind a pullback stays tracked, since it can be used again. To an outer transform it
would look like a dependency on tracked Variables, so one node replaces each pass through it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastgrad.autodiff.trace import record_node, track_as_leaf
from fastgrad.core.backward import compute_gradients
from fastgrad.core.function import Op, is_recorded
from fastgrad.core.graph import Subgraph
from fastgrad.core.saved import next_sequence_number
from fastgrad.core.variable import Variable
from fastgrad.functions.math.signs import conj


@dataclass(eq=False)
class PrivateGraph:
    """The ops after `since` from `leaves` to `roots`, aliases of a node's inputs and outputs."""

    roots: list[Variable]
    leaves: list[Variable]
    since: int


class Pullback(Op):
    graph: PrivateGraph
    takes_complex = True
    saved_for_backward = ()

    def backward(self, *gys: Variable) -> list[Variable | None]:
        roots, leaves = self.graph.roots, self.graph.leaves
        subgraph = Subgraph(roots, leaves, self.graph.since)
        gxs = apply_pullback(subgraph, roots, [*map(conj, gys)], leaves, self)
        return [None if gx is None else conj(gx) for gx in gxs]


def apply_pullback(
    subgraph: Subgraph,
    roots: list[Variable],
    seeds: Sequence[Variable],
    targets: list[Variable],
    parent: Pullback | None = None,
) -> list[Any]:
    """Return each target's gradient or None. `parent` is the node that `subgraph` belongs to."""
    inputs = [*seeds, *(parent.inputs if parent else ())]
    if not is_recorded(*inputs):
        return compute_gradients(subgraph, roots, seeds, targets, False)
    since = parent.graph.since if parent else next_sequence_number()
    leaves = [track_as_leaf(x.detach()) if x.requires_grad else x.detach() for x in seeds]
    gradients = compute_gradients(subgraph, roots, leaves, targets, True)
    if not (outputs := [x for x in gradients if x is not None]):
        return gradients
    node = Pullback(PrivateGraph(outputs, leaves + (parent.graph.leaves if parent else []), since))
    aliases = iter(record_node(node, inputs, outputs))
    return [None if x is None else next(aliases) for x in gradients]
