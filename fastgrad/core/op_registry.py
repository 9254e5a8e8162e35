"""The few functions of the ops that the engine needs. `functions/gradient_ops.py` sets them."""

from types import SimpleNamespace

registry = SimpleNamespace()
