"""Import rules for the Cython sources, which import-linter cannot read."""

import graphlib
import re
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
IMPORT_PATTERN = re.compile(
    r"^\s*(?:lazy )?(?:from (fastgrad[\w.]*) c?import (\([^)]*|.*)|c?import (fastgrad[\w.]*))", re.M
)

pytestmark = pytest.mark.skipif(not (ROOT / "fastgrad").exists(), reason="needs the sources")


def list_sources(*suffixes):
    return sorted(path for path in (ROOT / "fastgrad").rglob("*") if path.suffix in suffixes)


def get_module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@pytest.fixture(scope="module")
def import_graph():
    """Map each module to the modules of fastgrad that it imports or cimports."""
    paths = list_sources(".py", ".pyx", ".pxd", ".pxi")
    modules, graph = set(map(get_module_name, paths)), defaultdict(set)
    for path in paths:
        imported = graph[get_module_name(path)]
        for source, names, module in IMPORT_PATTERN.findall(path.read_text(encoding="utf-8")):
            submodules = {f"{source}.{name}" for name in re.findall(r"\w+", names)} & modules
            imported |= submodules or {source or module}
    return graph


def test_core_imports_have_no_cycle(import_graph):
    core = {name: x for name, x in import_graph.items() if name.startswith("fastgrad.core")}
    assert "fastgrad.core.variable" in core["fastgrad.core.function"]
    graphlib.TopologicalSorter(core).prepare()


def test_cython_imports_follow_layer_contract(import_graph):
    """In particular, `core` imports only from itself and `_kernels`."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    depths = {name: depth for depth, layer in enumerate(layers) for name in layer.split(" | ")}
    violations = []
    for module in set(map(get_module_name, list_sources(".pyx", ".pxd", ".pxi"))):
        package = module.split(".")[1]
        for imported in import_graph[module]:
            other = f"{imported}.".split(".")[1]
            if other != package and depths.get(other, -1) <= depths[package]:
                violations.append(f"{module} imports {imported}")
    assert not violations
