"""`LayerBase`: the compiled `__call__` of `Layer`."""

from cpython.weakref cimport PyWeakref_NewRef
from numpy cimport ndarray

from fastgrad.core.variable cimport Variable


cdef class LayerBase:
    # It has no C fields, so that a subclass can also inherit from `dict` or `Function`.

    def __call__(self, *inputs, **options):
        if len(inputs) == 1 and not options:  # this form of call allocates no bound method
            outputs = self.forward(inputs[0])
        else:
            outputs = self.forward(*inputs, **options)
        attributes = PyObject_GenericGetDict(self, NULL)
        attributes["_last_inputs"] = make_weakrefs(inputs[0] if is_single_array(inputs) else inputs)
        attributes["_last_outputs"] = make_weakrefs(outputs)
        return outputs

    def forward(self, *inputs, **options):
        """Compute the layer's output. Subclasses define it."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward().")


cdef inline bint is_single_array(tuple values) noexcept:
    return len(values) == 1 and isinstance(values[0], (Variable, ndarray))


cdef object make_weakrefs(values):
    """Return a weak reference to an array or Variable, or otherwise a list of references."""
    if isinstance(values, (Variable, ndarray)):
        return PyWeakref_NewRef(values, None)
    if not isinstance(values, (tuple, list)):
        values = (values,)
    return [PyWeakref_NewRef(x, None) for x in values if type(x).__weakrefoffset__]
