import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from fastgrad.utils import get_dot_graph, plot_dot_graph

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def test_get_dot_graph_has_no_duplicate_nodes_or_edges():
    x = fg.Variable(np.ones(2), "x", names=["t"])
    h = F.sin(x)
    source = get_dot_graph([h + h, h])
    assert (source.count("label="), source.count("->")) == (5, 5)
    assert "x: (t=2) float64" in source and "float64" not in get_dot_graph(h, verbose=False)


def test_get_dot_graph_of_long_chain_does_not_recurse():
    y = fg.Variable(1.0)
    for _ in range(2000):
        y = F.sin(y)
    assert get_dot_graph(y).count("Sin") == 2000


@needs_dot
@pytest.mark.parametrize("name", ['say "x"]', "<b>x</b>", "a < b &amp; c", 'a\\n\\"\\', "größe"])
def test_plot_dot_graph_escapes_names(tmp_path, name):
    path = tmp_path / "a b; c.svg"
    plot_dot_graph(F.sin(fg.Variable(1.0, name)), verbose=False, to_file=path)
    assert {text.text for text in ElementTree.parse(path).iterfind(".//{*}text")} == {name, "Sin"}
    assert list(tmp_path.iterdir()) == [path]


@needs_dot
def test_model_plot_writes_file_and_renders_inline(tmp_path):
    with fg.no_grad():
        graph = fg.models.MLP([3, 1]).plot(np.ones((4, 2)), to_file=tmp_path / "model.png")
    assert (tmp_path / "model.png").read_bytes().startswith(b"\x89PNG")
    assert "W: (2, 3) float32" in graph._repr_mimebundle_()["image/svg+xml"]


def test_graph_functions_reject_bad_arguments(tmp_path):
    with pytest.raises(TypeError, match="from Variables"):
        get_dot_graph(np.ones(2))
    with pytest.raises(ValueError, match="suffix"):
        plot_dot_graph(fg.Variable(1.0), to_file=tmp_path / "graph")


def test_summary_lists_nested_layers_and_changes_no_state():
    class Net(fg.Model):
        def __init__(self):
            self.blocks = [fg.models.Sequential(L.Linear(400), L.BatchNorm()), L.RNN(2)]
            self.unused = L.Linear(3)

        def forward(self, x):
            return self.blocks[1](self.blocks[0](x))

    net, x = Net(), np.random.randn(5, 2).astype(np.float32)
    rows = {line.split()[0]: line.split()[1:] for line in net.summary(x).splitlines()}
    assert rows["blocks/0/l0"] == ["Linear", "(5,", "400)", "1,200"]
    assert rows["blocks/0/l1"] == ["BatchNorm", "(5,", "400)", "800"]
    assert rows["unused"] == ["Linear", "-", "3+"]
    assert rows["total"] == ["Net", "(5,", "2)", "2,805+"]
    net.plot(x, to_file=None)
    assert net.blocks[1].h is None and not net.blocks[0].l1.avg_mean.data.any()
