"""`Wrapper`: what `fuse` and `checkpoint` return."""

import functools
import sys
import types
from typing import Any


class Wrapper:
    """Wraps a function, a method or a Layer, whose Parameters are found through it."""

    wrapped: Any

    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self.wrapped = function

    def __get__(self, instance: Any, owner: Any) -> Any:
        return self if instance is None else types.MethodType(self, instance)  # type: ignore[arg-type]

    def __reduce__(self) -> Any:
        # A decorated function has lost its name to the wrapper, so only the name can be pickled.
        if isinstance(self.wrapped, types.FunctionType) and self._is_importable():
            return self.wrapped.__qualname__
        return type(self), (self.wrapped,)

    def _is_importable(self) -> bool:
        member: Any = sys.modules.get(vars(self)["__module__"])
        for name in self.wrapped.__qualname__.split("."):
            member = getattr(member, name, None)
        return member is self
