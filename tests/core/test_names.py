import re

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F


def make_named(dtype=np.float32, **lengths):
    shape = tuple(lengths.values())
    return fg.Variable(np.arange(np.prod(shape)).reshape(shape), names=lengths, dtype=dtype)


def make_indices(**lengths):
    return fg.Variable(np.zeros(tuple(lengths.values()), int), names=lengths)


MASK = np.ones((2, 3), bool)
RULES = [
    (lambda t: t[0], "bc"),
    (lambda t: t[:, None, 1:, 0], "a_b"),
    (lambda t: t[..., 0], "ab"),
    (lambda t: t[:, [1, 1]], "abc"),
    (lambda t: t[:, [[1], [1]]], "a__c"),
    (lambda t: t[:, [0, 1], [0, 1]], "a_"),
    (lambda t: t[0, :, [0, 1]], "cb"),
    (lambda t: t[MASK], "_c"),
    (lambda t: t[MASK[:, 0]], "abc"),
    (lambda t: t[:, make_indices(i=5, j=6)], "aijc"),
    (lambda t: t.rename()[:, make_indices(i=5)], "_i_"),
    (lambda t: t[{"c": 1, "a": [0]}], "ab"),
    (lambda t: t.take([0], "b"), "abc"),
    (lambda t: t.take(0, "b"), "ac"),
    (lambda t: F.take_along_axis(t, make_indices(k=5, b=3, a=2).T, "c"), "abk"),
    (lambda t: F.take_along_axis(t, make_indices(c=1, a=2, b=3), "c"), "abc"),
    (lambda t: F.embed_id(make_indices(i=5, j=6), t), "ijbc"),
    (lambda t: F.embed_id([0], t), "_bc"),
    (lambda t: F.one_hot(make_indices(i=5), 3), "i_"),
    (lambda t: t.at[{"b": 0}].set(make_named(c=4, a=2)), "abc"),
    (lambda t: t.at[0].add(make_named(b=3)), "abc"),
    (lambda t: t.var(("a", "c")), "b"),
    (lambda t: t.argmax("b", keepdims=True), "abc"),
    (lambda t: t.cumsum("b"), "abc"),
    (lambda t: F.sort(t, "a"), "abc"),
    (lambda t: F.top_k(t, 2, "b")[1], "abc"),
    (lambda t: F.expand_dims(t, (0, -1)), "_abc_"),
    (lambda t: F.broadcast_to(t, (5, 2, 3, 4)), "_abc"),
    (lambda t: F.sum_to(t, (3, 1)), "bc"),
    (lambda t: F.moveaxis(t, "a", -1), "bca"),
    (lambda t: F.flatten(t), "a_"),
    (lambda t: t.reshape(6, 4, names=("i", None)), "i_"),
    (lambda t: F.stack([t, t.T], 1), "a_bc"),
    (lambda t: F.concatenate([t.data, t], "b"), "abc"),
    (lambda t: F.unstack(t, "b")[0], "ac"),
    (lambda t: F.split(t, [3, 1], "c")[0], "abc"),
    (lambda t: F.pad(t, {"b": 1}, "edge"), "abc"),
    (lambda t: F.tile(t, (2, 1, 1, 2)), "_abc"),
    (lambda t: t.diagonal(0, "a", "c"), "b_"),
    (lambda t: t.rename(a="c", c=None), "cb_"),
    (lambda t: make_named(b=3) * t, "abc"),
]


@pytest.mark.parametrize(("function", "expected"), RULES)
def test_names_follow_their_axes(function, expected):
    y = function(make_named(a=2, b=3, c=4))
    assert y.names == tuple(None if name == "_" else name for name in expected)


def test_names_that_cannot_be_known_are_dropped():
    t = make_named(y=2, x=3)
    assert t.reshape(3, 2).names is None
    assert (t.T @ t).names is None
    assert fg.Variable(np.ones(2), names=[None]).names is None


def test_alignment_is_differentiated():
    a, b = make_named(y=2, x=3), make_named(x=3, y=2)
    (a * b).backward()
    np.testing.assert_array_equal(a.grad.data, b.data.T)
    np.testing.assert_array_equal(b.grad.data, a.data.T)
    assert (a.grad.names, b.grad.names) == (a.names, b.names)


def test_at_set_aligns_the_value_by_name():
    value = make_named(x=2, y=2)
    np.testing.assert_array_equal(
        make_named(y=2, x=3).at[:, 1:].set(value).data[:, 1:], value.data.T
    )


@pytest.mark.parametrize(
    ("function", "other"),
    [
        (lambda t: t.sum("z"), "'z'"),
        (lambda t: t.isel(z=0), "'z'"),
        (lambda t: t.rename(z="w"), "'z'"),
        (lambda t: t.rename(x="y"), "('y', 'y')"),
        (lambda t: t.rename(["y"]), "('y',)"),
        (lambda t: t.sum(("x", 1)), "('x', 1)"),
        (lambda t: t + make_named(z=3), "f32[z: 3]"),
        (lambda t: t @ make_named(z=3, w=4), "f32[z: 3][w: 4]"),
        (lambda t: F.concatenate([t, make_named(y=2, z=3)]), "f32[y: 2][z: 3]"),
        (lambda t: F.take_along_axis(t, make_indices(z=2, x=1), 1), "s64[z: 2][x: 1]"),
        (lambda t: t.at[:].set(make_named(z=3)), "f32[z: 3]"),
        (lambda t: t[make_named(bool, z=2)], "bool[z: 2]"),
    ],
)
def test_structure_mismatch_error_shows_expected_and_actual(function, other):
    with pytest.raises(ValueError, match=re.escape("f32[y: 2][x: 3]")) as error:
        function(make_named(y=2, x=3))
    assert other in str(error.value)
