"""Composition of transforms, and their application to whole batches."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
lazy from numpy.typing import NDArray
lazy from PIL.Image import Image

Transform = Callable[[Any], Any]


class Compose:
    """Apply several transforms, first to last.

    Parameters
    ----------
    transforms : iterable of callable

    Examples
    --------
    >>> from fastgrad.transforms import Flatten, Normalize, ToFloat
    >>> Compose([Flatten(), ToFloat(), Normalize(0, 4)])(np.array([[1], [2]]))
    array([0.25, 0.5 ], dtype=float32)
    """

    def __init__(self, transforms: Iterable[Transform] = ()) -> None:
        self.transforms = list(transforms)

    def __call__(self, sample: Any) -> Any:
        for transform in self.transforms:
            sample = transform(sample)
        return sample


class BatchTransform:
    """A transform implemented for batches. A single sample is a batch of size 1."""

    def __call__(self, sample: Any) -> Any:
        if is_image(sample):
            return self._transform_image(sample)
        return self._transform_batch(
            as_unmasked_array(type(self).__name__, sample, copy=True)[np.newaxis]
        )[0]

    def _transform_batch(self, batch: NDArray[Any]) -> NDArray[Any]:
        """Transform `batch`, which has no other references and may be overwritten."""
        raise NotImplementedError

    def _transform_image(self, image: Image) -> Any:
        name = type(self).__name__
        raise TypeError(f"{name}: got a PIL image but needs an array. Put ToArray() before it.")


def get_batch_steps(transform: Any) -> list[BatchTransform] | None:
    """Return the batched steps of `transform`, or None if it must run on each sample."""
    # Compare the methods, not the classes: a subclass with its own __call__ expects one sample.
    call = type(transform).__call__
    if call is BatchTransform.__call__:
        return [transform]
    if call is not Compose.__call__:
        return None
    steps = []
    for member in transform.transforms:
        if type(member).__call__ is BatchTransform.__call__:
            steps.append(member)
        elif (nested_steps := get_batch_steps(member)) is not None:
            steps += nested_steps
        else:
            return None
    return steps


def apply_batch_steps(batch: NDArray[Any], steps: list[Any]) -> NDArray[Any]:
    for step in steps:
        batch = step._transform_batch(batch)
    return np.ascontiguousarray(batch)


def is_image(sample: object) -> bool:
    if isinstance(sample, (np.ndarray, np.generic, int, float, list, tuple)):
        return False
    return isinstance(sample, Image)


def as_unmasked_array(op: str, values: Any, copy: bool | None = None) -> NDArray[Any]:
    """Return ``np.asarray(values)``, or raise TypeError if that would discard a mask."""
    # No masked array can exist before numpy.ma is imported.
    if "numpy.ma" in sys.modules and _contains_masked_array([values]):
        raise TypeError(f"{op}: a masked array would lose its mask. Pass x.filled(value) instead.")
    return np.asarray(values, copy=copy)


def _contains_masked_array(items: Sequence[Any]) -> bool:
    item_types = set(map(type, items))
    if any(issubclass(item_type, np.ma.MaskedArray) for item_type in item_types):
        return True
    return any(issubclass(item_type, (list, tuple)) for item_type in item_types) and any(
        _contains_masked_array(item) for item in items if isinstance(item, (list, tuple))
    )
