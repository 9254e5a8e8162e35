"""Installing an `Interceptor` for the duration of a ``with`` block."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastgrad.core.config import INTERCEPTOR, Mode
from fastgrad.core.function import Interceptor


@contextmanager
def install_interceptor[T: Interceptor](interceptor: T) -> Iterator[T]:
    interceptor.outer = INTERCEPTOR.get()
    with Mode(INTERCEPTOR, interceptor):
        yield interceptor
