"""Second derivatives through a custom `backward` that computes with plain arrays.

An array that such a rule derives from its inputs enters the recorded graph as a constant. That is
right for a mask, which is piecewise constant, and drops a term for anything else. To tell the two
apart, the Function runs again at nearby inputs, once a derivative of its gradient is needed.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastgrad._kernels.devices import get_array_module, is_array, is_on_gpu
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import is_inexact
from fastgrad.core.config import DATA_READS, INTERCEPTOR, RECORDING, REPLAYING, Mode
from fastgrad.core.function import Function, Interceptor, Op
from fastgrad.core.graph import list_nodes
from fastgrad.core.pytree import PyTree
from fastgrad.core.saved import next_sequence_number
from fastgrad.core.variable import Variable, as_operand
from fastgrad.cuda import as_numpy
from fastgrad.functions.random_tape import RandomTape

# A smooth constant changes at each of these relative steps. A mask changes at one at most.
STEPS = 1e-6, 2e-6, 3e-6, 4e-6


def record_custom_backward(node: Function, gys: tuple[Variable, ...]) -> Any:
    """Run a custom rule in a recorded pass, and wrap its results if it may have used arrays."""
    reads: list[Variable] = []
    finder = ArrayConstantFinder([*node.inputs, *gys])
    with Mode(DATA_READS, reads), Mode(INTERCEPTOR, finder):
        gxs = as_list(node.backward(*gys))
    finder.check([as_operand(gx) for gx in gxs if gx is not None])
    if not (reads or finder.has_found) and all(map(is_discrete, list_attributes(node))):
        return gxs
    probe = RuleProbe(node, gys, [gx is not None for gx in gxs])
    return [
        None if gx is None else RuleGuard(probe, index)(gx, *probe.operands)
        for index, gx in enumerate(gxs)
    ]


class ArrayConstantFinder(Interceptor):
    """Finds whether a rule uses a floating-point array that it did not get from its operands."""

    def __init__(self, operands: list[Variable]) -> None:
        self.outer, self.has_found = INTERCEPTOR.get(), False
        self.known_values = {id(x._value): x._value for x in operands}

    def check(self, variables: Sequence[Variable]) -> None:
        self.has_found |= any(
            not x.requires_grad and id(x._value) not in self.known_values and is_inexact(x.dtype)
            for x in variables
            if hasattr(x._value, "dtype")
        )

    def intercept(self, op: Function, inputs: tuple[Variable, ...]) -> Any:
        self.check(inputs)
        outputs = super().intercept(op, inputs)
        self.known_values.update({id(y._value): y._value for y in as_list(outputs)})
        return outputs


class RuleProbe:
    """Finds whether the constants in a custom rule's graph vary with its operands."""

    def __init__(self, node: Function, gys: Sequence[Variable], has_gradient: list[bool]) -> None:
        self.node, self.operands = node, (*node.inputs, *gys)
        self.has_gradient = has_gradient + [True] * len(gys)
        self.cache: dict[tuple[int, tuple[bool, ...]], bool] = {}

    def drops_term(self, index: int, needs: tuple[bool, ...]) -> bool:
        if (index, needs) not in self.cache:
            with Mode(RECORDING, True), Mode(REPLAYING, True), Mode(INTERCEPTOR, None):
                try:
                    self.cache[index, needs] = self.has_varying_constants(index, needs)
                except Exception as error:
                    error.add_note(
                        f"{type(self.node).__name__} was run again at nearby float64 inputs to "
                        "verify its second derivative. To avoid that, pass float attributes as "
                        "inputs, and write backward with ops instead of .data."
                    )
                    raise
        return self.cache[index, needs]

    def has_varying_constants(self, index: int, needs: tuple[bool, ...]) -> bool:
        tape, previous, varies = RandomTape(), None, np.True_
        for step in STEPS:
            with Mode(DATA_READS, None), tape.replay(), np.errstate(all="ignore"):
                constants = self.compute_constants(index, self.perturb_operands(needs, step))
            if previous is not None and previous.shape == constants.shape:
                differs = (previous != constants) & ~(np.isnan(previous) & np.isnan(constants))
                varies = differs & (varies.shape != constants.shape or varies)
                if not varies.any():
                    return False
            previous = constants
        return True

    def perturb_operands(self, needs: tuple[bool, ...], step: float) -> list[Variable]:
        rng = np.random.default_rng(0)
        # An integer input without a gradient holds labels or indices.
        operands = list(self.operands)
        for i, x in enumerate(operands):
            if self.has_gradient[i] or (needs[i] and is_inexact(x.dtype)):
                operands[i] = perturb(x, step * needs[i], rng)
                operands[i].requires_grad = x.requires_grad or i < len(self.node.inputs)
        return operands

    def compute_constants(self, index: int, operands: list[Variable]) -> Array:
        """Run a copy of the Function, and return the constants behind its gradient `index`."""
        node, count = copy.copy(self.node), len(self.node.inputs)
        attributes = getattr(self.node, "__dict__", {})
        tree = PyTree(attributes, Variable)  # copied, since `forward` may modify them
        generator_types = np.random.Generator, np.random.RandomState
        leaves = [
            copy.deepcopy(x) if is_array(x) or isinstance(x, generator_types) else x
            for x in tree.leaves
        ]
        for name, value in tree.unflatten(leaves).items():
            setattr(node, name, value)
        since = next_sequence_number()
        outputs = as_list(node(*operands[:count]))
        for name, value in attributes.items():
            if is_array(value) and is_discrete(value):
                setattr(node, name, value)  # a mask may come from a generator that cannot rewind
        gx = as_list(node.backward(*operands[count:]))[index]
        sources = {x for x in (*operands, *outputs) if x.requires_grad}
        values = [] if gx is None else iterate_constants(as_operand(gx), since, sources)
        return np.concatenate([np.zeros(0), *(np.ravel(as_numpy(x)) for x in values)])


class RuleGuard(Op):
    """An identity on one gradient from a custom rule, which also depends on the rule's operands."""

    probe: RuleProbe
    index: int
    takes_complex = True
    saved_for_backward = ()

    def forward(self, gx: Array, *operands: Array) -> Array:
        return gx

    def backward(self, gy: Variable) -> list[Variable | None]:
        needs = self.needs[1:]
        if any(needs) and self.probe.drops_term(self.index, needs):
            raise TypeError(
                f"{type(self.probe.node).__name__}.backward works on arrays that depend on its "
                "inputs or gradients (read through .data, or kept from forward), so it cannot be "
                "differentiated. Write it with ops on self.inputs, self.outputs and its arguments."
            )
        return [gy, *[None] * len(needs)]


def iterate_constants(y: Variable, since: int, sources: set[Variable]) -> Iterator[Any]:
    """Yield the floating-point leaves, but `sources`, from which ops after `since` computed `y`.

    A tracked leaf counts as a constant too, since ``Variable(x.data)`` is not connected to x.
    """
    values: list[Any] = [y]
    for node in list_nodes([y], since, sources):
        values += [*node.inputs, *(node.params if isinstance(node, Op) else list_attributes(node))]
    for value in values:
        if isinstance(value, Variable):
            if value.creator is None and value not in sources and is_inexact(value.dtype):
                yield value._get_array()
        elif (
            isinstance(value, (float, complex, np.generic)) or is_array(value)
        ) and not is_discrete(value):
            yield value


def perturb(x: Variable, step: float, rng: np.random.Generator) -> Variable:
    """Return a double-precision Variable near `x`."""
    direction: Array = rng.uniform(0.5, 1, x.shape)
    if x.dtype.kind == "c":
        direction = direction + 1j * rng.uniform(0.5, 1, x.shape)
    values = as_numpy(x._get_array()).astype(direction.dtype)
    values = values + step * direction * (1 + np.abs(values))
    return Variable(get_array_module(x._get_array()).asarray(values))


def list_attributes(node: Function) -> list[Any]:
    return PyTree(object.__getstate__(node), Variable).leaves


def list_state(node: Function) -> list[Any]:
    """Return the values on a custom Function that both `forward` and `backward` refer to.

    Others, such as running statistics or a buffer that collects gradients, may change freely.
    """
    names = [
        getattr(getattr(f, "__code__", None), "co_names", ()) for f in (node.forward, node.backward)
    ]
    attributes = getattr(node, "__dict__", {})
    values = [attributes[name] for name in names[1] if name in attributes and name in names[0]]
    return PyTree(values, Variable).leaves


def list_array_state(node: Function) -> tuple[Variable, ...]:
    return tuple(
        as_operand(x)
        for x in list_state(node)
        if (type(x) is np.ndarray or is_on_gpu(x))
        and x.dtype.kind in "biufc"
        and not any(x is operand._value for operand in node.inputs)
    )


def is_discrete(value: Any) -> bool:
    """Whether `value` is of a type that cannot vary continuously with a Function's inputs."""
    if isinstance(value, (np.generic, Variable)) or is_array(value):
        return not is_inexact(value.dtype)
    return isinstance(value, (int, str, slice, type, np.dtype))


def as_list(gxs: Any) -> list[Any]:
    return list(gxs) if isinstance(gxs, (tuple, list)) else [gxs]
