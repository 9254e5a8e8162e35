"""The type of what kernels take and return."""

from typing import Any

# A NumPy or CuPy array. NumPy's stubs lose the type of nearly every expression, so a stricter alias
# would only add casts.
type Array = Any
