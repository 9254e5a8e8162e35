"""NumPy's functions on Variables, and DLPack. Importing a module registers its implementations."""

from importlib import import_module

_MODULES = "dlpack", "elementwise", "fft", "linalg", "numerical", "shapes", "statistics", "ufuncs"
for _name in _MODULES:
    import_module(f"{__name__}.{_name}")
