"""The operators, array methods and conversions of `Variable`, which are attached at import."""

import copyreg
from copy import deepcopy
from typing import Any

import numpy as np

from fastgrad import cuda
from fastgrad import functions as F
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import is_inexact
from fastgrad.core.backward import backward
from fastgrad.core.config import DATA_READS, DIFFERENTIATING, RECORDING
from fastgrad.core.graph import list_nodes
from fastgrad.core.variable import Variable, attach_methods
from fastgrad.functions.array.shapes import view_if_parameter
from fastgrad.functions.named_axes import Axes, Axis, describe_type, validate_names


def is_comparable(x: Any) -> bool:
    """Return False for None, text and the like, which are unequal to any Variable."""
    return isinstance(x, (int, float, complex, list, tuple)) or hasattr(x, "__array__")


class At:
    """An indexed part of a Variable, to be updated in a copy."""

    def __init__(self, x: Any, index: Any) -> None:
        self.x, self.index = x, index

    def __getitem__(self, index: Any) -> At:
        if self.index is not Ellipsis:
            raise TypeError("x.at takes one index: write x.at[i, j], not x.at[i][j].")
        return At(self.x, index)

    def set(self, value: Any) -> Variable:
        """See `functions.set_at`."""
        return F.set_at(self.x, self.index, value)

    def add(self, value: Any) -> Variable:
        """See `functions.add_at`."""
        return F.add_at(self.x, self.index, value)


def validate_keepdims(method: str, keepdims: Any) -> Any:
    if not isinstance(keepdims, (int, np.bool, np.integer)):
        if keepdims is None:  # NumPy's default for the dtype or `out` in this position
            return False
        raise TypeError(
            f"{method}: the argument after axis is keepdims, a bool, but got {keepdims!r}. "
            "To choose a dtype, call astype first."
        )
    return keepdims


def get_untracked_data(x: Any, action: str) -> Array:
    if x.requires_grad:
        raise TypeError(
            f"{action} would drop this Variable's gradient. Use .item() or .data for the "
            "values, np.stack to join Variables, or x.at[index].set(v) to write into one."
        )
    return x.data


def read_values(x: Any) -> Array:
    """Return x's array to be copied out. Only a custom rule must go through `data`."""
    return x._get_array() if DATA_READS.get() is None else x.data


def is_differentiated(x: Any) -> bool:
    return type(x) is Variable and x.requires_grad and DIFFERENTIATING.get() is not None


def copy_without_graph(x: Any, memo: dict[int, Any] | None) -> Any:
    cls: Any = type(x)
    state, clone = x.__reduce__()[2], cls.__new__(cls)
    if memo is not None:
        memo[id(x)] = clone
        state = deepcopy(state, memo)
    clone.__setstate__(state)
    return clone


class VariableMethods:
    backward = backward

    @property
    def generation(self: Any) -> int:
        """The length of the longest path from a leaf to this Variable."""
        depths = {id(None): 0}
        for node in reversed(list_nodes([self])):
            depths[id(node)] = 1 + max(depths[id(x.creator)] for x in node.inputs)
        return depths[id(self.creator)]

    def unchain_backward(self: Any) -> None:
        """Make a leaf of every ancestor, as truncated backpropagation through time needs."""
        for node in list_nodes([self])[1:]:
            for reference in node.outputs:  # siblings too, such as an LSTM's cell state
                if (output := reference()) is not None:
                    output.unchain()

    def to_gpu(self: Any) -> None:
        """Move the values and the gradient to the GPU, now or when this Variable gets them."""
        cuda.move_variable(self, cuda.as_cupy)

    def to_cpu(self: Any) -> None:
        """Move the values and the gradient back from the GPU."""
        cuda.move_variable(self, cuda.as_numpy)

    def _assign_names(self: Any, names: Any) -> None:
        self._names = validate_names(names, self)

    def __repr__(self: Any) -> str:
        values = str(None if self._value is None else self._get_array()).replace(
            "\n", "\n" + " " * 9
        )
        return f"variable({values})" + (" " + describe_type(self) if self._names else "")

    def __reduce__(self: Any) -> Any:
        """Copies and pickles hold the values and the gradient, not the graph."""
        if self.requires_grad and DIFFERENTIATING.get() is not None and RECORDING.get():
            raise TypeError(
                f"copying or pickling a {type(self).__name__} inside a differentiated function "
                "would drop its gradient. Use F.copy, or copy it under no_grad()."
            )
        state = self.data, self.name, self._names, self.requires_grad, self.grad, vars(self)
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError(
            "a Variable cannot be assigned into. Use x = x.at[index].set(value), "
            "or write into x.data where no gradient is needed."
        )

    def item(self: Any) -> Any:
        """Return the only element as a Python number."""
        return read_values(self).item()

    @property
    def T(self) -> Variable:
        """The Variable with its axes reversed."""
        return F.transpose(self)

    @property
    def mT(self) -> Variable:
        """The Variable with its last two axes swapped."""
        return F.swapaxes(self, -1, -2)

    @property
    def real(self) -> Variable:
        """See `functions.real`."""
        return F.real(self)

    @property
    def imag(self) -> Variable:
        """See `functions.imag`."""
        return F.imag(self)

    @property
    def itemsize(self: Any) -> int:
        """The number of bytes in one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self: Any) -> int:
        """The number of bytes in all elements."""
        return self.size * self.itemsize

    @property
    def at(self) -> At:
        """Updated copies: ``x.at[index].set(value)`` and ``x.at[index].add(value)``."""
        return At(self, ...)

    def reshape(self, *shape: Any, names: Any = None) -> Variable:
        """See `functions.reshape`; the shape may be given as several arguments."""
        return F.reshape(self, shape[0] if len(shape) == 1 else shape, names)

    def transpose(self, *axes: Any) -> Variable:
        """See `functions.transpose`; the axes may be given as several arguments."""
        return F.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any, *, copy: Any = False) -> Variable:
        """See `functions.astype`. With `copy`, the result never shares memory."""
        y = F.astype(self, dtype)
        return F.copy(y) if copy and y is self else view_if_parameter(y)

    def copy(self) -> Variable:
        """See `functions.copy`."""
        return F.copy(self)

    def matmul(self, other: Any) -> Variable:
        """See `functions.matmul`."""
        return F.matmul(self, other)

    def sum(self, axis: Axes = None, keepdims: Any = False) -> Variable:
        """See `functions.sum`."""
        return F.sum(self, axis, validate_keepdims("sum", keepdims))

    def mean(self, axis: Axes = None, keepdims: Any = False) -> Variable:
        """See `functions.mean`."""
        return F.mean(self, axis, validate_keepdims("mean", keepdims))

    def max(self, axis: Axes = None, keepdims: Any = False) -> Variable:
        """See `functions.max`."""
        return F.max(self, axis, validate_keepdims("max", keepdims))

    def min(self, axis: Axes = None, keepdims: Any = False) -> Variable:
        """See `functions.min`."""
        return F.min(self, axis, validate_keepdims("min", keepdims))

    def prod(self, axis: Axes = None, keepdims: Any = False) -> Variable:
        """See `functions.prod`."""
        return F.prod(self, axis, validate_keepdims("prod", keepdims))

    def any(self, axis: Axes = None, keepdims: Any = False) -> Variable:
        """See `functions.any`."""
        return F.any(self, axis, validate_keepdims("any", keepdims))

    def all(self, axis: Axes = None, keepdims: Any = False) -> Variable:
        """See `functions.all`."""
        return F.all(self, axis, validate_keepdims("all", keepdims))

    def var(self, axis: Axes = None, keepdims: Any = False, *, ddof: Any = 0) -> Variable:
        """See `functions.var`."""
        return F.var(self, axis, validate_keepdims("var", keepdims), ddof=ddof)

    def std(self, axis: Axes = None, keepdims: Any = False, *, ddof: Any = 0) -> Variable:
        """See `functions.std`."""
        return F.std(self, axis, validate_keepdims("std", keepdims), ddof=ddof)

    def argmax(self, axis: Axis | None = None, keepdims: Any = False) -> Variable:
        """See `functions.argmax`."""
        return F.argmax(self, axis, validate_keepdims("argmax", keepdims))

    def argmin(self, axis: Axis | None = None, keepdims: Any = False) -> Variable:
        """See `functions.argmin`."""
        return F.argmin(self, axis, validate_keepdims("argmin", keepdims))

    def cumsum(self, axis: Axis | None = None) -> Variable:
        """See `functions.cumsum`."""
        return F.cumsum(self, axis)

    def cumprod(self, axis: Axis | None = None) -> Variable:
        """See `functions.cumprod`."""
        return F.cumprod(self, axis)

    def argsort(self: Any, axis: Axis | None = -1, *, descending: Any = False) -> Variable:
        """See `functions.argsort`. As in ndarray's method, NaN comes last in either order."""
        if descending and is_inexact(self.dtype):
            return F.argsort(-self.detach(), axis)
        return F.argsort(self, axis, descending=descending)

    def clip(self, min: Any = None, max: Any = None) -> Variable:
        """See `functions.clip`."""
        return F.clip(self, min, max)

    def round(self, decimals: Any = 0) -> Variable:
        """See `functions.round`."""
        return F.round(self, decimals)

    def conj(self) -> Variable:
        """See `functions.conj`."""
        return F.conj(self)

    def conjugate(self) -> Variable:
        """See `functions.conj`."""
        return F.conj(self)

    def dot(self: Any, other: Any, **options: Any) -> Variable:
        """See `functions.dot`."""
        if isinstance(other, (int, float, complex)):  # `numpy.dot` promotes it unlike `*`
            return np.dot(self, other, **options)
        return F.dot(self, other, **options)

    def ravel(self) -> Variable:
        """See `functions.ravel`."""
        return F.ravel(self)

    def flatten(self) -> Variable:
        """Merge all axes, as ndarray's method does. `functions.flatten` keeps the first."""
        return F.ravel(self)

    def squeeze(self, axis: Axes = None) -> Variable:
        """See `functions.squeeze`."""
        return F.squeeze(self, axis)

    def swapaxes(self, axis1: Axis, axis2: Axis) -> Variable:
        """See `functions.swapaxes`."""
        return F.swapaxes(self, axis1, axis2)

    def repeat(self, repeats: Any, axis: Axis | None = None) -> Variable:
        """See `functions.repeat`."""
        return F.repeat(self, repeats, axis)

    def take(self, indices: Any, axis: Axis | None = None) -> Variable:
        """See `functions.take`."""
        return F.take(self, indices, axis)

    def diagonal(self, offset: Any = 0, axis1: Axis = 0, axis2: Axis = 1) -> Variable:
        """See `functions.diagonal`."""
        return F.diagonal(self, offset, axis1, axis2)

    def trace(self, offset: Any = 0, axis1: Axis = 0, axis2: Axis = 1) -> Variable:
        """See `functions.trace`."""
        return F.trace(self, offset, axis1, axis2)

    def isel(self, indices: Any = None, /, **by_name: Any) -> Variable:
        """See `functions.isel`."""
        return F.isel(self, indices, **by_name)

    def rename(self, names: Any = None, /, **by_name: Any) -> Variable:
        """See `functions.rename`."""
        return F.rename(self, names, **by_name)

    def to_binary(self: Any) -> bytes:
        """Return the elements' bytes, row-major and in native byte order."""
        array = self._get_array()
        return (array if array.dtype.isnative else array.astype(array.dtype.name)).tobytes()

    def nonzero(self: Any) -> Any:
        """Return the indices of the elements that are not 0, as plain arrays."""
        return self._get_array().nonzero()

    def tolist(self: Any) -> Any:
        """Return the values as nested lists of Python numbers."""
        return read_values(self).tolist()

    __add__, __sub__, __mul__, __truediv__, __pow__ = F.add, F.sub, F.mul, F.div, F.pow
    __matmul__, __floordiv__, __mod__ = F.matmul, F.floor_divide, F.remainder
    __and__, __or__, __xor__ = F.bitwise_and, F.bitwise_or, F.bitwise_xor
    __lshift__, __rshift__ = F.left_shift, F.right_shift
    __lt__, __le__, __gt__, __ge__ = F.less, F.less_equal, F.greater, F.greater_equal
    __neg__, __abs__, __invert__, __getitem__ = F.neg, F.abs, F.invert, F.get_item

    def __pos__(self: Any) -> Variable:
        return view_if_parameter(self)

    def __divmod__(self, other: Any) -> tuple[Variable, Variable]:
        return F.floor_divide(self, other), F.remainder(self, other)

    def __eq__(self, other: Any) -> Any:
        return F.equal(self, other) if is_comparable(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return F.not_equal(self, other) if is_comparable(other) else NotImplemented

    def __round__(self, decimals: Any = 0) -> Variable:
        return F.round(self, decimals)

    def __float__(self) -> float:
        return float(get_untracked_data(self, "float()"))

    def __complex__(self) -> complex:
        return complex(get_untracked_data(self, "complex()"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(get_untracked_data(self, "conversion to an array"), dtype, copy=copy)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __copy__(self: Any) -> Any:
        if self.creator is None and not is_differentiated(self):
            return copy_without_graph(self, None)
        return F.copy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return F.copy(self) if is_differentiated(self) else copy_without_graph(self, memo)


attach_methods(
    **{
        name: member
        for name, member in vars(VariableMethods).items()
        if hasattr(member, "__get__") and name not in ("__dict__", "__weakref__")
    }
)
