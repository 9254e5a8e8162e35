"""DLPack: arrays shared with PyTorch, JAX and others, without a copy."""

from typing import Any

import numpy as np

from fastgrad.core.variable import Variable, attach_methods
from fastgrad.dtypes import bfloat16


def from_dlpack(x: Any, *, names: Any = None, requires_grad: bool = True) -> Variable:
    """Return a leaf Variable that shares the memory of another library's array.

    Exporting, as in ``torch.from_dlpack(v.detach())``, requires an untracked Variable, because
    gradients do not cross DLPack.

    Examples
    --------
    >>> array = np.zeros(2)
    >>> x = fg.from_dlpack(array)
    >>> array += 1
    >>> x
    variable([1. 1.])
    """
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack: {type(x).__name__} has no __dlpack__; use Variable(x).")
    bfloat16()  # importing ml_dtypes registers its dtypes with NumPy's DLPack support
    return Variable(np.from_dlpack(x), names=names, requires_grad=requires_grad)


def export_dlpack(self: Variable, **kwargs: Any) -> Any:
    # The standard requires BufferError; consumers retry an older protocol after a TypeError.
    if self.requires_grad:
        raise BufferError(
            "DLPack would drop this Variable's gradient. Export x.detach() or x.data, "
            "which share its memory."
        )
    array = self.data
    if any(stride < 0 and n > 1 for stride, n in zip(array.strides, array.shape, strict=True)):
        # PyTorch aborts the process on a negative stride.
        if kwargs.get("copy") is False:
            raise BufferError(
                f"DLPack: negative strides {array.strides} need a copy, but copy=False."
            )
        array = array.copy()
    return array.__dlpack__(**kwargs)


def get_dlpack_device(self: Variable) -> tuple[int, int]:
    return self._get_array().__dlpack_device__()


attach_methods(__dlpack__=export_dlpack, __dlpack_device__=get_dlpack_device)
