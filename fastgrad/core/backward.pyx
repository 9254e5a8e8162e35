# cython: boundscheck=False, wraparound=False
"""The backward pass.

It keeps the invariants, so that no op has to: a gradient has its input's shape, dtype and names,
each leaf owns its gradient's memory, constants get no gradient, and nothing recurses.

Complex gradients propagate unconjugated, so that holomorphic ops can use their real rules. They
are conjugated wherever user code supplies or receives one, which gives PyTorch's convention.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from numpy cimport ndarray

from fastgrad._kernels.runtime.allocator cimport make_ones
from fastgrad._kernels.runtime.context_setting cimport ContextSetting, Scope, enter_scope
from fastgrad._kernels.runtime.views cimport have_same_float_spec, is_complex
from fastgrad.core.accumulator cimport GradientAccumulator, make_zero_gradient
from fastgrad.core.function cimport Function, Op, dereference
from fastgrad.core.graph cimport NodeQueue
from fastgrad.core.variable cimport Variable, as_operand, wrap_output

import os
import threading

from fastgrad._kernels.devices import is_on_gpu
from fastgrad.core import config
from fastgrad.core.accumulator import ZERO_GRADIENT
from fastgrad.core.arrays import get_gradient_dtype
from fastgrad.core.op_registry import registry

cdef ContextSetting interceptor_setting = config.INTERCEPTOR
cdef tuple PASS_SETTINGS = (config.RECORDING, config.NAMING)
cdef object grad_lock = threading.RLock()  # kernels release the GIL between reading and storing


def _reset_lock():
    global grad_lock
    grad_lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_lock)


@cython.final
@cython.freelist(4)
cdef class GraphTask:
    """The state of one backward pass. The graph holds none, so passes can share it."""

    cdef dict accumulators  # by Variable
    cdef list outputs  # the accumulators whose gradients the caller receives
    cdef GradientAccumulator latest  # in a chain of ops, the next node's, which saves a lookup
    cdef NodeQueue queue
    cdef Subgraph subgraph  # None to differentiate with respect to every tracked leaf
    cdef bint retain_grad

    def __cinit__(self):
        self.accumulators, self.outputs, self.queue = {}, [], NodeQueue.__new__(NodeQueue)

    cdef int accumulate(self, Variable x, gradient, Function node) except -1:
        cdef GradientAccumulator accumulator = <GradientAccumulator>self.accumulators.get(x)
        if accumulator is None:
            accumulator = GradientAccumulator.__new__(GradientAccumulator)
            accumulator.variable, self.accumulators[x] = x, accumulator
            if x.creator is not None and (self.subgraph is None or x not in self.subgraph.targets):
                self.queue.push(x.creator)
                accumulator.is_pending, self.latest = True, accumulator
            if self.retain_grad or not accumulator.is_pending:
                self.outputs.append(accumulator)
        return accumulator.add(gradient, node)

    cdef int seed(self, Variable y, seed) except -1:
        if seed is None:
            values = y._read()
            is_float = have_same_float_spec(values, values)
            dtype = (<ndarray>values).descr if is_float else get_gradient_dtype(values.dtype)
            return self.accumulate(y, wrap_output(make_ones(values, dtype)), None)
        seed = as_operand(seed)
        if seed.shape != y.shape:
            raise ValueError(
                f"backward: the seed gradient has shape {seed.shape}, but the output {y.shape}.")
        if not isinstance(y._value, ndarray) and is_on_gpu(y._value) and not is_on_gpu(seed._value):
            seed = seed + make_zero_gradient(y, (), y.dtype)  # the op copies it to y's device
        return self.accumulate(y, registry.conj(seed), None)

    cdef int run(self) except -1:
        cdef Function node
        while (node := self.queue.pop()) is not None:
            PyErr_CheckSignals()
            node._check_saved_tensors()
            self.run_node(node)
        return 0

    cdef GradientAccumulator get_pending(self, reference):
        accumulator = <GradientAccumulator>self.accumulators.get(dereference(reference))
        return accumulator if accumulator is not None and accumulator.is_pending else None

    cdef Variable take_gradient(self, GradientAccumulator accumulator, bint is_builtin):
        if is_builtin:
            gradient = accumulator.get_sum()
        elif self.retain_grad:
            return registry.conj(registry.copy(accumulator.get_sum()))
        else:  # a custom rule may modify it
            gradient = registry.conj(accumulator.get_owned_sum())
        if not self.retain_grad:
            accumulator.dense_sum = accumulator.masks = None
        return gradient

    cdef list get_output_masks(self, Function node):
        cdef GradientAccumulator accumulator
        return [() if (accumulator := self.get_pending(reference)) is None
                else None if accumulator.has_unmasked_term else accumulator.masks or ()
                for reference in node._outputs]

    cdef tuple take_gradients(self, Function node, bint is_builtin):
        cdef list gys = []
        zeros = zeros_spec = None
        for reference, spec in zip(node._outputs, node._output_specs):
            if (accumulator := self.get_pending(reference)) is not None:
                gys.append(self.take_gradient(accumulator, is_builtin))
                continue
            if spec is not zeros_spec:
                zeros, zeros_spec = make_zero_gradient(node.inputs[0], spec[0], spec[1]), spec
            gys.append(zeros if is_builtin else registry.copy(zeros))
        return tuple(gys)

    cdef bint needs_gradient(self, Variable x) except -1:
        return x.requires_grad if self.subgraph is None else x in self.subgraph.variables

    cdef int run_node(self, Function node) except -1:
        cdef GradientAccumulator accumulator
        cdef Scope scope = None
        cdef list masks = None
        cdef bint is_builtin = isinstance(node, Op), is_zero = False
        if node._output_specs is None:
            accumulator = (self.latest if self.latest.variable.creator is node
                           else self.get_pending(node._outputs))
            if accumulator is None:
                raise TypeError(f"backward: {type(node).__name__} was assigned as a creator.")
            masks = None if accumulator.has_unmasked_term else accumulator.masks
            is_zero = masks is None and not accumulator.has_unmasked_term
            gys = (self.take_gradient(accumulator, is_builtin),)
        else:
            masks = self.get_output_masks(node)
            if not any(masks):
                is_zero = None not in masks
                masks = masks if () in masks and is_builtin and node.skips_unused_outputs else None
            gys = self.take_gradients(node, is_builtin)
        if (has_complex(gys) or has_complex(node.inputs)) and not node.takes_complex:
            raise TypeError(f"backward: {type(node).__name__} has no complex gradient.")

        cdef tuple needs = node._needs
        for i in range(len(needs)):
            if needs[i] is True and not self.needs_gradient(<Variable>node.inputs[i]):
                needs = tuple([a and self.needs_gradient(x) for a, x in zip(needs, node.inputs)])
                if True not in needs:
                    return 0
                scope = enter_scope((config.NEEDS,), ((node, needs),))
                break
        try:
            if is_zero and is_builtin:  # a symbolic zero stays one, even through an infinity
                return self.propagate(node, (ZERO_GRADIENT,) * len(needs), needs, True)
            interceptor = interceptor_setting.read()
            gxs = (node._differentiate(gys, masks) if interceptor is None
                   else interceptor.intercept_backward(node, gys, masks))
        finally:
            if scope is not None:
                scope.exit()
        return self.propagate(node, gxs, needs, is_builtin)

    cdef int propagate(self, Function node, result, tuple needs, bint is_builtin) except -1:
        cdef tuple gxs = (<tuple>result if type(result) is tuple
                          else tuple(result) if isinstance(result, (tuple, list)) else (result,))
        if len(gxs) != len(needs):
            raise ValueError(
                f"{type(node).__name__}.backward returned {len(gxs)} gradients "
                f"for {len(needs)} inputs; return None for those that have none.")
        for i in range(len(needs)):
            if needs[i] is True and gxs[i] is not None:
                gx = gxs[i] if is_builtin else import_custom_gradient(as_operand(gxs[i]))
                self.accumulate(<Variable>node.inputs[i], gx, node)
        return 0


cdef object import_custom_gradient(Variable gx):
    is_exposed = gx._counter is not None and gx._counter.is_exposed  # the rule may reuse its buffer
    return registry.conj(registry.copy(gx) if is_exposed else gx)


cdef inline bint has_complex(tuple variables) except -1:
    for i in range(len(variables)):
        if is_complex((<Variable>variables[i])._value):
            return True
    return False


def backward(Variable self not None, retain_grad=False, create_graph=False):
    """Add the gradient of this Variable to the `grad` of each leaf that it depends on.

    The pass starts from this Variable's own `grad` if one was assigned, or else from ones.
    Gradients are stored last, so an error leaves all of them unchanged.

    Parameters
    ----------
    retain_grad : bool
        Store gradients on intermediate results too.
    create_graph : bool
        Record the pass, so that its gradients can be differentiated in turn.
    """
    cdef GradientAccumulator accumulator
    if not self.requires_grad:
        raise RuntimeError(
            "backward: this Variable is not tracked. It was made under no_grad(), or from "
            "constants alone, or is a gradient from a pass without create_graph=True.")
    cdef GraphTask task = GraphTask.__new__(GraphTask)
    task.retain_grad = retain_grad
    seed = self._grad if self._is_grad_assigned else None
    cdef bint replaces_own_grad = seed is not None or self.creator is not None
    scope = enter_scope(PASS_SETTINGS, (True if create_graph else False, False))
    try:
        task.seed(self, seed)
        task.run()
        for accumulator in task.outputs:
            accumulator.conjugate()
        with grad_lock:
            for accumulator in task.outputs:
                x = accumulator.variable
                if x._grad is not None and not (x is self and replaces_own_grad):
                    accumulator.add_stored_gradient(x._grad)
                if accumulator.get_sum() is not accumulator.copy_on_write_term:
                    accumulator.get_owned_sum()
                accumulator.dense_sum._names = x._names
            self._grad = None
            for accumulator in task.outputs:
                if create_graph:  # so that even a constant gradient can be differentiated
                    accumulator.dense_sum.requires_grad = True
                accumulator.variable._grad = accumulator.dense_sum
                accumulator.variable._is_grad_assigned = (
                    accumulator.variable is self and seed is not None)
    finally:
        scope.exit()


cpdef list compute_gradients(Subgraph subgraph, roots, seeds, targets, bint create_graph):
    """Return each target's gradient, or None where none reaches it. No `grad` is modified.

    A seed of None stands for ones.
    """
    cdef GradientAccumulator accumulator
    cdef GraphTask task = GraphTask.__new__(GraphTask)
    task.subgraph = subgraph
    scope = enter_scope(PASS_SETTINGS, (create_graph, False))
    try:
        for i in range(len(roots)):
            if task.needs_gradient(roots[i]):
                task.seed(roots[i], seeds[i])
        task.run()
        for accumulator in task.outputs:
            accumulator.conjugate()
        gradients = [None] * len(targets)
        for i in range(len(targets)):
            if (accumulator := task.accumulators.get(targets[i])) is not None:
                gradients[i] = accumulator.get_owned_sum()
                accumulator.dense_sum._names = accumulator.variable._names
        return gradients
    finally:
        scope.exit()
