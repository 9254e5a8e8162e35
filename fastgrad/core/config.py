"""Modes, which are set for the process or overridden in one thread or task."""

from fastgrad._kernels.runtime.context_setting import ContextSetting
from fastgrad._kernels.runtime.mode import Mode as Mode
from fastgrad._kernels.runtime.operands import USE_KERNELS

RECORDING = ContextSetting(True)
TRAINING = ContextSetting(True)
NAMING = ContextSetting(True)  # off during a backward pass, whose rules work by position
REPLAYING = ContextSetting(False)  # on while a forward pass is repeated without its side effects
FUSING = ContextSetting(False)
INTERCEPTOR = ContextSetting(None)
DIFFERENTIATING = ContextSetting(None)  # the state of the innermost transform
DATA_READS = ContextSetting(None)  # the tracked Variables whose arrays a custom rule has read
NEEDS = ContextSetting(None)  # (node, needs), if a pass needs fewer gradients than were recorded

_PUBLIC = {"enable_backprop": RECORDING, "train": TRAINING, "kernels": USE_KERNELS}


def _get_setting(name: str, error: type[Exception]) -> ContextSetting:
    if name not in _PUBLIC:
        raise error(f"Config has no setting {name!r}; it has {', '.join(_PUBLIC)}.")
    return _PUBLIC[name]


class _Config:
    """The modes. Assigning one sets it for the process, or until the end of a `using_config`.

    Attributes
    ----------
    enable_backprop : bool
        Whether ops record the graph.
    train : bool
        Whether dropout and batch norm act as in training.
    kernels : bool
        Whether ops use the compiled loops, rather than their NumPy reference implementations.
    """

    def __getattr__(self, name: str) -> bool:
        return _get_setting(name, AttributeError).get()

    def __setattr__(self, name: str, value: bool) -> None:
        _get_setting(name, AttributeError).set(bool(value))


Config = _Config()


def using_config(name: str, value: bool) -> Mode:
    """Set one of `Config`'s modes inside a ``with`` block, for the calling thread or task."""
    return Mode(_get_setting(name, ValueError), bool(value))


def no_grad() -> Mode:
    """Record no graph inside a ``with`` block.

    Examples
    --------
    >>> with fg.no_grad():
    ...     y = fg.Variable(2.0) * 3
    >>> y.creator is None
    True
    """
    return Mode(RECORDING, False)


def test_mode() -> Mode:
    """Run dropout and batch norm as for inference inside a ``with`` block."""
    return Mode(TRAINING, False)


test_mode.__test__ = False  # type: ignore[attr-defined]  # or pytest runs it wherever it is imported
