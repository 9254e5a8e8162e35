"""`fuse`: run a function's large elementwise ops as single passes over memory."""

from collections.abc import Callable
from typing import Any

from fastgrad.autodiff.arguments import check_callable
from fastgrad.core.config import FUSING, Mode
from fastgrad.core.pytree import PyTree
from fastgrad.core.variable import Variable
from fastgrad.functions.deferred import materialize_all
from fastgrad.parameters.wrapper import Wrapper

FUSED = Mode(FUSING, True)


class Fused(Wrapper):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with FUSED:
            result = self.wrapped(*args, **kwargs)
        leaves = [result] if isinstance(result, Variable) else PyTree(result, (Variable,)).leaves
        materialize_all([x for x in leaves if isinstance(x, Variable)])
        return result


def fuse[**Arguments, Result](f: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Return `f` with its chains of elementwise ops, and their gradients, run as single passes.

    Nothing is traced: `f` runs on every call, and may do anything. Inside it, an elementwise op
    on 65,536 elements or more is deferred until its value is needed.

    Examples
    --------
    >>> @fg.fuse
    ... def energy(x):
    ...     return F.sum(F.tanh(x * x) + x)
    >>> x = fg.Variable(np.zeros((300, 300)))
    >>> energy(x).backward()
    >>> x.grad.data.mean().item()
    1.0
    """
    check_callable("fuse", f)
    return Fused(f)
