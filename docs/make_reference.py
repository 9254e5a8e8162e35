"""Write reference.md from the package's docstrings: ``python -m docs.make_reference``."""

import ast
import importlib
import inspect
import types
from pathlib import Path

import numpy as np

import fastgrad as fg

PAGE = Path(__file__).with_name("reference.md")
MODULES = [
    "fastgrad",
    *(f"fastgrad.{name}" for name in ["functions", "layers", "models", "optimizers", "datasets"]),
    *(f"fastgrad.{name}" for name in ["dataloaders", "transforms", "distributed", "utils", "cuda"]),
]
# The headings of a module, each with the source files or packages whose names it lists.
TOPICS = {
    "fastgrad": {
        "Variables and ops": "variable parameter function arrays dlpack",
        "Modes": "config",
        "Dtypes": "dtypes",
        "Transforms and debugging": "autodiff debug",
        "Models, data and files": "layers models datasets dataloaders serialization",
        "Threads and memory": "_kernels",
    },
    "fastgrad.functions": {
        "Arithmetic": "arithmetic exponentials rounding signs",
        "Trigonometry": "trigonometry",
        "Comparison and selection": "comparisons selections",
        "Reductions and sorting": "reductions statistics log_sum_exp scans sorting",
        "Shapes": "shapes broadcasting joins padding tiling diagonals",
        "Indexing": "indexing gather scatter",
        "Products": "matmul contractions",
        "Linear algebra": "linear_systems determinants factorizations spectral norms",
        "Fourier transforms": "fourier",
        "Activations": "activations",
        "Softmax and losses": "softmax classification losses",
        "Convolution and pooling": "convolution pooling windows",
        "Normalization, dropout and attention": "normalization dropout attention",
    },
}
# Methods that only other modules of the package call.
INTERNAL_MEMBERS = {"Optimizer.settings", "Parameter.draw_later_from", "Parameter.expected"}
INTRODUCTION = """\
# API reference

Every public name, with the first paragraph of its docstring. `help(name)` shows the rest.
`python -m docs.make_reference` writes this page.
"""


class VerbatimRepr(str):
    __repr__ = str.__str__


def is_defined_in_package(value):
    return (getattr(value, "__module__", None) or "").startswith("fastgrad")


def get_public_names(module):
    """Return the module's public names and their values, without submodules."""
    names = dir(fg) if module is fg else module.__all__  # `fg.bf16` is loaded lazily
    values = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
    return {name: x for name, x in values.items() if name[0] != "_" and not inspect.ismodule(x)}


def get_public_members(cls, documented_classes):
    """Yield the public methods and properties of `cls` that no documented base class has."""
    inherited = {
        name for base in cls.__mro__[1:] if base in documented_classes for name in dir(base)
    }
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        value = getattr(cls, name, None)
        is_documentable = inspect.isroutine(value) or (
            inspect.isdatadescriptor(value) and value.__doc__
        )
        if (
            name[0] != "_"
            and name not in inherited
            and f"{owner.__name__}.{name}" not in INTERNAL_MEMBERS
            and is_defined_in_package(owner)
            and is_documentable
        ):
            yield name, value


def get_summary(value):
    if isinstance(value, np.dtype):
        return f"The dtype `{value.name}`."
    if not (callable(value) or inspect.isdatadescriptor(value) or is_defined_in_package(value)):
        return f"A constant `{type(value).__name__}`."
    text = value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)
    return " ".join(inspect.cleandoc(text or "").split("\n\n")[0].split()).replace("``", "`")


def read_compiled_signature(cls):
    """Read a compiled class's constructor signature from its stub, since `inspect` cannot."""
    owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
    if not is_defined_in_package(owner):
        return "()"
    source = (
        Path(fg.__file__).parent.parent.joinpath(*owner.__module__.split(".")).with_suffix(".pyi")
    )
    body = ast.parse(source.read_text(encoding="utf-8")).body
    for name in (owner.__name__, "__init__"):
        node = next(x for x in body if getattr(x, "name", None) == name)
        body = node.body
    for part in ast.walk(node.args):
        part.annotation = None
    return f"({ast.unparse(node.args).removeprefix('self').removeprefix(', ')})"


def format_signature(value):
    if not callable(value):
        return ""
    if inspect.isclass(value) and isinstance(value.__init__, types.WrapperDescriptorType):
        return read_compiled_signature(value)
    parameters = inspect.signature(value).parameters.values()

    def simplify_parameter(parameter):
        default = parameter.default
        if default is not parameter.empty and callable(default):
            default = VerbatimRepr(getattr(default, "__name__", type(default).__name__))
        return parameter.replace(annotation=parameter.empty, default=default)

    return str(inspect.Signature([simplify_parameter(p) for p in parameters if p.name != "self"]))


def get_topic(module, value):
    """Return the heading under which `module` lists `value`, or "" if it has no headings."""
    origin = value.__module__.split(".") if is_defined_in_package(value) else ["dtypes"]
    topics = TOPICS.get(module, {})
    found = (heading for heading, files in topics.items() if set(files.split()) & set(origin))
    return next(found, "Other" if topics else "")


def generate_entries():
    """Yield each public name's module, topic, name, signature and summary."""
    contents = {name: get_public_names(importlib.import_module(name)) for name in MODULES}
    classes = [x for names in contents.values() for x in names.values() if inspect.isclass(x)]
    canonical_names = {}
    for module, names in contents.items():
        for name, value in names.items():
            if name == getattr(value, "__name__", name):
                canonical_names.setdefault(id(value), f"{module}.{name}")
    for module, names in contents.items():
        order = [*TOPICS.get(module, {}), "Other", ""]
        for name in sorted(names, key=lambda name: order.index(get_topic(module, names[name]))):
            value, heading = names[name], get_topic(module, names[name])
            if (canonical_name := canonical_names.get(id(value))) not in (None, f"{module}.{name}"):
                yield module, heading, name, "", f"The same as `{canonical_name}`."
                continue
            yield module, heading, name, format_signature(value), get_summary(value)
            for member, x in get_public_members(value, classes) if inspect.isclass(value) else ():
                yield module, heading, f"{name}.{member}", format_signature(x), get_summary(x)


def merge_forwarding_methods(entries):
    """Yield the entries, with one for all the methods that only call the function of their name."""

    def is_forwarding(name, summary):
        return summary == f"See `functions.{name.removeprefix('Variable.')}`."

    names = [name for _, _, name, _, summary in entries if is_forwarding(name, summary)]
    for module, heading, name, signature, summary in entries:
        if name not in names:
            yield module, heading, name, signature, summary
        if name == "Variable":
            summary = "The [functions](#fastgradfunctions) of these names, applied to the Variable."
            yield module, heading, "`, `".join(names), "", summary


def render_page():
    lines, last = [INTRODUCTION.rstrip()], (None, None)
    entries = merge_forwarding_methods(list(generate_entries()))
    for module, heading, name, parameters, text in entries:
        if module != last[0]:
            lines += ["", f"## {module}"]
        if (module, heading) != last:
            lines += ["", f"### {heading}", ""] if heading else [""]
        lines.append(f"{'  ' * ('.' in name)}- `{name}{parameters}`: {text}")
        last = module, heading
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
