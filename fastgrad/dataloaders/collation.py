"""Combining samples into a batch, and moving a batch to the GPU."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastgrad import cuda
from fastgrad.transforms.base import as_unmasked_array


def stack_samples(samples: Sequence[Any], tuples_are_vectors: bool = False) -> Any:
    """Stack each leaf of `samples` into an array, keeping the nesting of tuples and mappings.

    A sample that is a list has fields, like a tuple. A list inside a sample is a leaf, unless it
    contains mappings. With `tuples_are_vectors`, so is a plain tuple of numbers.
    """
    try:
        if isinstance(samples[0], (tuple, list)):
            return _stack_fields(samples, tuples_are_vectors)
        return _stack(samples, tuples_are_vectors)
    except ValueError as error:
        raise ValueError(
            "DataLoader: cannot stack the samples of a batch. Give them one shape with a "
            f"transform, or pass collate= to pad them. The cause: {error}"
        ) from error


def move_to_gpu(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: move_to_gpu(field) for key, field in batch.items()}
    if isinstance(batch, (tuple, list)):
        fields = [move_to_gpu(field) for field in batch]
        return fields if isinstance(batch, list) else _make_tuple_like(batch, fields)
    is_numeric = isinstance(batch, np.ndarray) and batch.dtype.kind not in "OSU"
    return cuda.as_cupy(as_unmasked_array("DataLoader", batch)) if is_numeric else batch


def _stack(values: Sequence[Any], tuples_are_vectors: bool) -> Any:
    first = values[0]
    if isinstance(first, Mapping):
        for value in values:
            if not isinstance(value, Mapping) or value.keys() != first.keys():
                raise ValueError(f"one has the keys {list(first)}, and another does not")
        return {key: _stack([value[key] for value in values], tuples_are_vectors) for key in first}
    if isinstance(first, list):
        has_fields = bool(first) and isinstance(first[0], Mapping)
    elif tuples_are_vectors and type(first) is tuple:
        has_fields = not all(map(np.isscalar, first))
    else:
        has_fields = isinstance(first, tuple)
    if has_fields:
        return _stack_fields(values, tuples_are_vectors)
    return as_unmasked_array("DataLoader", values)


def _stack_fields(values: Sequence[Any], tuples_are_vectors: bool) -> tuple[Any, ...]:
    if not all(issubclass(value_type, (tuple, list)) for value_type in set(map(type, values))):
        raise ValueError(f"one has a {type(values[0]).__name__}, and another does not")
    fields = [_stack(field, tuples_are_vectors) for field in zip(*values, strict=True)]
    return _make_tuple_like(values[0], fields)


def _make_tuple_like(template: Any, fields: list[Any]) -> tuple[Any, ...]:
    return template._make(fields) if hasattr(template, "_make") else tuple(fields)
