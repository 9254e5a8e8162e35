# cython: boundscheck=False, wraparound=False
"""`Function`, its built-in subclasses, and `dispatch`, through which every op passes."""

cimport cython
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_New
from cpython.weakref cimport PyWeakref_NewRef
from numpy cimport ndarray

from fastgrad._kernels.runtime.context_setting cimport ContextSetting
from fastgrad._kernels.runtime.views cimport have_same_float_spec, is_view
from fastgrad.core.saved cimport LazyArray, SavedTensor, next_sequence_number
from fastgrad.core.variable cimport (
    as_operands, get_values, is_scalar, set_tuple_item, wrap_output)

import copy
import copyreg
from itertools import product

from fastgrad._kernels.devices import move_to_one_device
from fastgrad.core import config
from fastgrad.core.arrays import as_array
from fastgrad.core.op_registry import registry

OUTPUT = -1  # in `saved_for_backward`; OUTPUT - 1 is the second output, and so on

cdef ContextSetting recording = config.RECORDING, naming = config.NAMING
cdef ContextSetting interceptor_setting = config.INTERCEPTOR, narrowed_needs = config.NEEDS
# Every `needs` of up to four inputs, indexed by its bits after a leading 1.
cdef list NEEDS_TABLE = [None, *[x for n in range(5) for x in product((False, True), repeat=n)]]


cpdef object dispatch(Function op, tuple inputs):
    """Apply `op` to a tuple of Variables, and return one Variable or a list of several."""
    cdef Variable x
    cdef bint is_named = False, is_recorded = False
    for i in range(len(inputs)):
        x = <Variable>inputs[i]
        is_named, is_recorded = is_named | (x._names is not None), is_recorded | x.requires_grad
        if x._counter is not None and x._counter.is_exposed:
            x._counter.reclaim(<PyObject*>x._value)
    is_named = is_named and naming.is_on()
    if is_named:
        inputs = as_operands(tuple(op.align(*inputs)))
        names = op.output_names(*inputs)
    is_recorded = is_recorded and recording.is_on() and op.differentiable
    if is_recorded and isinstance(op, FusedOp):
        outputs = as_outputs(op.decompose(*inputs))
    elif (interceptor := interceptor_setting.read()) is None:
        outputs = op._execute(inputs, is_recorded)
    else:
        outputs = interceptor.intercept(op, inputs)
    if is_named:
        registry.assign_names(outputs, names, inputs[0])
    return outputs


cdef class Interceptor:
    """Wraps each op and rule while it is `config.INTERCEPTOR`. Overrides call `super` to go on."""

    cdef public object outer

    def intercept(self, Function op, tuple inputs):
        """Run and record one op."""
        if self.outer is None:
            return op._execute(inputs, is_recorded(*inputs) and op.differentiable)
        return self.outer.intercept(op, inputs)

    def intercept_backward(self, Function node, tuple gys, list masks):
        """Run one node's rule, whose ops are intercepted in turn."""
        if self.outer is None:
            return node._differentiate(gys, masks)
        return self.outer.intercept_backward(node, gys, masks)


@cython.freelist(64)
cdef class Function:
    """A custom op: define `forward` on arrays and, to differentiate it, `backward`.

    Attributes
    ----------
    inputs : tuple of Variable
        The operands of the recorded call.

    Examples
    --------
    >>> class Cube(fg.Function):
    ...     def forward(self, x):
    ...         return x**3
    ...
    ...     def backward(self, gy):
    ...         (x,) = self.inputs
    ...         return 3 * x**2 * gy
    >>> x = fg.Variable(2.0)
    >>> Cube()(x).backward()
    >>> x.grad
    variable(12.0)
    """

    differentiable = True
    takes_complex = True  # whether `backward` is right for complex numbers

    def __call__(self, *operands):
        return dispatch(self, as_operands(operands))

    @property
    def needs(self):
        """During `backward`, whether each input needs a gradient. The others may get None."""
        return self._get_needs()

    @property
    def outputs(self):
        """A list of weak references to the results of the recorded call."""
        return self.inputs and (list(self._outputs) if self._output_specs else [self._outputs])

    @property
    def generation(self):
        """The largest `Variable.generation` among the inputs."""
        return max([x.generation for x in self.inputs or ()], default=0)

    def forward(self, *arrays):
        """Return the result, or a tuple of results, for the operands' arrays."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward().")

    def backward(self, *gys):
        """Return each input's gradient, given each output's, as Variables."""
        raise NotImplementedError(
            f"{type(self).__name__} defines no backward(), so it cannot be differentiated.")

    def align(self, *inputs):
        """Return the operands, rearranged by their axis names. Called only if one has names."""
        return inputs

    def output_names(self, *inputs):
        """Return the result's axis names, or a list with each result's. Called only if an
        operand has names. By default, a result shaped like the first operand takes its names.
        """
        return NotImplemented

    def __reduce__(self):
        return copyreg.__newobj__, (type(self),), object.__getstate__(self)

    cdef object _execute(self, tuple inputs, bint is_recorded):
        cdef bint was_in_use
        with cython.critical_section(self):
            was_in_use, self._is_in_use = self._is_in_use, True
        if was_in_use:  # `forward` may keep state on the instance, so each call needs its own
            return (<Function?>copy.copy(self))._execute(inputs, is_recorded)
        try:
            outputs = self._run(inputs)
            if is_recorded:
                self._record(inputs, outputs)
        finally:
            self._is_in_use = self.inputs is not None
        return outputs

    cdef object _run(self, tuple inputs):
        cdef Variable y
        arrays = [(x if x._value is None else x.detach()).data for x in inputs]  # no DATA_READS
        outputs = wrap_outputs(self.forward(*arrays), inputs)
        for y in outputs if type(outputs) is list else [outputs]:
            y._get_counter().expose()  # `forward` may have kept the arrays
        return outputs

    cdef tuple _get_saved_indices(self):
        self._residuals = registry.list_array_state(self)
        return tuple(range(len(self.inputs) - 1, -1 - len(self.outputs) - len(self._residuals), -1))

    cdef object _differentiate(self, tuple gys, list masks):
        _outputs = [self._get_saved(index) for index in self._saved_indices]  # keeps them alive
        return registry.record_backward(self, gys) if recording.is_on() else self.backward(*gys)

    cdef int _record(self, tuple inputs, outputs) except -1:
        cdef Variable x
        self.inputs, self._needs = inputs, get_tracked_flags(inputs)
        self._sequence_number = next_sequence_number()
        if type(outputs) is list:
            self._outputs = [set_creator(x, self) for x in outputs]
            self._output_specs = make_output_specs(outputs)
        else:
            self._outputs = set_creator(outputs, self)
        self._saved_indices = self._get_saved_indices()
        saved_tensors = PyTuple_New(len(self._saved_indices))
        for i in range(len(self._saved_indices)):
            x = self._get_saved(self._saved_indices[i])
            if self._output_specs is not None and x.creator is self:
                index = -1 - self._saved_indices[i]
                self._output_specs[index] = x.shape, x.dtype, x.detach()
            if isinstance(x._value, LazyArray):
                (<LazyArray>x._value).is_required = True
            saved = None if is_scalar(x._value) else x._get_counter().save(x._value, False)
            set_tuple_item(saved_tensors, i, saved)
        self._saved_tensors = saved_tensors
        return 0

    cdef Variable _get_saved(self, Py_ssize_t index):
        """Return the Variable at an index of `saved_for_backward`, or None if it was freed."""
        if index >= 0:
            return <Variable>self.inputs[index]
        index = -1 - index
        cdef Py_ssize_t count = 1 if self._output_specs is None else len(self._output_specs)
        if index >= count:
            return self._residuals[index - count]
        if self._output_specs is None:
            return dereference(self._outputs)
        y, alias = self._outputs[index](), self._output_specs[index][2]
        if y is None and alias is not None:  # the user dropped it, but the rule reads it
            y = alias.detach()
            self._outputs[index] = set_creator(y, self)
        return y

    cdef tuple _get_needs(self):
        narrowed = narrowed_needs.read()
        return narrowed[1] if narrowed is not None and narrowed[0] is self else self._needs

    cdef int _check_saved_tensors(self) except -1:
        cdef Variable x
        cdef SavedTensor saved
        for i in range(len(self.inputs)):
            if (<Variable>self.inputs[i])._resized_at > self._sequence_number:
                raise registry.make_modification_error(self, i, self.inputs[i])
        for i in range(len(self._saved_indices)):
            saved, x = <SavedTensor>self._saved_tensors[i], self._get_saved(self._saved_indices[i])
            if saved is not None and not saved.matches(x._counter, x._value):
                raise registry.make_modification_error(self, self._saved_indices[i], x)
        return 0


@cython.final
cdef class ParamDescriptor:
    cdef Py_ssize_t index

    def __init__(self, index):
        self.index = index

    def __get__(self, op, owner):
        return self if op is None else (<Function?>op)._params[self.index]


def define_params(cls):
    for name, annotation in cls.__annotations__.items():
        if not hasattr(cls, name) and "ClassVar" not in str(annotation):
            setattr(cls, name, ParamDescriptor(len(cls.param_names)))
            cls.param_names += (name,)


cdef class Op(Function):
    """A built-in op: an immutable value, which is cloned to become a graph node.

    The annotated fields of a subclass are its `params`, given to the constructor by position.
    `forward` does not keep its results, and writes only into `mutated_inputs`.
    """

    takes_complex = False
    takes_scalars = False  # whether `forward` receives Python scalars unconverted
    takes_lazy_arrays = False
    takes_mixed_devices = False  # whether `forward` receives each array on its own device
    skips_unused_outputs = False  # whether `backward_masked` runs to learn which ones are unused
    saved_for_backward = None  # the inputs and outputs that `backward` reads; None for all inputs
    mutated_inputs = ()
    residual_count = 0  # trailing outputs that are untracked, and kept in the node's `residuals`
    param_names = ()
    __init_subclass__ = classmethod(define_params)

    def __init__(self, *params):
        if len(params) != len(self.param_names):
            raise TypeError(f"{type(self).__name__} takes {self.param_names}, but got {params}.")
        self._params = params

    def __setattr__(self, name, value):
        raise AttributeError(f"{type(self).__name__} is immutable; return {name} as a residual.")

    @property
    def params(self):
        return self._params

    @property
    def residuals(self):
        return self._residuals

    def backward_masked(self, *arguments):
        """``backward(*gys)``, given `masks` too: gy was not selected where none of them is true.

        With several outputs, `masks` has a list for each, or None where all is selected.
        """
        return self.backward(*arguments[:len(arguments) - 1])

    def get_output(self, Py_ssize_t index=0):
        """Return an output that `saved_for_backward` lists."""
        return self._get_saved(-1 - index)

    cdef object _execute(self, tuple inputs, bint is_recorded):
        outputs = self._run(inputs)
        if outputs is None:
            return as_outputs(self.decompose(*inputs))
        if not is_recorded:
            return outputs
        cdef type op_class = type(self)
        cdef Op node = op_class.__new__(op_class)
        node._params, node._class_info = self._params, self._class_info
        if type(outputs) is list and self.residual_count:
            count = len(outputs) - self.residual_count
            node._residuals = tuple(outputs[count:])
            node._record(inputs, outputs[0] if count == 1 else outputs[:count])
        else:
            node._record(inputs, outputs)
        return outputs

    cdef object _run(self, tuple inputs):
        """Return the outputs, untracked, or None if a FusedOp has no kernel for these inputs."""
        for index in self.mutated_inputs:
            (<Variable>inputs[index])._write()
        xs = self._get_arguments(inputs)
        arrays = (self.forward(xs[0]) if len(xs) == 1  # these calls allocate no bound method
                  else self.forward(xs[0], xs[1]) if len(xs) == 2 else self.forward(*xs))
        return None if arrays is None else wrap_outputs(arrays, inputs)

    cdef tuple _get_arguments(self, tuple inputs):
        cdef Variable x
        for operand in inputs:
            if type((<Variable>operand)._value) is not ndarray:
                break
        else:
            return get_values(inputs)
        arguments = [
            x._value if (self.takes_scalars and is_scalar(x._value))
            or (self.takes_lazy_arrays and isinstance(x._value, LazyArray)) else x._read()
            for x in inputs]
        for argument in arguments:
            if not (isinstance(argument, (ndarray, LazyArray)) or is_scalar(argument)):
                if self.takes_mixed_devices:
                    break
                # A copy on another device would lose its gradient, or the op's write.
                is_pinned = [x.requires_grad or i in self.mutated_inputs
                             for i, x in enumerate(inputs)]
                return move_to_one_device(type(self).__name__, arguments, is_pinned)
        return tuple(arguments)

    cdef tuple _get_saved_indices(self):
        indices = self.saved_for_backward
        return tuple(range(len(self.inputs))) if indices is None else indices

    cdef object _differentiate(self, tuple gys, list masks):
        if masks is not None:
            return self.backward_masked(*gys, masks)
        return self.backward(gys[0]) if len(gys) == 1 else self.backward(*gys)


cdef class FusedOp(Op):
    """A kernel with no rule of its own. ``decompose(*inputs)`` computes the same outputs with
    other ops, and runs instead if the call is recorded or `forward` returns None.
    """


def is_recorded(*inputs):
    """Return whether a differentiable op on these Variables would be recorded."""
    return True in get_tracked_flags(as_operands(inputs)) and recording.is_on()


cdef tuple get_tracked_flags(tuple inputs):
    cdef Py_ssize_t index = 1
    if len(inputs) > 4:
        return tuple([(<Variable>x).requires_grad for x in inputs])
    for i in range(len(inputs)):
        index = 2 * index + (<Variable>inputs[i]).requires_grad
    return <tuple>NEEDS_TABLE[index]


cdef inline object set_creator(Variable y, Function node):
    y.creator, y.requires_grad = node, True
    return PyWeakref_NewRef(y, None)


cdef object as_outputs(outputs):
    if not isinstance(outputs, (tuple, list)):
        return outputs
    return outputs[0] if len(outputs) == 1 else list(outputs)


cdef object wrap_outputs(arrays, tuple inputs):
    cdef Variable y
    if isinstance(arrays, tuple):
        return as_outputs([wrap_outputs(array, inputs) for array in arrays])
    y = wrap_output(arrays if type(arrays) is ndarray else as_array(arrays))
    for x in inputs:
        if is_view(y._value, (<Variable>x)._value):
            y._counter = (<Variable>x)._get_counter()
            break
    return y


cdef list make_output_specs(list outputs):
    cdef Variable y
    cdef list specs = []
    previous = None
    for y in outputs:  # the many parts of a split share one
        is_same = have_same_float_spec(y._value, previous)
        specs.append(specs[len(specs) - 1] if is_same else (y.shape, y.dtype, None))
        previous = y._value
    return specs
