"""docs/reference.md lists every public name, and each has a docstring."""

import re

import fastgrad.functions as F
from docs.make_reference import PAGE, generate_entries


def get_listed_names():
    sections = re.split(r"^## ", PAGE.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
    return {
        f"{section.split()[0]}.{name}"
        for section in sections
        for entry in re.findall(r"^ *- (.*?)`: ", section, re.MULTILINE)
        for name in re.findall(r"`(\w[\w.]*)", entry)
    }


def find_undocumented_names():
    return [f"{module}.{name}" for module, _, name, _, summary in generate_entries() if not summary]


def test_reference_lists_exactly_the_public_names():
    public = {f"{module}.{name}" for module, _, name, _, _ in generate_entries()}
    assert get_listed_names() == public, "run python -m docs.make_reference"


def test_reference_omits_imported_names_and_internal_methods():
    internal = {"fastgrad.distributed.assign_arrays", "fastgrad.Parameter.draw_later_from"}
    assert internal.isdisjoint(get_listed_names())


def test_every_public_name_has_a_docstring():
    assert find_undocumented_names() == []


def test_missing_docstring_is_detected(monkeypatch):
    monkeypatch.setattr(F.einsum, "__doc__", None)
    assert "fastgrad.functions.einsum" in find_undocumented_names()
