"""`ParamCursor`: layers take their parameters from a plain list, in order."""

from collections.abc import Sequence
from typing import Any


class ParamCursor:
    """An iterator over a list of parameters that checks shapes, for `Linear.bind`.

    Attributes
    ----------
    position : int
        The index of the next parameter.

    Examples
    --------
    >>> cursor = fg.ParamCursor([np.ones((3, 2)), np.zeros(5)])
    >>> cursor.take((None, 2)).shape
    (3, 2)
    >>> cursor.take((2,))
    Traceback (most recent call last):
    ValueError: ParamCursor: the parameter at position 1 has shape (5,), but should have (2,). ...
    """

    __slots__ = ("params", "position")

    def __init__(self, params: Sequence[Any]) -> None:
        self.params = params
        self.position = 0

    def take(self, shape: Sequence[int | None] | None = None) -> Any:
        """Return the next parameter. It must have `shape`, if given, where None is any length."""
        try:
            param = self.params[self.position]
        except IndexError:
            raise ValueError(
                f"ParamCursor: there is no parameter at position {self.position}, since the list "
                f"has only {len(self.params)}. Add those of every layer that is bound."
            ) from None
        if shape is not None:
            actual = getattr(param, "shape", None)
            if actual != shape and not matches_pattern(actual, shape):
                found = f"is a {type(param).__name__}" if actual is None else f"has shape {actual}"
                raise ValueError(
                    f"ParamCursor: the parameter at position {self.position} {found}, but should "
                    f"have {str(tuple(shape)).replace('None', 'any')}. Check the list's order."
                )
        self.position += 1
        return param


def matches_pattern(shape: Any, pattern: Sequence[int | None]) -> bool:
    if shape is None or len(shape) != len(pattern):
        return False
    return all(expected in (None, length) for expected, length in zip(pattern, shape, strict=True))
