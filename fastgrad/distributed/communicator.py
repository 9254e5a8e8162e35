"""The MPI communicator, whose collectives raise instead of deadlocking when ranks diverge."""

import atexit
import functools
import os
import sys
import zlib
from contextlib import suppress
from typing import Any

import numpy as np

from fastgrad._kernels.runtime.cpu_count import read_cgroup_quotas
from fastgrad._kernels.runtime.thread_pool import get_num_threads, set_num_threads
from fastgrad._kernels.types import Array
from fastgrad.mpi_abort import install_abort_hook, is_mpi_rank


class Communicator:
    """This process's connection to the other ranks."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
            from mpi4py.util import pkl5
        except (ImportError, RuntimeError) as error:  # RuntimeError if it finds no MPI library
            raise ImportError(
                "fastgrad.distributed needs mpi4py and an MPI library: `pip install mpi4py mpich`."
            ) from error
        self.mpi = MPI
        self.comm = pkl5.Intracomm(MPI.COMM_WORLD.Dup())  # isolated from the script's messages
        self.rank, self.size = self.comm.rank, self.comm.size
        if self.size > 1:
            install_abort_hook()
            atexit.unregister(synchronize_exit)
            atexit.register(synchronize_exit, os.getpid())
            self._partition_cores()

    def synchronize(self, operation: str) -> None:
        """Wait for all ranks, and raise if they are not all at the same `operation`."""
        checksum = zlib.crc32(operation.encode())
        bounds = np.array([checksum, -checksum], np.int64)
        self.comm.Allreduce(self.mpi.IN_PLACE, bounds, self.mpi.MAX)
        if bounds[0] != -bounds[1]:
            operations = self.comm.allgather(operation)
            details = ", ".join(
                f"rank {operations.index(name)} is at ({name})"
                for name in dict.fromkeys(operations)
            )
            raise RuntimeError(f"distributed: all ranks must make the same calls, but {details}.")

    def allreduce_sum(self, buffer: Array) -> None:
        self.comm.Allreduce(self.mpi.IN_PLACE, buffer)

    def broadcast(self, operation: str, value: Any) -> Any:
        self.synchronize(operation)
        return self.comm.bcast(value)

    def _partition_cores(self) -> None:
        host = self.mpi.COMM_WORLD.Split_type(self.mpi.COMM_TYPE_SHARED)
        has_affinity = hasattr(os, "sched_getaffinity")
        cores = os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))
        sharing_rank_count = sum(not cores.isdisjoint(other) for other in host.allgather(cores))
        quotas = [quota // host.size for quota in read_cgroup_quotas()]
        set_num_threads(max(1, min(get_num_threads(), len(cores) // sharing_rank_count, *quotas)))
        host.Free()


get_communicator = functools.cache(Communicator)


def synchronize_exit(process_id: int) -> None:
    """Detect a rank that exits early: `sys.exit` bypasses `sys.excepthook`."""
    mpi = sys.modules.get("mpi4py.MPI")
    if os.getpid() != process_id or (mpi is not None and mpi.Is_finalized()):
        return
    try:
        with suppress(ImportError):
            get_communicator().synchronize("exit")
    except RuntimeError as error:
        install_abort_hook()
        sys.excepthook(type(error), error, None)


if is_mpi_rank():  # covers an exit before the first collective
    atexit.register(synchronize_exit, os.getpid())
