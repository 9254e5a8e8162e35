# cython: boundscheck=False, wraparound=False
"""The base class of elementwise ops, and `Where`, with which they apply gradient masks.

An op states its derivative once, as a `rule` made of other elementwise ops. The rule is traced at
first use into an `ElementwiseBackward`, which runs as one pass of compiled loops, and whose
decomposition into those ops gives derivatives of every order.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_New

from fastgrad._kernels.drivers.elementwise cimport Loop, Program
from fastgrad._kernels.runtime.context_setting cimport Scope, enter_scope
from fastgrad._kernels.runtime.strided_iterator cimport MAX_OPERANDS
from fastgrad.core.function cimport FusedOp, Op, dereference, dispatch, wrap_outputs
from fastgrad.core.saved cimport LazyArray
from fastgrad.core.variable cimport Variable, as_operand, get_values, set_tuple_item, wrap_output
from fastgrad.functions.deferred cimport MIN_DEFERRED_SIZE, defer, get_deferred_spec

import numpy as np

from fastgrad._kernels import devices
from fastgrad.core import config
from fastgrad.core.accumulator import ZERO_GRADIENT
from fastgrad.core.function import Interceptor
from fastgrad.functions import named_axes
from fastgrad.functions.masks import attach_mask, merge_masks, uses_mask
from fastgrad.functions.math.comparisons import logical_and, logical_not, not_equal

cdef enum:  # the sources of a backward op's operands, in addition to the op's own inputs
    OUTPUT = -1
    GRADIENT = -2
    CONSTANT = -3
    MASK = -4

cdef dict class_infos = {}


@cython.final
cdef class OpClassInfo:
    """What all instances of one elementwise op class share."""

    cdef Loop loop
    cdef list backward_ops  # indexed by 2 * needs_bits + is_masked

    def __init__(self, loop):
        self.loop, self.backward_ops = loop, [None] * 16


class RuleTracer(Interceptor):
    def __init__(self):
        self.steps = []

    def intercept(self, op, inputs):
        y = super().intercept(op, inputs)
        self.steps.append((op, inputs, y))
        return y


@cython.final
cdef class ElementwiseBackward(FusedOp):
    """The part of an op class's rule that computes the gradients of the inputs in `needs_bits`.

    If `is_masked`, it takes a mask too, and its results are 0 where that is false.
    """

    cdef int sources[MAX_OPERANDS]  # of each operand
    cdef list constants
    cdef tuple saved_indices
    cdef list steps  # each op, with the slots of its arguments among the operands and steps
    cdef list output_slots
    cdef int gradient_indices[3]  # among the operands and then the outputs, or -1
    cdef Program program

    takes_scalars = takes_complex = True

    def __init__(self, op_class, needs_bits, is_masked):
        self._params = op_class, needs_bits, is_masked
        sources = [GRADIENT, *range((<Loop?>op_class.loop).code.inputs), OUTPUT]
        placeholders = {as_operand(np.ones(())): source for source in sources}
        tracer = RuleTracer()
        with config.Mode(config.INTERCEPTOR, tracer):
            gxs = op_class().rule(*placeholders)
            gxs = gxs if isinstance(gxs, tuple) else (gxs,)
            if is_masked:
                mask = as_operand(np.ones((), bool))
                placeholders[mask] = MASK
                gxs = [Where()(mask, gx, 0) if isinstance(gx, Variable) and gx not in placeholders
                       else gx for gx in gxs]
        if len(gxs) != len(sources) - 2:
            raise ValueError(f"{op_class.__name__}.rule must return a gradient for each input.")
        gxs = [gx if needs_bits >> i & 1 and isinstance(gx, Variable) else None
               for i, gx in enumerate(gxs)]

        live, steps = dict.fromkeys([gx for gx in gxs if gx is not None]), []
        for op, inputs, y in reversed(tracer.steps):
            if y in live:
                steps.insert(0, (op, inputs, y))
                live.update(dict.fromkeys(inputs))
        results = dict.fromkeys([y for _, _, y in steps])
        self.constants = operands = [x for x in live if x not in results]
        slots = {x: slot for slot, x in enumerate([*operands, *results])}
        sources = [placeholders.get(x, CONSTANT) for x in operands]
        self.saved_indices = tuple([source for source in sources if source >= OUTPUT])
        self.steps = [(op, tuple([slots[x] for x in inputs])) for op, inputs, _ in steps]
        self.output_slots = sorted({slots[gx] for gx in gxs if gx in results})
        order = [*range(len(operands)), *self.output_slots]
        for i, gx in enumerate(gxs):
            self.gradient_indices[i] = -1 if gx is None else order.index(slots[gx])
        if steps:
            loops = [(op.loop, arguments) for op, arguments in self.steps]
            self.program = Program(len(operands), loops, self.output_slots, op_class.__name__)
        self.sources = (sources + [CONSTANT] * MAX_OPERANDS)[:MAX_OPERANDS]

    cdef object _run(self, tuple inputs):
        arrays = run_unless_large(self.program, inputs)
        if arrays is None and get_deferred_spec(inputs) is None:
            arrays = self.program.call(self._get_arguments(inputs), 0)
        if arrays is None:
            return None
        return [wrap_output(x) for x in arrays] if type(arrays) is list else wrap_output(arrays)

    def decompose(self, *operands):
        # Integers would wrap around, half precision round at each step, and scalars make float64.
        sources = list(self.sources)
        dtype = np.promote_types(operands[sources.index(GRADIENT)].dtype, np.float32)
        values = [x if source == MASK or x.dtype is dtype else x.astype(dtype)
                  for x, source in zip(operands, sources)]
        for op, arguments in self.steps:
            values.append(dispatch(op, tuple([values[slot] for slot in arguments])))
        return [values[slot] for slot in self.output_slots]


cdef class Elementwise(Op):
    """An op that applies the compiled `loop` to operands that broadcast together.

    ``rule(gy, *inputs, y)`` returns each input's gradient, or a plain 0. It may use only
    elementwise ops and Python numbers, and cannot read values, shapes or `self`.
    """

    takes_scalars = True

    def rule(self, *values):
        raise NotImplementedError(f"{type(self).__name__} defines no rule().")

    def forward(self, *arrays):
        return self.loop(*arrays)

    def backward_masked(self, gy, masks):
        mask = merge_masks(masks, gy)
        return [attach_mask(gx, mask) for gx in self._apply_rule(gy, mask)]

    def align(self, *inputs):
        return named_axes.align_by_name(inputs)

    def output_names(self, *inputs):
        return named_axes.broadcast_names(self.loop.name, inputs)

    cdef object _run(self, tuple inputs):
        loop = get_class_info(self).loop
        array = run_unless_large(loop, inputs)
        if array is not None:
            return wrap_output(array)
        if (spec := get_deferred_spec(inputs)) is not None:
            return wrap_output(defer(loop, inputs, spec))
        return wrap_outputs(loop.apply(self._get_arguments(inputs)), ())

    cdef tuple _get_saved_indices(self):
        return get_backward_op(self, self._needs, False).saved_indices

    cdef object _differentiate(self, tuple gys, list masks):
        if masks is not None:
            return self.backward_masked(gys[0], masks)
        return self._apply_rule(<Variable>gys[0], None)

    cdef tuple _apply_rule(self, Variable gy, Variable mask):
        cdef Py_ssize_t source, index
        cdef Scope scope = None
        backward_op = get_backward_op(self, self._get_needs(), mask is not None)
        cdef Py_ssize_t count = len(backward_op.constants)
        cdef tuple operands = PyTuple_New(count), gxs = PyTuple_New(len(self.inputs))
        for i in range(count):
            source = backward_op.sources[i]
            set_tuple_item(operands, i, (
                gy if source == GRADIENT else self._get_saved(source) if source >= OUTPUT
                else mask if source == MASK else <Variable>backward_op.constants[i]))
        outputs = None
        if backward_op.program is not None:
            # The backward pass of a deferred op is deferred too, even after `fuse` has returned.
            if isinstance(dereference(self._outputs)._value, LazyArray):
                scope = enter_scope((config.FUSING,), (True,))
            try:
                outputs = dispatch(backward_op, operands)
            finally:
                if scope is not None:
                    scope.exit()
        for i in range(len(gxs)):
            index = backward_op.gradient_indices[i]
            set_tuple_item(gxs, i, (
                ZERO_GRADIENT if index < 0 else operands[index] if index < count
                else (<list>outputs)[index - count] if type(outputs) is list else outputs))
        return gxs


cdef class Where(Elementwise):
    """Select a where the condition is nonzero, and b elsewhere. It creates the gradient masks."""

    loop = Loop("where", devices.where)
    takes_complex = True

    def rule(self, gy, condition, a, b, y):
        return 0, Where()(condition, gy, 0), Where()(condition, 0, gy)

    cdef object _differentiate(self, tuple gys, list masks):
        gxs, needs, outer_mask = list(self._apply_rule(gys[0], None)), self._get_needs(), None
        for i in (1, 2):
            if not (needs[i] and uses_mask(self.inputs[i])):
                continue
            mask = self.inputs[0].detach()
            if i == 2 or mask.dtype.kind != "b":
                mask = logical_not(mask) if i == 2 else not_equal(mask, 0)
            if masks is not None:
                outer_mask = merge_masks(masks, gys[0]) if outer_mask is None else outer_mask
                mask = logical_and(mask, outer_mask)
            gxs[i] = attach_mask(gxs[i], mask)
        return gxs


cdef inline object run_unless_large(Program program, tuple inputs):
    """Return the program's outputs, or None if it has no kernel or could be deferred."""
    cdef PyObject* values[MAX_OPERANDS]
    if len(inputs) == program.code.inputs:
        for i in range(len(inputs)):
            values[i] = <PyObject*>(<Variable>inputs[i])._value
        if (outputs := program.run_small_contiguous(values)) is not None:
            return outputs
    return program.call(get_values(inputs), MIN_DEFERRED_SIZE)


cdef inline OpClassInfo get_class_info(Elementwise op):
    if op._class_info is None:
        op._class_info = class_infos.get(type(op)) or class_infos.setdefault(
            type(op), OpClassInfo(op.loop))
    return <OpClassInfo>op._class_info


cdef inline ElementwiseBackward get_backward_op(Elementwise op, tuple needs, bint is_masked):
    cdef Py_ssize_t needs_bits = 0
    for i in range(len(needs)):
        needs_bits |= (needs[i] is True) << i
    cdef list backward_ops = get_class_info(op).backward_ops
    cdef Py_ssize_t index = 2 * needs_bits + is_masked
    if backward_ops[index] is None:
        backward_ops[index] = ElementwiseBackward(type(op), needs_bits, is_masked)
    return <ElementwiseBackward>backward_ops[index]
