"""Plots of the computation graph, rendered by Graphviz."""

import os
from typing import Any

lazy import graphviz

from fastgrad.autodiff.arguments import flatten_tree
from fastgrad.core.graph import list_nodes
from fastgrad.core.variable import Variable
from fastgrad.functions.named_axes import get_axis_names
from fastgrad.serialization.atomic import StrPath

VARIABLE_STYLE = {"color": "orange", "style": "filled"}
CONSTANT_STYLE = {"color": "gray85", "style": "filled"}
FUNCTION_STYLE = {"color": "lightblue", "style": "filled", "shape": "box"}


def make_label(x: Variable, verbose: bool) -> str:
    parts = [] if x.name is None else [str(x.name)]
    if verbose and x._value is not None:
        axes = zip(get_axis_names(x), x.shape, strict=True)
        named = ", ".join(f"{name}={n}" if name else str(n) for name, n in axes)
        parts.append(f"({named}) {x.dtype}" if x.names else f"{x.shape} {x.dtype}")
    return ": ".join(parts)


def build_digraph(output: Any, verbose: bool) -> Any:
    roots = flatten_tree(output).leaves
    if not roots or not all(isinstance(y, Variable) for y in roots):
        raise TypeError(f"a graph is drawn from Variables, but got {type(output).__name__}.")
    graph, nodes = graphviz.Digraph("g"), list_nodes(roots)
    variables = dict.fromkeys([*roots, *(x for node in nodes for x in node.inputs)])
    ids = {id(item): str(index) for index, item in enumerate([*variables, *nodes])}

    def add_vertex(item: Any, text: str, style: dict[str, str]) -> None:
        graph.node(ids[id(item)], graphviz.escape(text.replace("&", "&amp;")), **style)

    for x in variables:
        add_vertex(x, make_label(x, verbose), VARIABLE_STYLE if x.requires_grad else CONSTANT_STYLE)
        if x.creator is not None:
            graph.edge(ids[id(x.creator)], ids[id(x)])
    for node in nodes:
        add_vertex(node, type(node).__name__, FUNCTION_STYLE)
        graph.edges([(ids[id(x)], ids[id(node)]) for x in node.inputs])
    return graph


def get_dot_graph(output: Any, verbose: bool = True) -> str:
    """Return the graph behind one or several Variables, in the DOT language.

    With `verbose`, each Variable shows its shape and dtype after its name.
    """
    return build_digraph(output, verbose).source


def plot_dot_graph(output: Any, verbose: bool = True, to_file: StrPath | None = "graph.png") -> Any:
    """Draw the graph behind one or several Variables. It needs Graphviz's `dot` program.

    Ops are blue, tracked Variables orange, and constants grey.

    Parameters
    ----------
    output : Variable or a pytree of Variables
    verbose : bool
        Show shapes and dtypes as well as names.
    to_file : path or None
        Its suffix picks the format, such as ``.png``, ``.svg`` or ``.pdf``. None writes no file.

    Returns
    -------
    graphviz.Digraph
        A notebook shows it inline.
    """
    graph = build_digraph(output, verbose)
    if to_file is not None:
        suffix = os.path.splitext(to_file)[1]
        if not suffix:
            raise ValueError(f"plot_dot_graph: give {os.fspath(to_file)!r} a suffix such as .png.")
        image = graph.pipe(format=suffix[1:])
        with open(to_file, "wb") as file:
            file.write(image)
    return graph
