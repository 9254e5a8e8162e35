from fastgrad._kernels.types import Array

class UpdateRule:
    buffer_count: int
    has_step_count: bool
    operand_count: int
    def __init__(self, name: str, buffer_count: int = 0, has_step_count: bool = False) -> None: ...
    def apply(
        self, hyperparameters: Array, arrays: tuple[Array, ...], has_weight_decay: bool = False
    ) -> None: ...

SGD_RULE: UpdateRule
