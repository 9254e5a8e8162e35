"""Repeating a function's random numbers, without disturbing other threads' use of `np.random`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from fastgrad._kernels.runtime.context_setting import ContextSetting
from fastgrad.core.config import Mode


def draw_global_seed() -> int:
    return int(np.random.random() * 2**53)


SEED_SOURCE = ContextSetting(draw_global_seed)


def draw_seed() -> int:
    """Return the seed for one random op: from `np.random`, or from the tape being replayed."""
    return SEED_SOURCE.get()()


def is_single_threaded() -> bool:
    return threading.active_count() == 1


class RandomTape:
    """The state of `np.random` at creation, and the seeds that ops draw under `record`."""

    def __init__(self) -> None:
        self.state: Any = np.random.get_state(legacy=False)
        self.seeds: list[int] = []

    def record(self) -> Mode:
        source: Callable[[], int] = SEED_SOURCE.get()

        def draw_and_record() -> int:
            self.seeds.append(source())
            return self.seeds[-1]

        return Mode(SEED_SOURCE, draw_and_record)

    @contextmanager
    def replay(self, rewinds: bool = True) -> Iterator[None]:
        """Repeat the recorded seeds. If `rewinds`, repeat the draws from `np.random` too."""
        seeds = iter(self.seeds)

        def draw_recorded() -> int:
            global_seed = draw_global_seed() if rewinds else 0  # keeps later draws aligned
            return next(seeds, global_seed)

        with ExitStack() as stack:
            stack.enter_context(Mode(SEED_SOURCE, draw_recorded))
            if rewinds:
                if not is_single_threaded():
                    # Every draw takes this reentrant lock, so other threads wait for the restore.
                    stack.enter_context(np.random.get_bit_generator().lock)
                stack.callback(np.random.set_state, np.random.get_state(legacy=False))
                np.random.set_state(self.state)
            yield
