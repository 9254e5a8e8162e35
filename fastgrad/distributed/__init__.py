"""Data-parallel training in several processes, started by ``mpiexec``. It needs mpi4py."""

import functools
from typing import Any

import numpy as np

from fastgrad import cuda
from fastgrad._kernels.types import Array
from fastgrad.dataloaders import DataLoader
from fastgrad.distributed.communicator import get_communicator
from fastgrad.distributed.gradients import AverageGradients
from fastgrad.optimizers.optimizer import Optimizer
from fastgrad.parameters.search import get_params_by_path
from fastgrad.serialization.state import assign_arrays, convert_state

__all__ = ["AverageGradients", "broadcast", "mean", "rank", "setup", "shard", "size"]


def setup(model: Any, optimizer: Optimizer, loader: DataLoader | None = None) -> None:
    """Make a training script data-parallel, with `broadcast`, `shard` and `AverageGradients`."""
    broadcast(model)
    if loader is not None:
        shard(loader)
    # A second averaging would be wasted. It runs first, so that ClipGrad sees the global gradient.
    other_hooks = [hook for hook in optimizer.hooks if not isinstance(hook, AverageGradients)]
    optimizer.hooks[:] = AverageGradients(optimizer, loader), *other_hooks


def rank() -> int:
    """Return this process's zero-based index."""
    return get_communicator().rank


def size() -> int:
    """Return the number of processes."""
    return get_communicator().size


def broadcast(model: Any) -> None:
    """Copy rank 0's Parameters to every rank, including those that the first call initializes."""
    if not (params := get_params_by_path(model)):
        raise TypeError(
            f"broadcast: found no Parameter in this {type(model).__name__}. For plain arrays, "
            "initialize them from the same seed on every rank."
        )
    arrays = {k: cuda.as_numpy(p._get_array()) for k, p in params.items() if p._value is not None}
    message = (arrays, np.random.get_state()) if rank() == 0 else None
    state, random_state = get_communicator().broadcast(f"broadcast of {list(params)}", message)
    if rank():
        targets = {path: params[path] for path in state}
        assign_arrays(convert_state("broadcast: rank 0's state", targets, state, cast=False))
    stream = np.random.RandomState()
    stream.set_state(random_state)
    for path in params.keys() - state.keys():
        params[path].draw_later_from(stream)


def shard(loader: DataLoader) -> DataLoader:
    """Make a loader yield this rank's shard of each batch of ``batch_size * size()`` samples.

    All ranks use rank 0's sample order, so all must run each loop over it. Returns the loader.
    """
    return loader.shard(rank(), size(), functools.partial(_broadcast_order, loader))


def mean(value: Any, weight: float = 1.0) -> Any:
    """Return, on every rank, the weighted mean over ranks of a number, array or Variable."""
    values = cuda.as_numpy(value)
    values = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
    get_communicator().synchronize(f"mean of {values.dtype} with shape {values.shape}")
    sums = np.append(values * weight if weight else np.zeros_like(values), weight)
    get_communicator().allreduce_sum(sums)
    return (sums[:-1] / sums[-1]).reshape(values.shape)[()]


def _broadcast_order(loader: DataLoader, order: Array) -> Array:
    operation = f"new epoch of {len(order)} samples in batches of {loader.batch_size}"
    return get_communicator().broadcast(operation, order)
