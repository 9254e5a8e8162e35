"""`Trace`: one recorded call of a function, from which every transform takes its derivatives."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from fastgrad._kernels.runtime.context_setting cimport ContextSetting, enter_scope
from fastgrad._kernels.runtime.views cimport have_same_float_spec, is_complex
from fastgrad.core.backward cimport compute_gradients
from fastgrad.core.function cimport Function, dispatch
from fastgrad.core.graph cimport Subgraph
from fastgrad.core.saved cimport next_sequence_number
from fastgrad.core.variable cimport Variable, as_operand

import numpy as np

from fastgrad.autodiff.arguments import LEAF_TYPES, as_inexact
from fastgrad.autodiff.threads import ParameterScope
from fastgrad.core import config
from fastgrad.core.arrays import get_gradient_dtype
from fastgrad.core.op_registry import registry
from fastgrad.core.pytree import PyTree
from fastgrad.functions.masks import LinearOp
from fastgrad.parameters.layer_base import LayerBase
from fastgrad.parameters.parameter import Parameter
from fastgrad.parameters.search import find_params, get_params_by_path

cnp.import_array()

cdef ContextSetting recording = config.RECORDING, differentiating = config.DIFFERENTIATING
cdef tuple TRACE_SETTINGS = (recording, differentiating)


class Argument(LinearOp):
    """An identity, which separates a tracked argument from the same Variable in a closure."""

    takes_complex = True
    saved_for_backward = ()

    def forward(self, x):
        return x

    def backward(self, gy):
        return gy


cdef Function ARGUMENT = Argument()


@cython.final
cdef class Trace:
    """Calls ``f(*args, **kwargs)``, tracking the arguments at `argnums`.

    It does not change after `build_subgraph`, so threads can share it.

    Attributes
    ----------
    output : object
        What f returned.
    targets : list of Variable
        The Variable that f received for each leaf. A Layer contributes all its Parameters.
    is_closed : bool
        Whether the roots depend only on Variables that were created for this call.
    is_nested : bool
        Whether results must stay tracked for a caller that differentiates them in turn.
    """

    cdef readonly object output
    cdef readonly list targets
    cdef readonly Subgraph subgraph
    cdef readonly bint is_closed, is_nested
    cdef object tree
    cdef list leaves, created_leaves
    cdef list paths  # for each leaf, a Layer's Parameter paths or None
    cdef object parameter_scope  # None unless a leaf is a Parameter or a Layer
    cdef int64_t since

    def __init__(self, f, tuple args, kwargs, argnums):
        cdef list arguments = list(args)
        cdef bint has_several = isinstance(argnums, (tuple, list))
        try:
            primals = tuple([args[i] for i in argnums]) if has_several else args[argnums]
        except (IndexError, TypeError):
            raise TypeError(
                f"cannot differentiate by argnums={argnums!r} in a call with {len(args)} "
                "positional arguments.") from None
        self.tree = PyTree(primals, LEAF_TYPES)
        self.created_leaves, self.since = [], next_sequence_number()
        self.leaves = [self.wrap_primal(leaf) for leaf in <list>self.tree.leaves]
        if has_several:
            if len({i % len(args) for i in argnums}) != len(argnums):
                raise ValueError(f"argnums={argnums!r} names an argument twice.")
            for i, argument in zip(argnums, self.tree.unflatten(self.leaves)):
                arguments[i] = argument
        else:
            arguments[argnums] = self.tree.unflatten(self.leaves)
        scope = enter_scope(TRACE_SETTINGS, (True, (self.leaves, differentiating.get())))
        try:
            if self.parameter_scope is not None:
                self.output = self.parameter_scope.run(self.leaves, f, arguments, kwargs or {})
            else:
                self.output = f(*arguments, **kwargs) if kwargs else f(*arguments)
        finally:
            scope.exit()

    cdef object wrap_primal(self, leaf):
        if have_same_float_spec(leaf, leaf):
            x = as_operand(leaf)
        elif type(leaf) is float:
            x = as_operand(cnp.PyArray_FROM_O(leaf))
        elif isinstance(leaf, (Parameter, LayerBase)):
            if self.parameter_scope is None:
                self.parameter_scope = ParameterScope()
            return leaf  # tracked in place, since a Layer refers to its own Parameters
        elif not isinstance(leaf, Variable):
            x = as_operand(as_inexact(leaf))
        elif leaf.requires_grad and recording.is_on():
            return dispatch(ARGUMENT, (leaf,))
        else:
            x = leaf.detach()
        self.created_leaves.append(track_as_leaf(x))
        return x

    cpdef build_subgraph(self, list roots):
        """Find the subgraph from `roots`, which are differentiated or returned, to `targets`."""
        cdef bint shares_params = False
        self.targets = self.leaves
        if self.parameter_scope is not None:
            # Only after the call, in which a Layer may have created Parameters.
            self.targets, self.paths = [], []
            for leaf in self.leaves:
                params = get_params_by_path(leaf) if isinstance(leaf, LayerBase) else None
                self.paths.append(None if params is None else list(params))
                self.targets += [leaf] if params is None else params.values()
            outer = differentiating.get()
            shares_params = self.parameter_scope.is_nested_across_threads(self.targets) or (
                outer is not None and not set(find_params(outer)).isdisjoint(self.targets))
        self.subgraph = Subgraph(roots, self.targets, self.since)
        if self.parameter_scope is not None:
            self.parameter_scope.check_constants(roots, self.subgraph, self.since)
        cdef bint is_external = self.subgraph.has_external_dependency
        self.is_closed = self.parameter_scope is None and not is_external
        self.is_nested = (shares_params or is_external) and recording.is_on()

    cpdef list compute_vjp(self, list roots, list seeds, bint create_graph):
        """Return each target's gradient. It is None only for a Parameter without values."""
        return self.fill_zeros(
            compute_gradients(self.subgraph, roots, seeds, self.targets, create_graph))

    cpdef list fill_zeros(self, list gradients):
        """Replace each None in the targets' `gradients` by zeros."""
        cdef Variable x
        for i in range(len(gradients)):
            x = self.targets[i]
            if gradients[i] is None and x._value is not None:
                gradients[i] = as_operand(np.zeros_like(x._read(), get_gradient_dtype(x.dtype)))
                gradients[i]._names = x._names
        return gradients

    cpdef list unwrap(self, list values, bint is_nested):
        """Return `values` for the caller: with arrays in place of Variables, unless `is_nested`."""
        if is_nested:
            return values
        values = [(<Variable>x).data if isinstance(x, Variable) else x for x in values]
        if self.parameter_scope is not None:
            self.parameter_scope.publish_results(values)
        return values

    cpdef object unflatten_gradients(self, list gradients, bint is_nested):
        """Return the targets' `gradients` in the arguments' structure. A Layer's form a dict."""
        gradients = self.unwrap(gradients, is_nested)
        if self.paths is not None:
            remaining = iter(gradients)
            gradients = [next(remaining) if paths is None else dict(zip(paths, remaining))
                         for paths in self.paths]
        return self.tree.unflatten(gradients)

    cpdef close(self):
        """After the last pass, make the leaves created for this call constants for outer passes."""
        for x in self.created_leaves:
            (<Variable>x).requires_grad = False


cpdef Variable track_as_leaf(Variable x):
    """Track a new Variable. A transform that is already running treats it as its own."""
    x.requires_grad, x._created_at = True, next_sequence_number()
    return x


def copy_if_shared(Variable y):
    """Return `y`, or an untracked copy if a backward pass or another Variable reads its buffer."""
    return y if y._counter is None else dispatch(registry.copy, (y.detach(),))


def record_node(Function node, inputs, outputs):
    """Return aliases of `outputs`, whose creator is `node` in place of the graph that made them."""
    aliases = [y.detach() for y in outputs]
    node._record(tuple(inputs), aliases if len(aliases) > 1 else aliases[0])
    return aliases


cdef Variable as_real_scalar(str name, output):
    if output is None or isinstance(output, (tuple, list, dict)):
        raise TypeError(
            f"{name}: the function must return a scalar, not {type(output).__name__}. "
            "To return (value, extras), pass has_aux=True.")
    y = as_operand(output)
    if y.ndim or is_complex(y._value):
        raise ValueError(
            f"{name}: the function must return a real scalar, but its value has shape {y.shape} "
            f"and dtype {y.dtype}. Reduce it with F.sum or F.mean, or use fg.jacobian or fg.vjp.")
    return y


def compute_value_and_grad(str name, f, tuple args, kwargs, argnums, bint has_aux):
    cdef Trace trace = Trace(f, args, kwargs, argnums)
    output = trace.output
    if not has_aux:
        roots = [as_real_scalar(name, output)]
        trace.build_subgraph(roots)
        value = trace.unwrap(roots, trace.is_nested)[0]
    elif isinstance(output, (tuple, list)) and len(output) == 2:
        roots, extras = [as_real_scalar(name, output[0])], PyTree(output[1], LEAF_TYPES)
        trace.build_subgraph(roots + [x for x in extras.leaves if isinstance(x, Variable)])
        values = trace.unwrap(roots + extras.leaves, trace.is_nested)
        value = values[0], extras.unflatten(values[1:])
    else:
        raise TypeError(f"{name}: with has_aux=True the function must return (value, extras).")
    gradients = trace.compute_vjp(roots, [None], trace.is_nested)
    trace.close()
    return value, trace.unflatten_gradients(gradients, trace.is_nested)
