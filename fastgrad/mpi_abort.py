"""Termination of the whole MPI job when one rank fails. The other ranks would wait forever."""

import atexit
import os
import sys
import time
from contextlib import suppress
from threading import current_thread, main_thread
from typing import Any
lazy import signal

_TOOL_ID = 4  # of `sys.monitoring`, which reserves neither 3 nor 4


def is_mpi_rank() -> bool:
    """Return whether an MPI launcher started this process as one of several ranks."""
    if os.environ.get("PMI_SIZE", os.environ.get("OMPI_COMM_WORLD_SIZE", "1")) == "1":
        return False
    # A rank's child processes inherit the launcher's environment variables.
    return os.environ.setdefault("FASTGRAD_RANK_PID", str(os.getpid())) == str(os.getpid())


class AbortHook:
    """A `sys.excepthook` that calls the previous hook and then terminates the job."""

    def __init__(self) -> None:
        self.previous_hook, self.process_id = sys.excepthook, os.getpid()

    def __call__(self, *exception_info: Any) -> None:
        try:
            self.previous_hook(*exception_info)
        finally:
            if os.getpid() == self.process_id:  # not in a forked child
                abort_job()


def abort_job() -> None:
    with suppress(AttributeError, OSError, ValueError):  # a stream may be None or closed
        sys.stderr.flush()
        sys.stdout.flush()
    time.sleep(0.5)  # mpiexec discards the output that it has not forwarded yet
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not mpi.Is_initialized():
        # Before MPI_Init, MPICH's launcher ignores a rank's exit status, but not a fatal signal.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    elif not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)


def install_exit_monitor() -> None:
    """Terminate the job if the script exits with a failure status before it initializes MPI.

    `SystemExit` bypasses `sys.excepthook`, and `atexit` callbacks do not receive the status.
    """
    monitoring, process_id = sys.monitoring, os.getpid()

    def on_unwind(code: Any, offset: int, error: BaseException) -> None:
        is_failure = isinstance(error, SystemExit) and error.code not in (None, 0)
        # Once `distributed` is imported, it reports an exit with any status.
        if is_failure and os.getpid() == process_id and "fastgrad.distributed" not in sys.modules:
            atexit.register(abort_job)

    frame = sys._getframe()
    while frame.f_back is not None:
        frame = frame.f_back
    if current_thread() is main_thread() and monitoring.get_tool(_TOOL_ID) is None:
        monitoring.use_tool_id(_TOOL_ID, "fastgrad.mpi_abort")
        monitoring.register_callback(_TOOL_ID, monitoring.events.PY_UNWIND, on_unwind)
        monitoring.set_local_events(_TOOL_ID, frame.f_code, monitoring.events.PY_UNWIND)


def install_abort_hook() -> None:
    if not isinstance(sys.excepthook, AbortHook):
        sys.excepthook = AbortHook()
