"""Transforms of the same Parameters on several threads: nested, or independent.

A thread does not inherit its creator's context, so `DIFFERENTIATING` cannot show that a transform
runs on behalf of another thread's transform. It does so if the function that the other thread is
differentiating refers to this thread's `Thread`, executor, `Future` or queue.
"""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from queue import Queue, SimpleQueue
from types import FrameType
from typing import Any

from fastgrad._kernels.devices import is_array
from fastgrad.core.config import RECORDING
from fastgrad.core.graph import Subgraph, list_nodes
from fastgrad.core.variable import Variable
from fastgrad.parameters.search import find_params

MAX_CONTAINER_LENGTH = 10_000  # of a container that is searched for a Thread or Future

active_scopes: list[ParameterScope] = []


class ParameterScope:
    """One call of a function that is being differentiated with respect to Parameters."""

    leaves: list[Any]
    thread_id: int
    # The scopes that were active on other threads, and those of them that started this one.
    concurrent: list[ParameterScope] | tuple[()] = ()
    parents: list[ParameterScope] | tuple[()] = ()
    was_blocked = False  # while another thread computed a result

    def run(self, leaves: list[Any], f: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self.leaves, self.thread_id = leaves, threading.get_ident()
        self.foreign_results: list[weakref.ref[Any]] = []
        # The relation is visible only at times, so look both before and after the call.
        if active_scopes:
            self.find_parents()
        try:
            active_scopes.append(self)
            return f(*args, **kwargs)
        finally:
            active_scopes.remove(self)

    def find_parents(self) -> None:
        self.concurrent = [x for x in active_scopes.copy() if x.thread_id != self.thread_id]
        if self.concurrent:
            handles = get_thread_handles()
            self.parents = [*self.parents, *(x for x in self.concurrent if x.contains_any(handles))]

    def iterate_frames(self) -> Iterator[FrameType]:
        """Yield the frames inside this scope's function, innermost first; none if it has ended."""
        frames = list(iterate_stack(sys._current_frames().get(self.thread_id)))
        for index, frame in enumerate(frames):
            if frame.f_code is ParameterScope.run.__code__ and frame.f_locals["self"] is self:
                yield from frames[:index]

    def contains_any(self, handles: set[int]) -> bool:
        frames = self.iterate_frames()
        return any(not handles.isdisjoint(map(id, list_referents(frame))) for frame in frames)

    def is_nested_across_threads(self, targets: list[Variable]) -> bool:
        """Whether another thread differentiates this call with respect to one of `targets`."""
        if not active_scopes:
            self.concurrent = self.parents = ()
            return False
        self.find_parents()
        params, parents, self.parents = set(targets), self.parents, ()
        self.concurrent = [x for x in self.concurrent if params.intersection(find_params(x.leaves))]
        return any(scope in parents for scope in self.concurrent)

    def publish_results(self, values: list[Any]) -> None:
        """Tell the concurrent scopes which plain arrays this call returns."""
        for scope in self.concurrent if RECORDING.get() else ():
            if scope in active_scopes:
                frame = next(scope.iterate_frames(), None)
                scope.was_blocked |= frame is not None and frame.f_globals is vars(threading)
                scope.foreign_results += [weakref.ref(get_base(x)) for x in values if is_array(x)]

    def check_constants(self, roots: list[Variable], subgraph: Subgraph, since: int) -> None:
        """Raise if a result from another thread, which was taken as independent, was used."""
        if not self.foreign_results:
            return
        arrays = {id(x): x for reference in self.foreign_results if (x := reference()) is not None}
        operands = [*roots, *(x for node in list_nodes(roots, since) for x in node.inputs)]
        is_constant = subgraph.variables.isdisjoint(roots)
        if (self.was_blocked and is_constant) or any(
            not x.requires_grad and id(get_base(x._value)) in arrays for x in operands
        ):
            raise RuntimeError(
                "the differentiated function uses a derivative with respect to the same Parameters "
                "that another thread computed as a constant. Run that thread's work with "
                "contextvars.copy_context().run to nest it, or under no_grad() to keep it constant."
            )


def iterate_stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def list_referents(frame: FrameType) -> list[Any]:
    """Return the locals, globals and attributes that a frame names, and their items."""
    names = frame.f_code.co_names
    values: list[Any] = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    for value in values.copy():
        values += map(getattr(value, "__dict__", {}).get, names)
    for value in values.copy():
        if type(value) in (list, tuple, set, dict) and len(value) <= MAX_CONTAINER_LENGTH:
            values += [*value, *value.values()] if type(value) is dict else value
    return values


def get_thread_handles() -> set[int]:
    """Return the ids of the current Thread, and of the queues, executor and Future that it uses."""
    handles: list[Any] = [threading.current_thread()]
    for frame in iterate_stack(sys._getframe(1)):
        handles += [x for x in list_referents(frame) if issubclass(type(x), (Queue, SimpleQueue))]
        if frame.f_globals.get("__name__") == "concurrent.futures.thread":
            handles.append(getattr(frame.f_locals.get("self"), "future", None))
            handles.append(frame.f_locals.get("executor_reference", lambda: None)())
    return {id(handle) for handle in handles if handle is not None}


def get_base(array: Any) -> Any:
    base = getattr(array, "base", None)
    return base if is_array(base) else array
