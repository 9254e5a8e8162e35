"""The op table. Each module here lists one family's rows in OPS; test_ops.py tests them all."""

import importlib
import pkgutil

OPS = [
    op
    for module in pkgutil.iter_modules(__path__)
    for op in getattr(importlib.import_module(f"{__name__}.{module.name}"), "OPS", [])
]
