"""Transforms of arrays."""

from typing import Any

import numpy as np
lazy from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastgrad._kernels.drivers.elementwise import Loop, Program
from fastgrad._kernels.drivers.image_batch import gather_pixels
from fastgrad.transforms.base import BatchTransform, apply_batch_steps

_NORMALIZE_PROGRAM = Program(3, [(Loop("sub"), (0, 1)), (Loop("div"), (3, 2))], [4])


class Normalize(BatchTransform):
    """Compute ``(array - mean) / std``. Floats keep their dtype and integers become float64.

    Parameters
    ----------
    mean, std : float or array_like
        One number, or one for each channel (the sample's first axis).

    Examples
    --------
    >>> Normalize(mean=[1, 2], std=2)(np.array([[1.0, 3.0], [2.0, 8.0]]))
    array([[0., 1.],
           [0., 3.]])
    """

    def __init__(self, mean: ArrayLike = 0, std: ArrayLike = 1) -> None:
        if not np.all(std):
            raise ValueError(f"Normalize: std={std!r} holds a zero. Use 1 for a constant channel.")
        self.mean = mean
        self.std = std

    def _transform_batch(self, batch: NDArray[Any]) -> NDArray[Any]:
        if batch.dtype.kind in "biu":
            batch = batch.astype(np.float64)
        mean, std = (
            _align_with_channels("mean", self.mean, batch),
            _align_with_channels("std", self.std, batch),
        )
        scaled = _NORMALIZE_PROGRAM.call((batch, mean, std), 0)
        return (batch - mean) / std if scaled is None else scaled


class Flatten(BatchTransform):
    """Make an array one-dimensional."""

    def _transform_batch(self, batch: NDArray[Any]) -> NDArray[Any]:
        return batch.reshape(len(batch), -1)


class AsType(BatchTransform):
    """Cast an array. `ToFloat` is an alias.

    Parameters
    ----------
    dtype : dtype, default float32
    """

    def __init__(self, dtype: DTypeLike = np.float32) -> None:
        self.dtype = dtype

    def _transform_batch(self, batch: NDArray[Any]) -> NDArray[Any]:
        return batch.astype(self.dtype, copy=False)


ToFloat = AsType


class ToInt(AsType):
    """Cast an array to integers.

    Parameters
    ----------
    dtype : dtype, default int
    """

    def __init__(self, dtype: DTypeLike = int) -> None:
        super().__init__(dtype)


def gather_scaled_pixels(source: NDArray[Any], indices: NDArray[Any], steps: list[Any]) -> Any:
    """Apply `steps` to ``source[indices]``, fusing ``[Flatten(),] ToFloat(), Normalize()``.

    Return None unless `steps` starts with those and `source` is uint8.
    """
    flatten = type(steps[0]) is Flatten
    if len(steps) < 2 + flatten:
        return None
    cast, scale, *remaining_steps = steps[flatten:]
    if type(cast) is not AsType or type(scale) is not Normalize or np.dtype(cast.dtype) != "f4":
        return None
    batch = gather_pixels(source, indices, scale.mean, scale.std, flatten)
    return None if batch is None else apply_batch_steps(batch, remaining_steps)


def _align_with_channels(name: str, values: ArrayLike, batch: NDArray[Any]) -> NDArray[Any]:
    """Reshape `values` to broadcast against the leading axes of each sample in `batch`."""
    array = np.asarray(values, batch.dtype)
    if array.size == 1:
        return array.reshape(())
    sample = batch.shape[1:]
    sizes = zip(array.shape, sample, strict=False)
    if array.ndim > len(sample) or any(actual not in (1, expected) for actual, expected in sizes):
        raise ValueError(
            f"Normalize: {name} has shape {array.shape} but a sample has shape {sample}. "
            "Give one number, or one for each channel, with channels first."
        )
    return array.reshape(array.shape + (1,) * (len(sample) - array.ndim))
