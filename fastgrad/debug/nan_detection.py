"""`detect_nan`: raise at the first op that returns a NaN."""

import inspect
from contextlib import AbstractContextManager
from typing import Any
lazy import linecache

import numpy as np

from fastgrad._kernels.devices import is_array
from fastgrad._kernels.runtime.context_setting import ContextSetting
from fastgrad.core.accumulator import CopyOnWriteGradient, DeferredGradient, MaskedGradient
from fastgrad.core.config import Mode, no_grad
from fastgrad.core.function import Function, Interceptor, Op
from fastgrad.core.variable import Variable, as_operand
from fastgrad.debug.interceptors import install_interceptor
from fastgrad.functions.custom_backward import as_list
from fastgrad.functions.named_axes import describe_type

type Location = tuple[str, int]

# A rule may compute a NaN that it then masks, so only its results are checked.
IN_RULE = ContextSetting(False)


def has_nan(x: Any) -> bool:
    is_numeric = isinstance(x, (Variable, np.generic, float)) or is_array(x)
    return is_numeric and bool(np.isnan(as_operand(x)._get_array()).any())


def has_nan_gradient(gradient: Any, x: Variable) -> bool:
    if isinstance(gradient, MaskedGradient | CopyOnWriteGradient):
        gradient = gradient.gradient
    if isinstance(gradient, DeferredGradient):
        with no_grad():
            gradient = gradient.sum_all([gradient], x)
    return has_nan(gradient)


def find_user_location() -> Location:
    """Return the file and line of the innermost frame outside fastgrad and NumPy."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("fastgrad", "numpy"):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return "<unknown>", 0


def make_nan_error(
    subject: str, inputs: Any, has_nan_input: bool, location: Location | None
) -> FloatingPointError:
    operands = ", ".join(map(describe_type, inputs))
    cause = "was given a NaN" if has_nan_input else "made a NaN"
    message = f"detect_nan: {subject}({operands}) {cause}."
    if location is None:
        return FloatingPointError(f"{message} Run the forward pass in the block to see where.")
    source = linecache.getline(*location).strip()
    return FloatingPointError(
        f'{message} It was called in "{location[0]}", line {location[1]}\n    {source}'.rstrip()
    )


class NanDetector(Interceptor):
    def __init__(self) -> None:
        self.locations: dict[int, Location] = {}  # by sequence number, to keep no node alive

    def intercept(self, op: Function, inputs: tuple[Variable, ...]) -> Any:
        is_checked = not IN_RULE.get()
        mutated = [inputs[i] for i in op.mutated_inputs] if isinstance(op, Op) else []
        had_nan = is_checked and any(map(has_nan, mutated))
        outputs = super().intercept(op, inputs)
        ys, location = as_list(outputs), find_user_location()
        if ys and ys[0].creator is not None:
            self.locations.setdefault(ys[0].creator._sequence_number, location)
        if isinstance(op, Op):  # a residual may be partly uninitialized
            ys = ys[: max(len(ys) - op.residual_count, 1)]
        if is_checked and any(map(has_nan, ys + mutated)):
            had_nan = had_nan or any(has_nan(x) for x in set(inputs).difference(mutated))
            raise make_nan_error(type(op).__name__, inputs, had_nan, location)
        return outputs

    def intercept_backward(self, node: Function, gys: tuple[Variable, ...], masks: Any) -> Any:
        needs = node.needs
        with Mode(IN_RULE, True):
            gxs = super().intercept_backward(node, gys, masks)
            for is_needed, gx, x in zip(needs, as_list(gxs), node.inputs, strict=False):
                if is_needed and has_nan_gradient(gx, x):
                    subject = f"the gradient of {type(node).__name__}"
                    had_nan = any(map(has_nan, node.inputs + gys))
                    location = self.locations.get(node._sequence_number)
                    raise make_nan_error(subject, node.inputs, had_nan, location)
        return gxs


def detect_nan() -> AbstractContextManager[Any]:
    """Raise FloatingPointError, inside a ``with`` block, at the first op that gives a NaN.

    The error names the op and the line of your code that called it, even if it is the op's
    gradient that has the NaN. Optimizer updates are checked too. Other threads are not.

    Examples
    --------
    >>> with fg.detect_nan():
    ...     y = F.log(fg.Variable([1.0, -1.0]))
    Traceback (most recent call last):
    FloatingPointError: detect_nan: Log(f64[2]) made a NaN. It was called in ...
    """
    return install_interceptor(NanDetector())
