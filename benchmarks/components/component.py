from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass
class Component:
    """`fastgrad` and `torch` take the framework's module, the sizes and the dtype.

    They return a step, and a function that runs one step and returns arrays to compare.
    """

    fastgrad: Callable
    torch: Callable
    shapes: Sequence[tuple]
