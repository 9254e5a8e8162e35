from typing import Any, ClassVar

from fastgrad.core.function import Op
from fastgrad.core.variable import Variable

class FusedLoss(Op):
    computes_target_gradient: ClassVar[bool]
    def compute_gradient(self, index: int, gy: Variable, x: Variable, t: Variable) -> Variable: ...

def apply_loss(
    loss_class: type[FusedLoss],
    x: Variable,
    t: Variable,
    options: tuple[Any, ...] = (),
    has_labels: bool = False,
) -> Variable: ...
def are_plain_labels(x: Variable, t: Variable) -> bool: ...
