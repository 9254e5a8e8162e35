"""`Layer`, the base class of everything that owns Parameters."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, SupportsIndex

from fastgrad._kernels.types import Array
from fastgrad.parameters.layer_base import LayerBase
from fastgrad.parameters.parameter import Parameter
from fastgrad.parameters.search import clear_grads, find_params
from fastgrad.serialization.atomic import StrPath
from fastgrad.serialization.state import assign_arrays, convert_state, get_arrays_by_path
from fastgrad.serialization.weights import load_weights, save_weights


def get_last_call(layer: LayerBase, name: str) -> list[Any]:
    """Return weak references to the "inputs" or "outputs" of a layer's last call."""
    references = vars(layer).get(f"_last_{name}", [])
    return references if isinstance(references, list) else [references]


def check_replacement(layer: LayerBase, name: str, value: Any) -> None:
    """Raise if assigning `value` would remove the Parameter in attribute `name` from `layer`."""
    if value is None or find_params(value):
        return
    other_attributes = [x for key, x in vars(layer).items() if key != name]
    if any(param is vars(layer)[name] for param in find_params(other_attributes)):
        return  # such as a learned initial state, assigned to the attribute of the current state
    raise TypeError(
        f"{type(layer).__name__}.{name} is a Parameter, and the assigned {type(value).__name__} "
        f"would be neither trained nor saved. To change its values, write `layer.{name}.data = "
        f"array`. To tie weights, assign a Parameter, or use one in forward, as in `F.linear(x, "
        f"embedding.W.T)`. To remove the Parameter on purpose, first set `layer.{name} = None`."
    )


class LastCall:
    """`Layer.inputs` or `outputs`. It has no `__set__`, so an instance attribute shadows it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, layer: Any, owner: Any = None) -> list[Any]:
        if layer is None:  # otherwise a dataclass would use the descriptor as a field default
            raise AttributeError(
                f"Layer.{self.name} is an attribute of instances, not of the class."
            )
        return get_last_call(layer, self.name)


class Layer(LayerBase):
    """A module of a network: a `forward` method, and the Parameters among its attributes.

    Parameters are found in attributes, in other Layers, and in lists, tuples, deques, dicts and
    dataclasses of them.

    Attributes
    ----------
    inputs, outputs : list of weakref
        The arrays and Variables of the last call.

    Examples
    --------
    >>> class Scale(fg.Layer):
    ...     def __init__(self):
    ...         self.factor = fg.Parameter(2.0)
    ...
    ...     def forward(self, x):
    ...         return x * self.factor
    >>> list(Scale().params())
    [variable(2.0)]
    """

    inputs, outputs = LastCall(), LastCall()
    _state_names: ClassVar[tuple[str, ...]] = ()  # attributes that may start as a Parameter

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and name not in self._state_names:
            check_replacement(self, name, value)
        super().__setattr__(name, value)

    def params(self) -> Iterator[Parameter]:
        """Yield each Parameter once, in a stable order."""
        return iter(find_params(self, check_hidden=True))

    def cleargrads(self) -> None:
        """Set every Parameter's gradient to None."""
        clear_grads(self)

    def state_dict(self) -> dict[str, Array]:
        """Return a copy of each Parameter's values, by its path.

        Examples
        --------
        >>> list(fg.models.MLP([3, 2], in_size=4).state_dict())
        ['l0/W', 'l0/b', 'l1/W', 'l1/b']
        """
        return {path: x.copy() for path, x in get_arrays_by_path("state_dict", self).items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Give each Parameter a copy of the values under its path, cast to its dtype.

        The Parameter objects stay, so optimizers stay attached. It works before the first call.

        Raises
        ------
        ValueError
            Listing missing keys, extra keys and wrong shapes. Nothing has changed then.
        """
        if not isinstance(state, Mapping):
            raise TypeError(
                f"load_state_dict: expected a dict of arrays, not {type(state).__name__}. "
                "For a file, use load_weights."
            )
        assign_arrays(convert_state("load_state_dict: the state", self, state))

    def save_weights(self, path: StrPath) -> None:
        """Write the Parameters to a file. An existing file is replaced atomically.

        Parameters
        ----------
        path : str or path-like
            Ending in ``.safetensors`` or ``.npz``. Any other name has ``.npz`` added.
        """
        save_weights(self, path)

    def load_weights(self, path: StrPath) -> None:
        """Load an npz or safetensors file, or a checkpoint's weights, as `load_state_dict` does."""
        load_weights(self, path)

    def to_gpu(self) -> None:
        """Move the Parameters to the GPU, including those that are not initialized yet."""
        for param in self.params():
            param.to_gpu()

    def to_cpu(self) -> None:
        """Move the Parameters back from the GPU."""
        for param in self.params():
            param.to_cpu()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # Pickle protocols 0 and 1 do not support a compiled base class.
        return super().__reduce_ex__(max(int(protocol), 2))

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_last_inputs", "_last_outputs")}
