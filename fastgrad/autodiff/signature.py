"""`GraphSignature`: a summary of a recorded call, to verify that another call repeats it."""

from typing import Any

import numpy as np

from fastgrad._kernels.devices import is_on_gpu
from fastgrad._kernels.runtime.checksum import compute_checksum
from fastgrad.core.function import Function, Op
from fastgrad.core.graph import list_nodes
from fastgrad.core.variable import Variable, as_operand
from fastgrad.cuda import as_numpy
from fastgrad.functions.custom_backward import list_state
from fastgrad.parameters.parameter import Parameter


def is_recorded_since(x: Any, since: int) -> bool:
    return isinstance(x, Variable) and x.creator is not None and x.creator._sequence_number > since


def describe_values(x: Variable) -> Any:
    return x.shape, x.dtype, compute_checksum(as_numpy(x._get_array()))


def describe_param(param: Any) -> Any:
    if type(param) is tuple:
        return tuple(map(describe_param, param))
    return repr(param) if isinstance(param, (int, float, str, slice, np.generic)) else type(param)


def describe_state(node: Function) -> Any:
    """Describe a custom Function on a GPU, where a change to it does not show in the outputs."""
    if not any(is_on_gpu(x._value) for x in node.inputs):
        return None
    return [
        describe_values(as_operand(x))
        if type(x) is np.ndarray or is_on_gpu(x)
        else describe_param(x)
        for x in list_state(node)
    ]


class GraphSignature:
    """The values of `outputs`, and the ops after `since` that computed them.

    Equal outputs alone do not imply equal gradients: two masks give the same product with zeros.

    Attributes
    ----------
    sources : list of Variable
        The tracked Variables that the ops read but did not compute.
    """

    def __init__(self, outputs: list[Variable], since: int) -> None:
        # Atomic additions make GPU results vary in their last bits.
        self.outputs = [
            describe_values(y) if isinstance(y._get_array(), np.ndarray) else y.shape
            for y in outputs
        ]
        nodes = list_nodes(outputs, since)
        node_indices = {id(node): index for index, node in enumerate(nodes)}
        self.sources: list[Variable] = []
        self.frozen_params: set[Variable] = set()
        labels: dict[Variable, Any] = {}
        for x in [*outputs, *(x for node in nodes for x in node.inputs)]:
            if x in labels:
                continue
            if is_recorded_since(x, since):
                labels[x] = node_indices[id(x.creator)]
            elif x.requires_grad:
                labels[x] = "source", len(self.sources)
                self.sources.append(x)
            elif isinstance(x, Parameter):
                labels[x] = "frozen"
                self.frozen_params.add(x)
            else:
                labels[x] = describe_values(x)
        self.ops = [
            (
                type(node),
                describe_param(node.params) if isinstance(node, Op) else describe_state(node),
                [labels[x] for x in node.inputs],
            )
            for node in nodes
        ]
        # A leaf that the function creates itself is another object in each call.
        self.shared_sources = [x for x in self.sources if x._created_at < since]

    def matches(self, later: GraphSignature) -> bool:
        expected = {x for x in self.shared_sources if x.requires_grad}
        actual = set(later.shared_sources)
        if self.outputs != later.outputs or not expected <= actual <= {
            *self.sources,
            *self.frozen_params,
        }:
            return False
        if len(expected) != len(self.shared_sources) or actual & self.frozen_params:
            return True  # `requires_grad` has changed since, so other ops were recorded
        pairs = zip(self.sources, later.sources, strict=False)
        return self.ops == later.ops and all(a is b or a not in expected for a, b in pairs)
