"""Averaging of gradients over ranks."""

import itertools
import zlib
from typing import Any

import numpy as np

from fastgrad._kernels.devices import to_host, to_same_device
from fastgrad._kernels.runtime.allocator import empty
from fastgrad._kernels.types import Array
from fastgrad.core.arrays import get_gradient_dtype
from fastgrad.core.config import no_grad
from fastgrad.core.function import Op
from fastgrad.dataloaders import DataLoader
from fastgrad.distributed.communicator import get_communicator
from fastgrad.optimizers.optimizer import Optimizer
from fastgrad.parameters.parameter import Parameter
from fastgrad.parameters.search import find_params


class AllReduceGradients(Op):
    """Sums ``weight * gradient`` over ranks, in one buffer.

    The inputs are `weight`, the Parameters, and the gradients of those that have one on this rank.
    The outputs are the number of ranks that had each gradient, and then each sum.
    """

    has_gradient: tuple[bool, ...]
    dtype: np.dtype[Any]  # of the buffer
    differentiable = False

    def forward(self, weight: Array, *arrays: Array) -> tuple[Array, ...]:
        count = len(self.has_gradient)
        params, gradients, scale = arrays[:count], iter(arrays[count:]), float(weight)
        offsets = [0, *itertools.accumulate(param.size for param in params)]
        buffer = empty((offsets[-1] + count,), self.dtype)  # its slices become the gradients
        rank_counts = buffer[offsets[-1] :]
        rank_counts[:] = self.has_gradient
        sums = [buffer[offsets[i] : offsets[i + 1]].reshape(params[i].shape) for i in range(count)]
        for total, has_gradient in zip(sums, self.has_gradient, strict=True):
            if has_gradient:
                np.multiply(to_host(next(gradients)), scale, total, dtype=self.dtype)
            else:
                total[...] = 0
        get_communicator().allreduce_sum(buffer)
        return rank_counts, *map(convert_gradient, sums, params, strict=True)


def convert_gradient(gradient: Array, param: Array) -> Array:
    """Return `gradient` with the dtype and on the device that `param` requires."""
    dtype = get_gradient_dtype(param.dtype)
    if gradient.dtype != dtype:
        gradient = (gradient if dtype.kind == "c" else gradient.real).astype(dtype)
    return to_same_device(gradient, param)


class BatchWeight:
    """This rank's weight in the mean over a loader's latest global batch.

    When the weight changes, the accumulated gradients are rescaled so that their product with the
    weight stays the same. Each batch thus keeps its own weight in the next all-reduce.
    """

    def __init__(self, loader: DataLoader) -> None:
        self.loader = loader
        self.optimizers: list[Optimizer] = []
        self.value = self._compute_weight()

    def __call__(self) -> None:
        previous, self.value = self.value, self._compute_weight()
        if previous == self.value:
            return
        with no_grad():
            for param in find_params([optimizer.target for optimizer in self.optimizers]):
                if param.grad is not None:
                    param.grad = param.grad * (previous / self.value)

    def _compute_weight(self) -> float:
        loader = self.loader
        sample_count, rank_count = loader._global_sample_count, loader._rank_count
        if rank_count == 1 or not sample_count:
            return 1 / get_communicator().size
        if sample_count >= rank_count or 0 < loader._rank < sample_count:
            return loader.weight
        # A rank with an empty shard repeats rank 0's only sample. These ranks split its weight,
        # because a weight of 0 would erase the gradients of earlier batches.
        return 1 / (sample_count * (rank_count - sample_count + 1))


class AverageGradients:
    """An optimizer hook that replaces each gradient by its mean over ranks, in one all-reduce.

    A gradient that only some ranks have counts as zero on the others.

    Parameters
    ----------
    optimizer : Optimizer
        The optimizer that this hook is added to.
    loader : DataLoader, optional
        A sharded loader. Each rank is then weighted by its fraction of each global batch.
    """

    _borrows_parameters = True

    def __init__(self, optimizer: Optimizer, loader: DataLoader | None = None) -> None:
        get_communicator()
        self.optimizer, self.loader = optimizer, loader
        self._specs: list[tuple[tuple[int, ...], Any]] | None = None
        self._batch_weight = None
        if loader is not None:
            if not isinstance(loader._batch_callback, BatchWeight):  # optimizers may share a loader
                loader._batch_callback = BatchWeight(loader)
            self._batch_weight = loader._batch_callback
            self._batch_weight.optimizers.append(optimizer)

    def __call__(self, params: list[Parameter]) -> None:
        communicator, target = get_communicator(), self.optimizer.target
        candidates = params if target is None else find_params(target)  # apply() has no target
        trainable = [p for p in candidates if p.requires_grad and p._value is not None]
        if (specs := [(p.shape, p.dtype) for p in trainable]) != self._specs:
            check_weights_match(trainable)
            self._specs = specs
            self._dtype = np.result_type(np.float32, *{d for _, d in specs if d.itemsize >= 4})
        communicator.synchronize("update")
        if not trainable:
            return
        weight = 1 / communicator.size if self._batch_weight is None else self._batch_weight.value
        op = AllReduceGradients(tuple([p.grad is not None for p in trainable]), self._dtype)
        gradients = [p.grad for p in trainable if p.grad is not None]
        rank_counts, *means = op(weight, *trainable, *gradients)
        for param, mean, count in zip(trainable, means, rank_counts.data.tolist(), strict=True):
            mean._names = param.names
            param.grad = mean if count else None
        params[:] = [param for param in trainable if param.grad is not None]


def check_weights_match(params: list[Parameter]) -> None:
    checksum = 0
    for param in params:
        checksum = zlib.crc32(to_host(param._get_array()).tobytes(), checksum)
    get_communicator().synchronize(
        f"update of weights with checksum {checksum:08x}; give the layers their input sizes, "
        "and call distributed.broadcast(model) after loading or changing weights"
    )
