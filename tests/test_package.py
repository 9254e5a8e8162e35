import doctest
import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastgrad as fg


def find_docstring_examples():
    """Return every docstring with examples. doctest's own finder skips compiled objects."""
    pending = [fg] + [
        importlib.import_module(module.name)
        for module in pkgutil.walk_packages(fg.__path__, "fastgrad.")
        if not module.name.startswith("fastgrad._kernels.loops")
    ]
    pending = [(module.__name__, module) for module in pending]
    docstrings, seen = {}, set()
    for name, x in pending:
        text = getattr(x, "__doc__", None)
        if isinstance(text, str) and ">>>" in text:
            docstrings.setdefault(text, (name, inspect.getmodule(x) or fg))
        if (inspect.ismodule(x) or inspect.isclass(x)) and x not in seen:
            seen.add(x)
            for key, member in vars(x).items():
                module_name = getattr(member, "__module__", None)
                is_fastgrad = isinstance(module_name, str) and module_name.startswith("fastgrad")
                if is_fastgrad or (inspect.isclass(x) and inspect.isdatadescriptor(member)):
                    pending.append((f"{name}.{key}", member))
    return [pytest.param(text, module, id=name) for text, (name, module) in docstrings.items()]


@pytest.mark.parametrize(("text", "module"), find_docstring_examples())
def test_docstring_examples(text, module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = vars(module) | {"np": np, "fg": fg, "F": fg.functions, "L": fg.layers}
    test = doctest.DocTestParser().get_doctest(text, names, "docstring", None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert runner.run(test).failed == 0


def get_output_words(script):
    root = Path(fg.__file__).parents[1]
    return subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()


def test_import_loads_no_heavy_library():
    loaded = get_output_words("import sys; from fastgrad import *; print(*sys.modules)")
    heavy = {"PIL", "cupy", "h5py", "jax", "matplotlib", "mpi4py", "scipy", "torch", "tqdm"}
    assert "fastgrad" in loaded
    assert not heavy.intersection(loaded)


def test_package_works_with_all_imports_lazy(monkeypatch):
    monkeypatch.setenv("PYTHON_LAZY_IMPORTS", "all")
    script = """
import numpy as np, fastgrad as fg

x = fg.Variable([0.0])
np.cumsum(np.sin(x) * 2).sum().backward()
print(x.grad.item())
"""
    assert get_output_words(script) == ["2.0"]


def test_load_weights_reports_missing_library_as_import_error(tmp_path):
    fg.layers.Linear(2, in_size=2).save_weights(path := tmp_path / "w.safetensors")
    script = f"""
import sys, fastgrad as fg

sys.modules["safetensors"] = None
try:
    fg.layers.Linear(2).load_weights({str(path)!r})
except ImportError as error:
    print(error.name)
"""
    assert get_output_words(script)[0].startswith("safetensors")


def test_lazy_attributes_are_thread_safe():
    script = """
import fastgrad as fg
from concurrent.futures import ThreadPoolExecutor

uses = [name for name in fg.__all__ for _ in range(4)]
print(*ThreadPoolExecutor(8).map(lambda name: id(getattr(fg, name)), uses))
"""
    assert len(set(get_output_words(script))) == len(fg.__all__)
