"""`Mode`: an override of a `ContextSetting` that can also decorate any kind of function."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from fastgrad._kernels.runtime.context_setting import Override


class Mode(Override):
    """Overrides a setting in a ``with`` block, or while a decorated function runs."""

    def __call__(self, function: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        # A generator is suspended in its caller's context, so the mode ends at each yield.
        def call_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with self:
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

        async def call_async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            generator = function(*args, **kwargs)
            resume, value = generator.asend, None
            while True:
                try:
                    with self:
                        item = await resume(value)
                except StopAsyncIteration:
                    return
                try:
                    resume, value = generator.asend, (yield item)
                except BaseException as error:
                    resume, value = generator.athrow, error

        wrappers: list[tuple[Callable[[Any], bool], Any]] = [
            (inspect.isgeneratorfunction, call_generator),
            (inspect.isasyncgenfunction, call_async_generator),
            (inspect.iscoroutinefunction, call_coroutine),
        ]
        wrapper = next((wrapper for applies, wrapper in wrappers if applies(function)), call)
        return functools.wraps(function)(wrapper)
