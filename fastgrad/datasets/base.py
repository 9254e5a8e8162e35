"""The base classes of data sets, and batched reads from them."""

from numbers import Number
from typing import Any

import numpy as np
lazy from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastgrad._kernels.drivers.gather_scatter import GatherSpec
from fastgrad.transforms.arrays import gather_scaled_pixels
from fastgrad.transforms.base import (
    Compose,
    Transform,
    apply_batch_steps,
    as_unmasked_array,
    get_batch_steps,
)


class Dataset:
    """A sequence of ``(sample, label)`` pairs. Subclasses set `data` and `label` in `prepare`.

    Parameters
    ----------
    train : bool, default True
        The training set, or else the test set.
    transform, target_transform : callable, optional
        Applied to each sample, and to each label, as it is read.

    Examples
    --------
    >>> class Squares(Dataset):
    ...     def prepare(self):
    ...         self.data, self.label = [1, 2, 3], [1, 4, 9]
    >>> Squares()[2]
    (3, 9)
    """

    def __init__(
        self,
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        self.train = train
        self.transform = Compose() if transform is None else transform
        self.target_transform = Compose() if target_transform is None else target_transform
        self.data: Any = None
        self.label: Any = None
        self.prepare()

    def prepare(self) -> None:
        """Set `data`, and `label` if there are labels. The constructor calls this.

        Both are indexed by position, including pandas objects.
        """

    def __len__(self) -> int:
        if self.data is None:
            raise TypeError(f"{type(self).__name__} has no data. Set self.data in prepare().")
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if not np.isscalar(index):
            raise TypeError(
                f"{type(self).__name__}: the index must be one integer, not {index!r}. "
                "Use a DataLoader for batches."
            )
        sample = self.transform(self._read(self.data, index))
        if self.label is None:
            return sample, None
        return sample, self.target_transform(self._read(self.label, index))

    def _read(self, source: Any, index: Any) -> Any:
        return get_rows(source, index)


class ArrayDataset(Dataset):
    """A data set of the rows of arrays, memory-mapped arrays or pandto objects.

    Arrays are not copied, and only the rows of a batch are read and cast. pandas objects are
    taken by position, whatever their index.

    Parameters
    ----------
    x : array_like
        The samples.
    t : array_like, optional
        One label for each sample.
    dtype : dtype or None, default float32
        What floats in `x` and `t` are cast to. None leaves them as they are.
    transform, target_transform : callable, optional
        As for `Dataset`; applied after the cast.

    Examples
    --------
    >>> ArrayDataset([[0.5, 1.0], [1.5, 2.0]], [0, 1])[1]
    (array([1.5, 2. ], dtype=float32), np.int64(1))
    """

    def __init__(
        self,
        x: ArrayLike,
        t: ArrayLike | None = None,
        dtype: DTypeLike | None = np.float32,
        *,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        super().__init__(True, transform, target_transform)
        self.dtype = None if dtype is None else np.dtype(dtype)
        self.data = _convert_to_rows("x", x)
        self.label = None if t is None else _convert_to_rows("t", t)
        if self.label is not None and len(self.label) != len(self.data):
            raise ValueError(
                f"ArrayDataset: x has {len(self.data)} rows but t has {len(self.label)}. "
                "Give one label for each sample."
            )

    def _read(self, source: Any, index: Any) -> Any:
        rows = get_rows(source, index)
        if self.dtype is not None and source.dtype.kind == "f":
            return rows.astype(self.dtype, copy=False)
        return rows


def _convert_to_rows(name: str, values: ArrayLike) -> NDArray[Any]:
    rows = as_unmasked_array(f"ArrayDataset: {name}", values)
    if rows.ndim == 0:
        raise TypeError(f"ArrayDataset: {name} must be an array of rows, not {values!r}.")
    if rows.dtype != object:
        return rows
    # pandas converts a table of mixed column types, such as floats and bools, to objects.
    for position, value in enumerate(rows.flat):
        if not isinstance(value, (Number, np.bool_)):
            if rows.ndim == 1:
                return rows
            row, column = divmod(position, rows[0].size)
            raise TypeError(
                f"ArrayDataset: {name} holds {value!r} in row {row}, column {column}. "
                "Encode text as numbers, and fill in missing values."
            )
    return np.array(rows.tolist())


def gather_batch(
    dataset: object, indices: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Return a batch without a loop over its samples, or None if the data set needs that loop."""
    if not isinstance(dataset, Dataset) or type(dataset).__getitem__ is not Dataset.__getitem__:
        return None
    data, label = dataset.data, dataset.label
    if (steps := _get_steps(data, dataset.transform)) is None:
        return None
    if label is None:
        return _read_batch(dataset, data, indices, steps), np.full(len(indices), None)
    if (label_steps := _get_steps(label, dataset.target_transform)) is None:
        return None
    return _read_batch(dataset, data, indices, steps), _read_batch(
        dataset, label, indices, label_steps
    )


def get_by_position(source: Any, index: Any) -> Any:
    """Return ``source[index]``, by position even if `source` is a pandas object."""
    return getattr(source, "iloc", source)[index]


def _get_steps(source: Any, transform: Transform) -> list[Any] | None:
    is_array = type(source) is np.ndarray or type(source) is np.memmap
    return get_batch_steps(transform) if is_array and not source.dtype.hasobject else None


def _read_batch(
    dataset: Dataset, source: Any, indices: NDArray[Any], steps: list[Any]
) -> NDArray[Any]:
    if steps and (batch := gather_scaled_pixels(source, indices, steps)) is not None:
        return batch
    return apply_batch_steps(dataset._read(source, indices), steps)


def get_rows(source: Any, index: Any) -> Any:
    is_batch = type(index) is np.ndarray and source.ndim > 1
    if (
        is_batch
        and source.dtype in ("f4", "f8")
        and source.flags.c_contiguous
        and source.flags.aligned
    ):
        return GatherSpec("DataLoader", 0, 1).gather(source, (index,))[0]
    # np.take would copy all of a non-contiguous source.
    return get_by_position(source, index)
