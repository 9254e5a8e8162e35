from typing import Any

from fastgrad.core.function import Op

class Elementwise(Op):
    loop: Any = ...
    def rule(self, *values: Any, **_: Any) -> Any: ...
