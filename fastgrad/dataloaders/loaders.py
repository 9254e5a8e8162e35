"""`DataLoader` and `SeqDataLoader`: iteration order, resuming and sharding."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, Self

import numpy as np
lazy from numpy.typing import NDArray

from fastgrad.dataloaders.collation import move_to_gpu, stack_samples
from fastgrad.datasets.base import Dataset, gather_batch, get_by_position

type Indices = NDArray[np.integer[Any]]


class _IndexableDataset(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


class _EpochIterator:
    """A position in an epoch. Each ``for`` loop has its own, so that loops are independent."""

    def __init__(self, order: Indices, position: int = 0, is_restored: bool = False) -> None:
        self.order = order
        self.position = position
        self.is_restored = is_restored  # the next loop resumes instead of restarting
        self.is_active = False

    def __reduce__(self) -> tuple[Any, ...]:
        # `is_active` is reset, because no loop runs over the copy.
        return _EpochIterator, (self.order, self.position, self.is_restored)


class DataLoader:
    """Iterate over a data set in batches of arrays.

    Each ``for`` loop is one whole epoch. ``next(loader)`` takes one batch, and at the end of an
    epoch starts the next and raises StopIteration.

    Parameters
    ----------
    dataset : Dataset, or any object with ``__len__`` and ``__getitem__``
    batch_size : int
    shuffle : bool, default True
        Draw ``np.random.permutation`` now and after each epoch.
    gpu : bool, default False
        Yield CuPy arrays.
    drop_last : bool, default False
        Skip a last batch that is not full.
    collate : callable, optional
        Makes a batch from a list of samples. By default, each leaf of the nested tuples and dicts
        is stacked into an array.

    Attributes
    ----------
    weight : float
        This rank's fraction of the latest global batch; 1 unless sharded.

    Examples
    --------
    >>> for x, t in DataLoader([(0.5, 0), (1.5, 1), (2.5, 0)], 2, shuffle=False):
    ...     print(x, t)
    [0.5 1.5] [0 1]
    [2.5] [0]
    """

    def __init__(
        self,
        dataset: _IndexableDataset,
        batch_size: int,
        shuffle: bool = True,
        gpu: bool = False,
        *,
        drop_last: bool = False,
        collate: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        if isinstance(dataset, Mapping) and 0 not in dataset:
            raise TypeError(
                "DataLoader: samples are taken by position, which this mapping does not have. "
                "For columns, use ArrayDataset(x, t)."
            )
        self.dataset = dataset
        self.batch_size = _validate_integer("DataLoader", "batch_size", batch_size, 1)
        self.shuffle = shuffle
        self.gpu = gpu
        self.drop_last = drop_last
        self.collate = collate
        self.weight = 1.0
        self._rank, self._rank_count = 0, 1
        self._global_sample_count = 0  # in the latest batch, if sharded
        self._batch_callback: Callable[[], None] | None = None  # set by `distributed`
        self._broadcast: Callable[[Indices], Indices] | None = None
        self._iterator = _EpochIterator(np.arange(0))
        self.reset()

    @property
    def max_iter(self) -> int:
        """The number of batches in an epoch, which is also ``len(loader)``."""
        full_batch_count, remainder = divmod(self.data_size, self._global_batch_size)
        return full_batch_count + (remainder > 0 and not self.drop_last)

    @property
    def index(self) -> Indices:
        """The order of the samples in this epoch."""
        return self._iterator.order

    @index.setter
    def index(self, order: Indices) -> None:
        self._iterator.order = order

    @property
    def iteration(self) -> int:
        """The number of batches taken in this epoch."""
        return self._iterator.position

    @iteration.setter
    def iteration(self, position: int) -> None:
        self._iterator.position = position

    def reset(self) -> None:
        """Start a new epoch, in a new order if the loader shuffles."""
        size = self.data_size = len(self.dataset)
        order = np.random.permutation(size) if self.shuffle else np.arange(size)
        self.index = self._broadcast(order) if self._broadcast else order
        self.iteration = 0

    def __len__(self) -> int:
        return self.max_iter

    def __iter__(self) -> Iterator[Any]:
        outer = self._iterator
        iterator = self._iterator = _EpochIterator(outer.order, outer.position)
        if outer.position and not outer.is_restored:
            self.reset()
        outer.is_restored = False
        iterator.is_active = True
        try:
            while True:
                self._iterator = iterator
                try:
                    batch = next(self)
                except StopIteration:
                    return
                yield batch
        finally:
            iterator.is_active = False
            # A checkpoint taken after an inner loop must record the outer loop's position.
            if outer.is_active and self._iterator is iterator:
                self._iterator = outer

    def __next__(self) -> Any:
        iterator = self._iterator
        iterator.is_restored = False
        if iterator.position >= self.max_iter:
            self.reset()
            raise StopIteration
        indices, weight = self._get_global_indices(iterator.position), 1.0
        if self._rank_count > 1:
            self._global_sample_count = len(indices)
            indices, weight = self._select_shard(indices)
        batch = self._load_batch(indices)
        if self.gpu:
            batch = move_to_gpu(batch)
        self.weight = weight
        if self._batch_callback is not None:
            self._batch_callback()
        iterator.position += 1
        return batch

    def next(self) -> Any:
        """Return the next batch, as ``next(loader)`` does."""
        return self.__next__()

    def to_cpu(self) -> None:
        """Yield NumPy arrays from now on."""
        self.gpu = False

    def to_gpu(self) -> None:
        """Yield CuPy arrays from now on."""
        self.gpu = True

    def shard(
        self, rank: int, size: int, broadcast: Callable[[Indices], Indices] | None = None
    ) -> Self:
        """Yield only this rank's part of each global batch of ``batch_size * size`` samples.

        Every rank takes the same number of steps. The sum over ranks of `weight` times a rank's
        mean is the mean of the global batch. A rank that a short last batch leaves empty gets one
        padding sample, with weight 0.

        Parameters
        ----------
        rank, size : int
            This process's rank, and the number of processes.
        broadcast : callable, optional
            Takes this rank's order and returns rank 0's, as mpi4py's ``comm.bcast`` does. It is
            called now and for each new epoch. Without it, ``np.random`` must be in the same
            state on every rank whenever an order is drawn.

        Returns
        -------
        DataLoader
            This loader.
        """
        size = _validate_integer("shard", "size", size, 1, 2**31 - 1)  # MPI counts ranks in a C int
        self._rank, self._rank_count = _validate_integer("shard", "rank", rank, 0, size - 1), size
        self._broadcast = broadcast
        if broadcast:
            self.index = broadcast(self.index)
        return self

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's position, for `load_state_dict`.

        Returns
        -------
        dict
            The array ``order``, and the ints ``position`` and ``global_batch_size``. It is the
            same on every rank.
        """
        return {
            "order": np.array(self.index, np.int64),
            "position": self.iteration,
            "global_batch_size": self._global_batch_size,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a saved position. The next loop yields the remaining batches of that epoch.

        None remain if the state was saved on an epoch's last batch. Later epochs draw their
        order from ``np.random``, so restore its state as well.

        Parameters
        ----------
        state : mapping
            From `state_dict`. If it does not match, ValueError is raised and nothing changes.
        """
        op = "DataLoader.load_state_dict"
        keys = ["global_batch_size", "order", "position"]
        if set(state) != set(keys):
            raise ValueError(f"{op}: expected the keys {keys} but got {list(state)}.")
        order = np.asarray(state["order"])
        if order.dtype.kind not in "iu" or not np.array_equal(
            np.sort(order) if order.ndim else order, np.arange(self.data_size)
        ):
            raise ValueError(
                f"{op}: the saved order ({order.dtype}, shape {order.shape}) is not a permutation "
                f"of this data set's {self.data_size} samples. Use the data set it was saved with."
            )
        saved_size = _validate_integer(op, "global_batch_size", state["global_batch_size"], 1)
        position = _validate_integer(op, "position", state["position"], 0)
        if position and saved_size != self._global_batch_size:
            raise ValueError(
                f"{op}: saved within an epoch of batches of {saved_size}, but this loader's hold "
                f"{self._global_batch_size}. Keep batch_size times the number of ranks the same."
            )
        self.iteration = _validate_integer(op, "position", position, 0, self.max_iter)
        self.index = order.astype(np.intp)
        self._iterator.is_restored = True

    @property
    def _global_batch_size(self) -> int:
        return self.batch_size * self._rank_count

    def _get_global_indices(self, position: int) -> Indices:
        size = self._global_batch_size
        return self._iterator.order[position * size : (position + 1) * size]

    def _select_shard(self, indices: Indices) -> tuple[Indices, float]:
        shard_size, remainder = divmod(
            len(indices), self._rank_count
        )  # the first ranks take one more
        start = self._rank * shard_size + min(self._rank, remainder)
        shard_indices = indices[start : start + shard_size + (self._rank < remainder)]
        # The mean of an empty batch is NaN, which no weight would cancel.
        return shard_indices if len(shard_indices) else indices[:1], len(shard_indices) / len(
            indices
        )

    def _load_batch(self, indices: Indices) -> Any:
        if self.collate is None and (batch := gather_batch(self.dataset, indices)) is not None:
            return batch
        samples = [get_by_position(self.dataset, index) for index in map(int, indices)]
        if self.collate is not None:
            return self.collate(samples)
        # DeZero converts each sample and label of a Dataset with np.array.
        return stack_samples(samples, tuples_are_vectors=isinstance(self.dataset, Dataset))


class SeqDataLoader(DataLoader):
    """Read one long sequence as `batch_size` evenly spaced streams, for recurrent networks.

    Row ``i`` of each batch is the sample after row ``i`` of the batch before.

    Parameters
    ----------
    dataset, batch_size, gpu, drop_last, collate
        As for `DataLoader`. Unless `drop_last`, a length that `batch_size` does not divide
        adds a step in which each stream continues into the next.

    Examples
    --------
    >>> [batch.tolist() for batch in SeqDataLoader(range(6), 2)]
    [[0, 3], [1, 4], [2, 5]]
    """

    def __init__(
        self,
        dataset: _IndexableDataset,
        batch_size: int,
        gpu: bool = False,
        *,
        drop_last: bool = False,
        collate: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, False, gpu, drop_last=drop_last, collate=collate)

    def _get_global_indices(self, position: int) -> Indices:
        streams = self._global_batch_size
        return np.arange(streams) * (self.data_size // streams) + position


def _validate_integer(op: str, name: str, value: Any, low: int, high: int | None = None) -> int:
    number = np.asarray(value)
    is_integer = number.ndim == 0 and number.dtype.kind in "iu"
    if not is_integer or number < low or (high is not None and number > high):
        bounds = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{op}: {name} must be an integer {bounds}, not {value!r}.")
    return int(number)
