import numpy as np

import fastgrad as fg
import fastgrad.layers as L


def test_sequential_attribute_assignment_replaces_layer():
    model = fg.models.MLP([4, 2])
    model.l1 = L.Linear(7)
    assert model(np.ones((10, 3), np.float32)).shape == (10, 7)
    assert list(model.state_dict()) == ["l0/W", "l0/b", "l1/W", "l1/b"]


def test_model_trains_and_lists_layers_in_frozendict():
    class Heads(fg.Model):
        def __init__(self):
            self.heads = frozendict(value=fg.layers.Linear(1, in_size=2))

        def forward(self, x):
            return self.heads["value"](x)

    model, x = Heads(), np.ones((3, 2), np.float32)
    assert list(model.state_dict()) == ["heads/value/W", "heads/value/b"]
    assert "heads/value" in model.summary(x)
    model(x).backward()
    fg.optimizers.SGD(1).setup(model).update()
    assert model.heads["value"].b.item() == -3


def test_summary_lists_nested_containers_depth_first():
    def build_block(*children):
        block = fg.models.Sequential()
        block.children = list(children)
        return block

    model = build_block(build_block(L.Flatten()), L.Flatten())
    paths = [line.split()[0] for line in model.summary(np.ones(1)).splitlines()]
    assert paths == ["layer", "children/0", "children/0/children/0", "children/1", "total"]
