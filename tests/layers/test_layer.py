import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L


def test_layer_inputs_and_outputs_are_weak_references():
    layer, x = L.Linear(2), fg.Variable(np.ones((3, 4)))
    assert layer.inputs == layer.outputs == []
    y = layer(x)
    assert layer.inputs[0]() is x and layer.outputs[0]() is y
    del y
    assert [reference() for reference in layer.outputs] == [None]


def test_layer_attributes_may_be_named_inputs_and_outputs():
    @dataclass(frozen=True)
    class Net(fg.Model):
        inputs: L.Linear
        outputs: L.Linear
        scale: float

        def forward(self, x):
            return self.scale * self.outputs(self.inputs(x))

    net, x = Net(L.Linear(3), L.Linear(2), 0.5), np.ones((5, 4), np.float32)
    np.testing.assert_array_equal(net(x).data, net(x).data)
    assert list(net.state_dict()) == ["inputs/W", "inputs/b", "outputs/W", "outputs/b"]
    assert str(net.summary(x)).split()[-4:] == ["Net", "(5,", "2)", "23"]


def test_layer_may_also_subclass_dict():
    class Table(fg.Layer, dict):
        def forward(self, key):
            return self[key]

    table = Table(a=fg.Parameter(1.0))
    table.b = fg.Parameter(2.0)
    assert table("a") is table["a"]
    assert list(table.state_dict()) == ["b", "a"]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_layer_pickles_with_every_protocol(protocol):
    model, x = fg.models.MLP([3, 2]), np.ones((4, 5), np.float32)
    y = model(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model, protocol))(x).data, y.data)


@pytest.mark.parametrize(
    "make_value",
    [lambda W: W.data * 2, lambda W: W.T, lambda W: W * 2, lambda W: fg.Variable(W.data), id],
    ids=["array", "transpose", "product", "variable", "number"],
)
def test_layer_rejects_replacing_parameter_with_other_value(make_value):
    layer = L.Linear(2, in_size=2)
    weight = layer.W
    with pytest.raises(TypeError, match=r"Linear\.W is a Parameter.*layer\.W\.data = array"):
        layer.W = make_value(weight)
    assert layer.W is weight


def test_layer_accepts_parameter_or_none_in_place_of_parameter():
    embedding, head = L.EmbedID(2, 2), L.Linear(2, in_size=2)
    head.W, head.b = embedding.W, None
    assert list(map(id, head.params())) == [id(embedding.W)]


def test_layer_state_attribute_may_start_as_parameter():
    class Accumulator(fg.Layer):
        def __init__(self):
            self.initial_state = self.state = fg.Parameter(1.0)

        def forward(self, x):
            self.state = self.state * x
            return self.state

    layer = Accumulator()
    layer(2.0)
    layer(3.0).backward()
    assert [param.grad.item() for param in layer.params()] == [6]


@pytest.mark.parametrize(
    ("build_layer", "shape"),
    [
        (lambda: L.Linear(500), (1, 500)),
        (lambda: fg.models.MLP([300, 300, 2]), (1, 300)),
        (lambda: L.Conv2d(128, 3), (1, 128, 3, 3)),
        (L.LayerNorm, (2, 50_000)),
        (L.BatchNorm, (2, 50_000)),
    ],
)
def test_concurrent_first_calls_match_serial_initialization(build_layer, shape):
    def compute_output(layer):
        y = layer(x)
        F.sum(y).backward()
        return y.data

    def compute_output_after_barrier(layer):
        barrier.wait()
        return compute_output(layer)

    x, barrier = np.random.randn(*shape).astype(np.float32), threading.Barrier(4)
    np.random.seed(0)
    expected, expected_next_draw = compute_output(build_layer()), np.random.rand()
    np.random.seed(0)
    with ThreadPoolExecutor(4) as executor:
        for actual in executor.map(compute_output_after_barrier, [build_layer()] * 4):
            np.testing.assert_array_equal(actual, expected)
    assert np.random.rand() == expected_next_draw
