"""`profile`: the time of each op."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from fastgrad.core.function import Function, Interceptor
from fastgrad.core.variable import Variable
from fastgrad.debug.interceptors import install_interceptor


@dataclass
class OpTimes:
    """The call counts and total seconds of an op and of its backward rule."""

    calls: int = 0
    forward: float = 0.0
    backward_calls: int = 0
    backward: float = 0.0

    @property
    def total(self) -> float:
        return self.forward + self.backward


class Profile(Interceptor):
    """The times that `profile` collects. It prints as a table, slowest first.

    Attributes
    ----------
    ops : dict
        For each op's name: `calls`, `backward_calls`, and the seconds in `forward`, `backward`
        and `total`. The ops that a rule calls count towards that rule. Gradient accumulation and
        optimizer updates are ops of their own.
    """

    def __init__(self) -> None:
        self._times: defaultdict[str, OpTimes] = defaultdict(OpTimes)
        self._busy_threads: set[int] = set()
        self._lock = threading.Lock()

    @property
    def ops(self) -> dict[str, OpTimes]:
        return dict(sorted(self._times.items(), key=lambda item: -item[1].total))

    def intercept(self, op: Function, inputs: tuple[Variable, ...]) -> Any:
        return self._measure(op, False, super().intercept, inputs)

    def intercept_backward(self, node: Function, gys: tuple[Variable, ...], masks: Any) -> Any:
        return self._measure(node, True, super().intercept_backward, gys, masks)

    def _measure(self, op: Function, is_backward: bool, run: Callable[..., Any], *args: Any) -> Any:
        thread_id = threading.get_ident()
        if thread_id in self._busy_threads:  # the enclosing op or rule includes this time
            return run(op, *args)
        self._busy_threads.add(thread_id)
        start = perf_counter()
        try:
            return run(op, *args)
        finally:
            seconds = perf_counter() - start
            self._busy_threads.remove(thread_id)
            with self._lock:
                times = self._times[type(op).__name__]
                if is_backward:
                    times.backward_calls += 1
                    times.backward += seconds
                else:
                    times.calls += 1
                    times.forward += seconds

    def __repr__(self) -> str:
        ops = self.ops
        width = max(map(len, ["op", *ops]))
        total_seconds = sum(times.total for times in ops.values()) or 1.0
        lines = [f"{'op':<{width}}    calls  forward ms  backward ms   share"]
        lines += [
            f"{name:<{width}} {times.calls:8} {times.forward * 1e3:11.3f} "
            f"{times.backward * 1e3:12.3f} {times.total / total_seconds:7.1%}"
            for name, times in ops.items()
        ]
        return "\n".join(lines)


def profile() -> AbstractContextManager[Profile]:
    """Time each op, forward and backward, that the calling thread runs inside a ``with`` block.

    Examples
    --------
    >>> with fg.profile() as p:
    ...     F.sin(F.sin(fg.Variable(1.0))).backward()
    >>> p.ops["Sin"].calls
    2
    >>> print(p)
    op     calls  forward ms  backward ms   share
    Sin        2  ...
    """
    return install_interceptor(Profile())
