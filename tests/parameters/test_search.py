import argparse
import collections
import functools
import logging
import types
from dataclasses import dataclass

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.layers as L


class PlainObject:
    def __init__(self, member):
        self.member = member


@dataclass
class Record:
    member: object


@pytest.mark.parametrize(
    ("wrap", "path"),
    [
        (lambda layer: collections.deque([abs, layer]), "1"),
        (lambda layer: collections.deque([layer] * 100), "0"),
        (lambda layer: collections.deque([{"a": layer}] * 100), "0/a"),
        (lambda layer: collections.OrderedDict(a=layer), "a"),
        (lambda layer: collections.namedtuple("Pair", "a b")(1, layer), "1"),
        (lambda layer: Record([layer]), "member/0"),
    ],
)
def test_model_finds_layers_in_pytree_containers(wrap, path):
    model, layer = fg.models.Sequential(), L.Linear(1, in_size=1)
    model.blocks = wrap(layer)
    assert list(model.state_dict()) == [f"blocks/{path}/W", f"blocks/{path}/b"]
    assert f"blocks/{path} " in model.summary(np.ones(1))
    layer.b.grad = np.ones(1)
    fg.optimizers.SGD(1).setup(model).update()
    assert layer.b.item() == -1


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: {layer},
        lambda layer: frozenset([layer.W]),
        lambda layer: collections.UserDict(a=layer),
        lambda layer: collections.UserList([layer]),
        lambda layer: collections.ChainMap({"a": layer}),
        lambda layer: types.MappingProxyType({"a": layer}),
        lambda layer: types.SimpleNamespace(a=types.SimpleNamespace(b=[layer])),
        lambda layer: argparse.Namespace(a=layer),
        lambda layer: np.array([layer], object),
        lambda layer: functools.partial(layer),
        PlainObject,
    ],
)
def test_model_rejects_trainable_layers_in_other_objects(wrap):
    model, layer = fg.Model(), L.Linear(1, in_size=1)
    model.blocks = wrap(layer)
    for use_model in fg.Model.params, fg.Model.state_dict, fg.optimizers.SGD().setup:
        with pytest.raises(TypeError, match=r"at 'blocks' holds a .* neither trained nor saved"):
            use_model(model)
    model.layer = layer
    assert len(list(model.params())) == 2


def nest_namespaces(member, depth):
    return nest_namespaces(types.SimpleNamespace(a=member), depth - 1) if depth else member


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: collections.UserDict(enumerate([*range(5000), layer])),
        lambda layer: PlainObject([*range(5000), layer]),
        lambda layer: collections.deque([*range(100), layer, 0]),
        lambda layer: nest_namespaces(collections.UserList([collections.UserDict(a=layer)]), 9),
    ],
)
def test_setup_and_save_reject_layers_in_large_or_deep_containers(tmp_path, wrap):
    model = fg.models.MLP([1], in_size=1)
    model.blocks = wrap(L.Linear(1, in_size=1))
    with pytest.raises(TypeError, match="neither trained nor saved"):
        fg.optimizers.SGD().setup(model)
    with pytest.raises(TypeError, match="neither trained nor saved"):
        model.save_weights(tmp_path / "w.npz")


def test_model_ignores_objects_that_own_no_trainable_parameters():
    model, other = fg.models.MLP([2, 1], in_size=1), L.Linear(1, in_size=1)
    model.optimizer = fg.optimizers.SGD().setup([model, other])
    model.get_other = lambda: other
    model.frozen = PlainObject(fg.Parameter(1.0, requires_grad=False))
    model.logger, model.rng = logging.getLogger(), np.random.default_rng()
    model.replay_buffer = collections.deque([(np.ones(2), 1)] * 1000)
    model.l0.context = PlainObject(model)
    model.trainer = types.SimpleNamespace(model=model, target_network=other)
    model.cycle = types.SimpleNamespace()
    model.cycle.next = model.cycle
    fg.optimizers.SGD().setup(model)
    assert (len(list(model.params())), len(list(model.l0.params()))) == (4, 2)
