"""Elementwise results that `fuse` defers, so that a chain of them runs as one pass over memory.

A deferred op reads only buffers that no outside code can reach, through SavedTensors that copy
the buffer before it is written or exposed. So it always sees the values that an eager op would.
"""

from numpy cimport ndarray

from fastgrad._kernels.drivers.elementwise cimport Program
from fastgrad._kernels.drivers.reduce cimport reduce, reduce_program
from fastgrad._kernels.runtime.context_setting cimport enter_scope
from fastgrad._kernels.runtime.operands cimport get_kernel_type
from fastgrad.core.saved cimport SavedTensor
from fastgrad.core.variable cimport Variable, is_scalar

import functools
import math
from collections import Counter

import numpy as np

from fastgrad._kernels.drivers.elementwise import LIMITS
from fastgrad._kernels.runtime.operands import USE_KERNELS
from fastgrad.core.config import FUSING

MAX_LEAVES, MAX_STEPS, MAX_STORED = LIMITS
MAX_RECOMPUTE_COST = 0.45  # nanoseconds per element, above which a reused result is stored
MIN_COPY_RATIO = 16  # an operand this many times smaller than the result is cheap to copy
PROTOTYPES = {np.dtype(code).num: np.zeros((), code) for code in "fd"}


cdef class DeferredArray(LazyArray):
    cdef Loop loop  # None once `value` is computed
    cdef list arguments  # SavedTensors and constants
    cdef object value
    cdef Py_ssize_t use_count  # as an argument of other DeferredArrays
    cdef Py_ssize_t step_count, leaf_count  # upper bounds for its program

    cpdef object materialize(self):
        if self.loop is not None:
            self.compute(None, (), False)
        return self.value

    def reduce(self, str reduction, tuple axes, bint keepdims):
        """Run the `reduce` kernel in the same pass as the deferred ops."""
        if self.loop is None:
            return reduce(reduction, self.value, axes, keepdims)
        return self.compute(reduction, axes, keepdims)

    cdef list get_operands(self):
        """Return the arguments as arrays, scalars, and DeferredArrays that can join this pass."""
        operands = [(<SavedTensor>x).array if type(x) is SavedTensor else x for x in self.arguments]
        return [x.materialize() if type(x) is DeferredArray and not self.can_inline(x) else x
                for x in operands]

    cdef bint can_inline(self, DeferredArray other) except -1:
        return other.loop is not None and other.shape == self.shape and other.dtype == self.dtype

    cdef int collect(self, dict leaves, dict steps) except -1:
        """Add the leaves by identity, and each deferred op with its operands, in program order."""
        operands = self.get_operands()
        for x in operands:
            if type(x) is not DeferredArray:
                leaves[id(x)] = x
            elif x not in steps:
                (<DeferredArray>x).collect(leaves, steps)
        steps[self] = self.loop, operands
        return 0

    cdef object compute(self, str reduction, tuple axes, bint keepdims):
        cdef DeferredArray node
        leaves, steps = {}, {}
        self.collect(leaves, steps)
        operands = tuple(leaves.values())
        slots = {id(x): slot for slot, x in enumerate([*operands, *steps])}
        stored = self.select_stored(steps, reduction is not None)
        cdef Program program = compile_program(
            tuple([is_all_ones(x) for x in operands]),
            tuple([(loop, tuple([slots[id(x)] for x in xs])) for loop, xs in steps.values()]),
            tuple([slots[id(x)] for x in stored]))
        scope = enter_scope((USE_KERNELS,), (True,))  # as it was when the ops were called
        try:
            arrays = (program.run(operands) if reduction is None
                      else reduce_program(reduction, program, operands, axes, keepdims))
        finally:
            scope.exit()
        for node, array in zip(stored, arrays):
            if node.loop is not None:  # another thread may have computed it meanwhile
                node.value, node.loop, node.arguments = array, None, []
        return arrays[len(arrays) - 1]

    cdef list select_stored(self, dict steps, bint is_reduced):
        cdef DeferredArray node
        uses = Counter([id(x) for _, operands in steps.values() for x in operands])
        stored, costs = [], {}
        for node, (loop, operands) in steps.items():
            cost = (<Loop>loop).code.nanoseconds + sum([costs.get(id(x), 0) for x in operands])
            if (node.is_required or (node is self and not is_reduced)
                    or (cost > MAX_RECOMPUTE_COST and node.use_count > uses[id(node)])):
                stored.append(node)
            else:
                costs[id(node)] = cost
        return stored[-MAX_STORED:]

    cdef int limit_program_size(self) except -1:
        cdef DeferredArray node
        # The bounds count shared subexpressions twice, so measure before splitting the program.
        while self.step_count > MAX_STEPS or self.leaf_count > MAX_LEAVES:
            leaves, steps = {}, {}
            self.collect(leaves, steps)
            self.step_count, self.leaf_count = len(steps), len(leaves)
            if self.step_count > MAX_STEPS or self.leaf_count > MAX_LEAVES:
                pending = [x for x in self.get_operands() if type(x) is DeferredArray]
                lengths = [node.step_count for node in pending]
                pending[lengths.index(max(lengths))].materialize()
        return 0


@functools.lru_cache(maxsize=512)
def compile_program(tuple ones, tuple steps, tuple outputs):
    """Return the program without repeated steps, or products with the leaves that `ones` marks."""
    slots, kept, last = list(range(len(ones))), [], len(ones) + len(steps) - 1
    for slot, (loop, arguments) in enumerate(steps, len(ones)):
        step = loop, tuple([slots[x] for x in arguments])
        is_optional = slot not in outputs and slot != last
        if is_optional and loop.name == "mul" and arguments[0] < len(ones) and ones[arguments[0]]:
            slots.append(step[1][1])  # as in every gradient that comes directly from a sum
        elif is_optional and step in kept:
            slots.append(len(ones) + kept.index(step))
        else:
            slots.append(len(ones) + len(kept))
            kept.append(step)
    return Program(len(ones), kept, [slots[slot] for slot in outputs], "fuse")


cdef bint is_all_ones(x) except -1:
    return type(x) is ndarray and x.size > 0 and not any(x.strides) and x.item(0) == 1


cdef bint is_pending(value) noexcept:
    return type(value) is DeferredArray and (<DeferredArray>value).loop is not None


cdef bint is_exposed(Variable x) noexcept:
    return x._counter is not None and x._counter.is_exposed


cdef tuple get_deferred_spec(tuple inputs):
    """Return the shape and dtype of an elementwise result, or None unless it can be deferred."""
    cdef Variable x
    values = [x._value for x in inputs]
    if not (FUSING.get() or any([is_pending(value) for value in values])):
        return None
    type_number = get_kernel_type(tuple(
        [PROTOTYPES[v.dtype.num] if type(v) is DeferredArray else v for v in values]))
    if not type_number:
        return None
    try:
        shape = np.broadcast_shapes(*[v.shape for v in values if not is_scalar(v)])
    except ValueError:  # the kernel reports it
        return None
    return (shape, PROTOTYPES[type_number].dtype) if math.prod(shape) >= MIN_DEFERRED_SIZE else None


cdef LazyArray defer(Loop loop, tuple inputs, tuple spec):
    cdef Variable x
    cdef DeferredArray other, node = DeferredArray.__new__(DeferredArray)
    cdef bint reads_exposed_buffer = False
    node.shape, node.dtype = spec
    node.ndim, node.size = len(node.shape), math.prod(node.shape)
    node.loop, node.arguments, node.step_count = loop, [], 1
    for x in inputs:
        if is_pending(x._value):
            other = x._value
            other.use_count += 1
            node.step_count += other.step_count
            node.leaf_count += other.leaf_count
        else:
            node.leaf_count += 1
        if is_scalar(x._value):
            node.arguments.append(x._value)
        elif x.size * MIN_COPY_RATIO <= node.size:
            node.arguments.append(x._read().copy("K"))
        elif is_exposed(x):
            node.arguments.append(x._read())
            reads_exposed_buffer = True
        else:
            node.arguments.append(x._get_counter().save(x._value, True))
    node.limit_program_size()
    if reads_exposed_buffer:  # an alias may change it as soon as this op returns
        node.materialize()
    return node


def materialize_all(variables):
    """Compute the deferred ones among these Variables, in as few passes as possible."""
    cdef Variable x
    pending = [x for x in variables if is_pending(x._value)]
    for x in pending:
        (<LazyArray>x._value).is_required = True
    for x in reversed(pending):
        x._read()
