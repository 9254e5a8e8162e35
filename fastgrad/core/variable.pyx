# cython: c_api_binop_methods=True, boundscheck=False, wraparound=False
"""`Variable`: an array and its node in the graph. `functions/methods.py` attaches its ops."""

cimport cython
cimport numpy as cnp
from numpy cimport ndarray

from fastgrad.core.saved cimport LazyArray, next_sequence_number

import numpy as np

from fastgrad.core.arrays import as_array
from fastgrad.core.config import DATA_READS

cnp.import_array()


cdef extern from "Python.h":
    dict PyType_GetDict(type cls)
    void PyType_Modified(type cls)

# A binary operator's function receives its operands in order, whichever of them is the Variable.
cdef dict operators = {}
cdef tuple COMPARISONS = ("__lt__", "__le__", "__eq__", "__ne__", "__gt__", "__ge__")


@cython.trashcan(True)  # frees a long chain without recursion
@cython.freelist(64)
cdef class Variable:
    """An array that records the ops applied to it, so that gradients can flow back.

    Parameters
    ----------
    data : array_like or None
        An ndarray is not copied.
    name : str, optional
        A label for graph plots and errors.
    names : sequence of str or None, optional
        A name for each axis.
    dtype : dtype, optional
        Convert the data to this type.
    requires_grad : bool
        Whether `backward` stores a gradient here.

    Examples
    --------
    >>> x = fg.Variable([1.0, 2.0])
    >>> (x * x).sum().backward()
    >>> x.grad
    variable([2. 4.])
    """

    def __init__(self, data, name=None, *, names=None, dtype=None, requires_grad=True):
        if data is not None:
            data = as_array(data)
            self._value = data if dtype is None else as_array(data.astype(dtype, copy=False))
            self._get_counter().expose()
        self.name, self.requires_grad = name, requires_grad
        self._created_at = next_sequence_number() if type(self) is Variable else 0
        if names is not None:
            self._assign_names(names)

    @property
    def data(self):
        """The values, as a plain array that may be modified or replaced."""
        if self._value is None:
            return None
        if self.requires_grad and (reads := DATA_READS.get()) is not None:
            reads.append(self)
        array = self._read()
        if array is self._value:  # a Python scalar is copied
            self._get_counter().expose()
        return array

    @data.setter
    def data(self, value):
        old = None if self._value is None else self._get_metadata()
        new = None if value is None else as_array(value)
        if old is None and new is not None and "_pending_transfer" in vars(self):  # `to_gpu`
            new = vars(self).pop("_pending_transfer")(new)
        if new is old:
            return
        cdef VersionCounter counter = VersionCounter.__new__(VersionCounter)
        counter.version, counter.is_exposed = next_sequence_number(), True
        self._value, self._counter = new, counter
        if old is None or new is None or old.shape != new.shape:
            self._resized_at = counter.version
            if new is None or len(self._names or ()) != new.ndim:
                self._names = None

    @property
    def grad(self):
        """The gradient that `backward` has accumulated here, or None."""
        return self._grad

    @grad.setter
    def grad(self, value):
        if value is not None and not isinstance(value, Variable):
            value = Variable(value, requires_grad=False)
        self._grad, self._is_grad_assigned = value, True

    @property
    def names(self):
        """A name or None for each axis; None if no axis has a name."""
        return self._names

    @property
    def shape(self):
        """The length of each axis."""
        return self._get_metadata().shape

    @property
    def ndim(self):
        """The number of axes."""
        return 0 if is_scalar(self._value) else self._get_metadata().ndim

    @property
    def size(self):
        """The number of elements."""
        return self._get_metadata().size

    @property
    def dtype(self):
        """The type of the elements."""
        return self._get_metadata().dtype

    @property
    def _version(self):
        """The sequence number of the latest library write or assignment to `data`, or 0."""
        return 0 if self._counter is None else self._counter.version

    def cleargrad(self):
        """Discard the accumulated gradient."""
        self._grad = None

    def unchain(self):
        """Discard the op that made this Variable, which becomes a leaf."""
        self.creator = None

    def detach(self):
        """Return an untracked Variable that shares this one's memory."""
        detached = wrap_output(self._read())
        detached._counter, detached._names = self._get_counter(), self._names
        return detached

    def __add__(a, b):
        return operators["__add__"](a, b)

    def __sub__(a, b):
        return operators["__sub__"](a, b)

    def __mul__(a, b):
        return operators["__mul__"](a, b)

    def __truediv__(a, b):
        return operators["__truediv__"](a, b)

    def __matmul__(a, b):
        return operators["__matmul__"](a, b)

    def __floordiv__(a, b):
        return operators["__floordiv__"](a, b)

    def __mod__(a, b):
        return operators["__mod__"](a, b)

    def __divmod__(a, b):
        return operators["__divmod__"](a, b)

    def __and__(a, b):
        return operators["__and__"](a, b)

    def __or__(a, b):
        return operators["__or__"](a, b)

    def __xor__(a, b):
        return operators["__xor__"](a, b)

    def __lshift__(a, b):
        return operators["__lshift__"](a, b)

    def __rshift__(a, b):
        return operators["__rshift__"](a, b)

    def __pow__(a, b):
        return operators["__pow__"](a, b)

    def __richcmp__(self, other, int code):
        return operators[COMPARISONS[code]](self, other)

    def __getitem__(self, index):
        return operators["__getitem__"](self, index)

    def __neg__(self):
        return operators["__neg__"](self)

    def __abs__(self):
        return operators["__abs__"](self)

    def __invert__(self):
        return operators["__invert__"](self)

    def __float__(self):
        return operators["__float__"](self)

    def __pos__(self):
        return operators["__pos__"](self)

    def __setitem__(self, index, value):
        operators["__setitem__"](self, index, value)

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __bool__(self):
        return bool(self._read())

    def __int__(self):
        return int(self._read())

    def __index__(self):
        array = self._read()  # CuPy's arrays have no __index__
        return (array if isinstance(array, ndarray) else array.get()).__index__()

    def __hash__(self):
        return <Py_ssize_t><void*>self >> 4

    def __len__(self):
        if not self.shape:
            raise TypeError("len() of a Variable without axes")
        return self.shape[0]

    def __repr__(self):
        return operators["__repr__"](self)

    def __setstate__(self, state):
        self._value, self.name, self._names, self.requires_grad, self._grad, attributes = state
        self._get_counter().expose()
        vars(self).update(attributes)

    def _get_array(self):
        """Return the values for the library to read. Unlike `data`, this does not expose them."""
        return self._read()

    def _get_array_for_write(self):
        """Return the values for the library to modify immediately."""
        return self._write()

    # Compiled modules call the rest, which skips the check for a Python override.
    cdef object _read(self):
        value = self._value
        if isinstance(value, ndarray):
            return value
        if value is None:
            raise ValueError(f"Variable {self.name or ''!r} has no data yet.")
        if isinstance(value, LazyArray):
            self._value = value = (<LazyArray>value).materialize()
        return as_array(np.asarray(value)) if is_scalar(value) else value

    cdef object _write(self):
        array = self._read()
        self._get_counter().increment()
        return array

    cdef object _get_metadata(self):
        """Return an object with this Variable's shape and dtype, without computing its values."""
        return self._value if isinstance(self._value, (ndarray, LazyArray)) else self._read()

    cdef VersionCounter _get_counter(self):
        with cython.critical_section(self):
            if self._counter is None:
                self._counter = VersionCounter.__new__(VersionCounter)
        return self._counter


def attach_methods(**methods):
    """Add methods and properties to `Variable`, or supply the functions behind its operators."""
    members = PyType_GetDict(Variable)
    for name, method in methods.items():
        (operators if name in members else members)[name] = method
    PyType_Modified(Variable)


cpdef Variable wrap_output(value):
    """Return an untracked Variable around a value that nothing else refers to."""
    cdef Variable y = Variable.__new__(Variable)
    y._value = value
    return y


cpdef Variable as_operand(x):
    """Return a Variable unchanged, and any other array-like as a constant."""
    if isinstance(x, Variable):
        return <Variable>x
    if is_scalar(x):
        return wrap_output(x)
    constant = wrap_output(x if type(x) is ndarray and cnp.PyArray_ISNUMBER(x) else as_array(x))
    constant._get_counter().is_exposed = True
    return constant


def as_variable(x):
    """Return a Variable unchanged, and wrap anything else in a new, tracked one."""
    return x if isinstance(x, Variable) else Variable(x)


cdef tuple as_operands(tuple operands):
    for operand in operands:
        if not isinstance(operand, Variable):
            variables = PyTuple_New(len(operands))  # a comprehension would allocate a list too
            for i in range(len(operands)):
                set_tuple_item(variables, i, as_operand(operands[i]))
            return variables
    return operands


cdef tuple get_values(tuple variables):
    values = PyTuple_New(len(variables))
    for i in range(len(variables)):
        set_tuple_item(values, i, (<Variable>variables[i])._value)
    return values
