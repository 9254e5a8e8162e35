from typing import Any, ClassVar, dataclass_transform

from fastgrad.core.variable import Variable

OUTPUT: int

def dispatch(op: Function, inputs: tuple[Variable, ...]) -> Any: ...
def is_recorded(*inputs: Any) -> bool: ...

class Interceptor:
    outer: Interceptor | None
    def intercept(self, op: Function, inputs: tuple[Variable, ...]) -> Any: ...
    def intercept_backward(self, node: Function, gys: tuple[Variable, ...], masks: Any) -> Any: ...

class Function:
    inputs: tuple[Variable, ...]
    needs: tuple[bool, ...]
    outputs: Any
    generation: int
    differentiable: Any
    takes_complex: Any
    _sequence_number: int
    def __call__(self, *operands: Any) -> Any: ...
    def forward(self, *arrays: Any, **_: Any) -> Any: ...
    def backward(self, *gys: Any, **_: Any) -> Any: ...
    def align(self, *inputs: Any, **_: Any) -> Any: ...
    def output_names(self, *inputs: Any, **_: Any) -> Any: ...

@dataclass_transform(eq_default=False)
class Op(Function):
    takes_scalars: Any
    takes_mixed_devices: Any
    takes_lazy_arrays: Any
    skips_unused_outputs: Any
    saved_for_backward: Any
    mutated_inputs: Any
    residual_count: Any
    @property
    def params(self) -> tuple[Any, ...]: ...
    @property
    def residuals(self) -> Any: ...
    param_names: ClassVar[tuple[str, ...]]
    def backward_masked(self, *arguments: Any, **_: Any) -> Any: ...
    def get_output(self, index: int = 0) -> Variable: ...

class FusedOp(Op):
    def decompose(self, *inputs: Any, **_: Any) -> Any: ...
