"""The sum of the gradients that reach one Variable, and the forms that a rule may return."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from numpy cimport ndarray

from fastgrad._kernels.runtime.allocator cimport is_unaliased, is_uniquely_referenced
from fastgrad._kernels.runtime.views cimport broadcast_view, have_same_float_spec, is_complex
from fastgrad.core.function cimport dispatch
from fastgrad.core.variable cimport as_operand

from fastgrad._kernels.devices import get_array_module
from fastgrad.core.arrays import get_gradient_dtype
from fastgrad.core.op_registry import registry

cnp.import_array()

cdef enum:
    MIN_IN_PLACE_SIZE = 4096  # elements; smaller sums stay in the cache either way
    MIN_FLUSH_BYTES = 1 << 20

ZERO_GRADIENT = object()  # a symbolic zero, which is materialized only if nothing else is added


class DeferredGradient:
    """A gradient that is cheaper to sum together with others of its class than one at a time."""

    __slots__ = ()
    nbytes = 0  # the memory that it keeps alive

    @classmethod
    def sum_all(cls, gradients, x):
        """Return the sum of a list of instances, as a Variable shaped like x."""
        raise NotImplementedError


@cython.final
cdef class MaskedGradient:
    """A gradient that is 0 wherever `mask` is false, because `where` did not select the element."""

    def __init__(self, gradient, mask):
        self.gradient, self.mask = gradient, mask


@cython.final
cdef class CopyOnWriteGradient:
    """A leaf's gradient that may become its `grad` uncopied, though the node shares the array.

    The node has saved that array with `keeps_values`, so a write to the `grad` copies it first.
    """

    def __init__(self, gradient):
        self.gradient = gradient


@cython.final
@cython.no_gc  # only its backward pass refers to it
@cython.freelist(64)
cdef class GradientAccumulator:
    cdef int add(self, gradient, node) except -1:
        if type(gradient) is CopyOnWriteGradient:
            gradient = self.copy_on_write_term = (<CopyOnWriteGradient>gradient).gradient
        if type(gradient) is MaskedGradient:
            if self.masks is None:
                self.masks = []
            self.masks.append((<MaskedGradient>gradient).mask)
            gradient = (<MaskedGradient>gradient).gradient
        elif type(gradient) is not Variable and gradient is ZERO_GRADIENT:
            return 0
        else:
            self.has_unmasked_term = True
        if isinstance(gradient, Variable) or not isinstance(gradient, DeferredGradient):
            term = <Variable>gradient if type(gradient) is Variable else as_operand(gradient)
            return self.add_dense(unbroadcast_and_cast(term, self.variable, node))
        if self.deferred is None:
            self.deferred = {}
        self.deferred.setdefault(type(gradient), []).append(gradient)
        self.deferred_bytes += gradient.nbytes
        if self.deferred_bytes > MIN_FLUSH_BYTES and self.deferred_bytes > 4 * self.variable.nbytes:
            self.flush_deferred()
        return 0

    cdef int add_dense(self, Variable term) except -1:
        if self.dense_sum is None:
            self.dense_sum = term
        elif not have_same_float_spec(self.dense_sum._value, term._value):
            self.dense_sum, self.is_promoted = registry.add_promoted(self.dense_sum, term), True
        elif (cnp.PyArray_SIZE(term._value) >= MIN_IN_PLACE_SIZE and self.owns_sum()
              and not (self.dense_sum.requires_grad or term.requires_grad)):
            dispatch(registry.add_in_place, (self.dense_sum, term))
        else:
            self.dense_sum = dispatch(registry.add, (self.dense_sum, term))
        return 0

    cdef int add_stored_gradient(self, Variable grad) except -1:
        if self.get_sum().itemsize > 2:
            return self.add_dense(grad)
        self.dense_sum = registry.add_to_half_grad(grad, self.dense_sum)
        return 0

    cdef int flush_deferred(self) except -1:
        groups, self.deferred, self.deferred_bytes = self.deferred, None, 0
        for gradient_class, gradients in groups.items():
            term = gradient_class.sum_all(gradients, self.variable)
            self.add_dense(unbroadcast_and_cast(term, self.variable, None))
        return 0

    cdef bint owns_sum(self) except -1:
        """Return whether nothing else can read the sum. A false negative costs only a copy."""
        cdef PyObject* array = <PyObject*>self.dense_sum._value
        return (is_uniquely_referenced(<PyObject*>self.dense_sum)
                and (is_uniquely_referenced(array) if self.dense_sum._counter is None
                     else is_unaliased(array))
                and (cnp.PyArray_ISWRITEABLE(<ndarray>array) if cnp.PyArray_Check(<object>array)
                     else getattr(<object>array, "base", True) is None))

    cdef Variable get_sum(self):
        x = self.variable
        if self.deferred is not None:
            self.flush_deferred()
        if self.dense_sum is None:
            self.dense_sum = make_zero_gradient(x, x.shape, x.dtype)
        elif self.is_promoted:
            self.dense_sum, self.is_promoted = unbroadcast_and_cast(self.dense_sum, x, None), False
        return self.dense_sum

    cdef Variable get_owned_sum(self):
        """Return the sum in memory of its own, for user code."""
        self.get_sum()._read()
        if not self.owns_sum():
            self.dense_sum = dispatch(registry.copy, (self.dense_sum,))
        return self.dense_sum

    cdef int conjugate(self) except -1:
        if is_complex(self.get_sum()._value):
            self.dense_sum = registry.conj(self.dense_sum)
        return 0


cdef inline Variable unbroadcast_and_cast(Variable gradient, Variable x, node):
    if have_same_float_spec(gradient._value, x._value):
        return gradient
    return registry.unbroadcast_and_cast(gradient, x, node)


cpdef Variable make_zero_gradient(Variable template, tuple shape, dtype):
    """Return zeros for a Variable of this shape and dtype, on the device of `template`."""
    zero = get_array_module(template._value).zeros((), get_gradient_dtype(dtype))
    return as_operand(broadcast_view(zero, shape, tuple(range(len(shape)))))
