"""Checkpoints: the state that a training run needs to resume exactly.

A checkpoint is an npz file of the weights by path, a JSON manifest, and the manifest's arrays.
"""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable
lazy import json
lazy import random

import numpy as np

from fastgrad._kernels.types import Array
from fastgrad.parameters.search import clear_grads, find_params, get_params_by_path
from fastgrad.serialization.atomic import StrPath
from fastgrad.serialization.formats import open_array_file, write_npz
from fastgrad.serialization.state import assign_arrays
from fastgrad.serialization.values import Decoder, Encoder
from fastgrad.serialization.weights import (
    CHECKPOINT_PREFIX,
    get_host_weights,
    is_weight_key,
    read_weights,
)

FORMAT_VERSION = 2
_MANIFEST = f"{CHECKPOINT_PREFIX}manifest"


# Protocols, because `optimizers` and `layers` import this package.
@runtime_checkable
class Optimizer(Protocol):
    target: Any

    def update(self) -> None: ...
    def _upgrade_version_1(self, attributes: dict[str, Any]) -> None: ...


class DataLoader(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


Optimizers = Optimizer | Sequence[Optimizer] | None


def save_checkpoint(
    path: StrPath,
    model: Any,
    optimizer: Optimizers,
    loader: DataLoader | None = None,
    extra: Any = None,
) -> None:
    """Save the state of a training run. An existing file is replaced atomically.

    The states of ``np.random`` and ``random`` are saved too. Code, such as hooks and schedules, is
    not, and neither are gradients: save after an update.

    Parameters
    ----------
    path : str or path-like
    model : Layer, any nesting of Layers and Parameters, or None
    optimizer : Optimizer, list of Optimizer, or None
    loader : DataLoader, optional
    extra : optional
        Numbers, strings, arrays and Variables, in any nesting of lists, tuples and dicts.
    """
    weights = get_host_weights("save_checkpoint", model)
    if model is not None and not weights:
        raise ValueError(
            "save_checkpoint: the model has no Parameters. Pass None, and plain arrays as extra."
        )
    arrays: dict[str, Array] = {}
    encoder = Encoder(get_params_by_path(model), arrays)
    manifest = {
        "version": FORMAT_VERSION,
        "optimizers": [_encode_optimizer(item, encoder) for item in _as_list(optimizer)],
        "loader": None if loader is None else encoder.encode(loader.state_dict(), "loader"),
        "numpy_random": encoder.encode(np.random.get_state(legacy=False), "np.random"),
        "python_random": encoder.encode(random.getstate(), "random"),
        # Without the model's paths, so that it can be read before the model is built.
        "extra": Encoder({}, arrays).encode(extra, "extra"),
    }
    text = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    write_npz(path, {_MANIFEST: text, **weights, **arrays})


def load_checkpoint(
    path: StrPath, model: Any, optimizer: Optimizers, loader: DataLoader | None = None
) -> Any:
    """Restore the training state that `save_checkpoint` saved.

    An argument that is None is skipped. The random state is restored along with an optimizer
    or a loader, so reading only the weights or `extra` does not change it.

    Parameters
    ----------
    path, model, optimizer, loader
        As for `save_checkpoint`, built as they were for the saved run.

    Returns
    -------
    object
        The saved `extra`.

    Raises
    ------
    ValueError
        If the file is damaged or any part does not match. No state is modified in that case.
    """
    source = f"load_checkpoint: {path}"
    optimizers, params = _as_list(optimizer), get_params_by_path(model)
    with open_array_file(path) as file:
        values = {} if model is None else read_weights(source, model, file, cast=False)
        arrays = file.read_arrays(lambda key: not is_weight_key(key))
    try:
        manifest, decoder = _read_manifest(arrays), Decoder(arrays, params, values)
        settings = _decode_optimizers(optimizers, manifest["optimizers"], decoder)
        if manifest["version"] == 1:
            for item, attributes in zip(optimizers, settings, strict=True):
                item._upgrade_version_1(attributes)
        extra = decoder.decode(manifest["extra"])
        numpy_state = _validate_numpy_state(decoder.decode(manifest["numpy_random"]))
        python_state = decoder.decode(manifest["python_random"])
        random.Random().setstate(python_state)
        if loader is not None:  # last, because it validates and modifies in one call
            if manifest["loader"] is None:
                raise ValueError("it was saved without a loader; pass loader=None.")
            loader.load_state_dict(decoder.decode(manifest["loader"]))
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error
    except (LookupError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{source} is damaged ({error!r}). Use an earlier checkpoint.") from error

    assign_arrays(values)
    clear_grads(model)
    for item, attributes in zip(optimizers, settings, strict=True):
        vars(item).update(attributes)
    if optimizers or loader is not None:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
    return extra


def _as_list(optimizer: Optimizers) -> list[Optimizer]:
    if optimizer is None:
        return []
    optimizers = list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
    if not all(isinstance(item, Optimizer) for item in optimizers):
        raise TypeError(f"expected an Optimizer, a list of them or None, but got {optimizer!r}.")
    return optimizers


def _get_trained_paths(optimizer: Optimizer, paths: dict[int, str]) -> list[str]:
    trained = find_params(optimizer.target)
    if not all(id(param) in paths for param in trained):
        raise ValueError(
            "the optimizer trains Parameters that are not in the checkpoint's model. "
            "Pass all of them as the model, for example in a dict of Layers."
        )
    return sorted(paths[id(param)] for param in trained)


def _encode_optimizer(optimizer: Optimizer, encoder: Encoder) -> dict[str, Any]:
    """Encode every attribute as state, so that a user-defined optimizer needs no extra code."""
    own_state = {k: x for k, x in vars(optimizer).items() if k not in ("target", "hooks")}
    return {
        "class": type(optimizer).__name__,
        "trains": _get_trained_paths(optimizer, encoder.paths),
        # Parameters outside the model, such as those that apply() creates.
        "own_params": encoder.register_params(find_params(own_state), "optimizer"),
        "functions": [name for name, x in own_state.items() if callable(x)],
        "attributes": {
            name: encoder.encode(x, f"optimizer.{name}")
            for name, x in own_state.items()
            if not callable(x)
        },
    }


def _decode_optimizers(
    optimizers: list[Optimizer], descriptions: list[Any], decoder: Decoder
) -> list[dict[str, Any]]:
    if not optimizers:
        return []
    names, saved_names = [type(x).__name__ for x in optimizers], [x["class"] for x in descriptions]
    if names != saved_names:
        raise ValueError(
            f"it holds the optimizers {saved_names}, not {names}. Pass those, or None to load "
            "the weights alone."
        )
    paths = {id(param): path for path, param in decoder.params.items()}
    settings = []
    for optimizer, saved in zip(optimizers, descriptions, strict=True):
        if mismatched_paths := set(_get_trained_paths(optimizer, paths)) ^ set(saved["trains"]):
            raise ValueError(
                f"only one of the saved optimizer and this one trains {sorted(mismatched_paths)}. "
                "Call setup() as in the saved run before loading."
            )
        for name in saved["functions"]:
            if not callable(vars(optimizer).get(name)):
                raise ValueError(
                    f"the saved optimizer's {name.lstrip('_')} was a function, and code is not "
                    "saved. Give this optimizer the same function before loading."
                )
        decoder.register_params(saved["own_params"])
        settings.append({name: decoder.decode(x) for name, x in saved["attributes"].items()})
    return settings


def _read_manifest(arrays: dict[str, Array]) -> dict[str, Any]:
    if _MANIFEST not in arrays:
        raise ValueError("it is not a checkpoint. For a file of weights, use model.load_weights().")
    manifest = json.loads(arrays[_MANIFEST].tobytes())
    if manifest["version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format version {manifest['version']}, and this fastgrad reads up to "
            f"{FORMAT_VERSION}. Upgrade fastgrad."
        )
    return manifest


def _validate_numpy_state(state: dict[str, Any]) -> dict[str, Any]:
    current_state = np.random.get_state(legacy=False)
    try:
        np.random.set_state(state)
    except ValueError as error:
        raise ValueError(
            f"its random state is damaged or for another generator: {error}"
        ) from error
    finally:
        np.random.set_state(current_state)
    return state
