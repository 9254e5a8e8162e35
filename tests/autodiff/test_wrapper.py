import copy
import pickle

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F

both = pytest.mark.parametrize("wrap", [fg.fuse, fg.checkpoint])


@fg.checkpoint
def wrapped_function(x):
    return x * 2


@both
def test_wrapped_layer_is_trained_saved_and_copied(wrap):
    block, x = fg.models.MLP([4, 2], in_size=3), np.ones((5, 3), np.float32)
    plain, wrapped = fg.models.Sequential(copy.deepcopy(block)), fg.models.Sequential(wrap(block))
    untrained = copy.deepcopy(wrapped)
    before = untrained(x).data
    for model in plain, wrapped:
        F.sum(model(x)).backward()
        fg.optimizers.SGD(0.1).setup(model).update()
    assert list(wrapped.state_dict()) == list(plain.state_dict())
    assert wrapped.summary(x) == plain.summary(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(wrapped))(x).data, plain(x).data)
    np.testing.assert_array_equal(untrained(x).data, before)
    assert not np.array_equal(plain(x).data, before)


@both
def test_wrapped_functions_pickle(wrap):
    assert pickle.loads(pickle.dumps(wrapped_function)) is wrapped_function
    assert pickle.loads(pickle.dumps(wrap(F.square)))(3.0).item() == 9
