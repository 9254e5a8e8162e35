"""Graphs are freed by reference counting: a node refers to its outputs only weakly."""

import gc
import tracemalloc
import weakref
from dataclasses import dataclass

import numpy as np

import fastgrad as fg
import fastgrad.functions as F
from tests.core.test_threads import make_training_step
from tests.subprocesses import run_script


def test_new_variable_has_no_state_from_a_freed_one():
    x = fg.Variable([1.0, 2.0], names="i")
    y = x * 2
    y.name, y.note, y.grad = "old", "mine", [3.0, 4.0]
    reference = weakref.ref(y)
    assert vars(y) == {"note": "mine"}
    del y
    for new in [F.neg(np.ones(2)) for _ in range(3)]:
        assert (new.name, new.grad, new.names, new.creator, vars(new)) == (*[None] * 4, {})
    assert reference() is None


def test_params_finds_parameters_behind_temporary_objects():
    @dataclass
    class Box:
        inside: object

    class Boxing:
        def __get__(self, owner, owner_class):
            return owner and Box(owner.hidden)

        def __set__(self, owner, value):
            owner.hidden = value

    @dataclass
    class Holder:
        field: object = Boxing()

    layer = fg.Layer()
    layer.holders = [Holder(fg.Parameter(np.ones(1))) for _ in range(40)]
    assert len(list(layer.params())) == 40


def test_gc_collects_a_cycle_through_an_output():
    y = fg.Variable(1.0) * 2
    y.itself = y
    op, reference = y.creator, weakref.ref(y)
    del y
    gc.collect()
    assert reference() is op.outputs[0]() is None


def test_outputs_is_dead_after_the_output_is_freed():
    op = F.tanh(fg.Variable(1.0)).creator
    others = [F.tanh(fg.Variable(2.0)) for _ in range(3)]
    assert op.outputs[0]() is None and op not in [y.creator for y in others]


def test_freeing_an_unchained_output_does_not_affect_another_node():
    x = fg.Variable(1.0)
    old = x * 2
    old.unchain()
    new = x * 3
    del old
    assert new.creator.outputs[0]() is new


def test_function_instance_may_call_itself():
    class Halve(fg.Function):
        def forward(self, x):
            if x > 1:
                inner.append(self(fg.Variable(x / 4)))
            return x / 2

        def backward(self, gy):
            return gy / 2

    inner, x = [], fg.Variable(9.0)
    y = Halve()(x)
    inner.clear()
    assert y.creator.outputs[0]() is y
    y.backward()
    assert x.grad.item() == 0.5


def test_million_op_chain_is_differentiated_and_freed():
    script = """
        import gc, weakref
        gc.disable()
        x = fg.Variable(0.0)
        y = x + x
        first = weakref.ref(y)
        for _ in range(10**6 - 1):
            y = y + x
        y.backward()
        print(x.grad.item(), first() is None)
        del y
        print(first() is None)
    """
    assert run_script(script) == ["1000001.0", "False", "True"]


def test_training_memory_is_constant_without_gc():
    step, steps = make_training_step(0, 4, 5), 10_000
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(500):
            step()
        before = tracemalloc.get_traced_memory()[0]
        for _ in range(steps):
            step()
        growth = tracemalloc.get_traced_memory()[0] - before
    finally:
        tracemalloc.stop()
        gc.enable()
    assert growth < 8 * steps  # less than a pointer a step
