from typing import Any

from fastgrad.core.variable import Variable

ZERO_GRADIENT: object

class DeferredGradient:
    nbytes: Any
    @classmethod
    def sum_all(cls, gradients: list[Any], x: Variable) -> Variable: ...

class CopyOnWriteGradient:
    gradient: Variable
    def __init__(self, gradient: Variable) -> None: ...

class MaskedGradient:
    gradient: Any
    mask: Variable | DeferredGradient
    def __init__(self, gradient: Any, mask: Variable | DeferredGradient) -> None: ...

def make_zero_gradient(template: Variable, shape: tuple[int, ...], dtype: Any) -> Variable: ...
