import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests.subprocesses import run_script

MODES = ["enable_backprop", "train", "kernels"]
every_mode = pytest.mark.parametrize("mode", MODES)


def list_disabled_modes():
    return [mode for mode in MODES if not getattr(fg.Config, mode)]


def run_in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@every_mode
def test_using_config_nests_and_changes_one_mode(mode):
    assert list_disabled_modes() == []
    with fg.using_config(mode, False):
        with fg.using_config(mode, True):
            assert list_disabled_modes() == []
        assert list_disabled_modes() == [mode]
    assert list_disabled_modes() == []


@every_mode
def test_using_config_restores_the_mode_after_an_exception(mode):
    with pytest.raises(KeyError), fg.using_config(mode, False):
        raise KeyError
    assert list_disabled_modes() == []


@every_mode
def test_config_assignment_affects_every_thread(mode):
    setattr(fg.Config, mode, 0)
    try:
        assert getattr(fg.Config, mode) is False
        assert run_in_thread(list_disabled_modes) == [mode]
    finally:
        setattr(fg.Config, mode, True)


@every_mode
def test_config_assignment_inside_using_config_ends_with_the_block(mode):
    with fg.using_config(mode, True):
        setattr(fg.Config, mode, False)
        assert list_disabled_modes() == [mode]
        assert run_in_thread(list_disabled_modes) == []
    assert list_disabled_modes() == []


def test_mode_is_local_to_its_task():
    async def report(block):
        with block:
            await asyncio.sleep(0)
            return list_disabled_modes()

    async def both():
        return await asyncio.gather(report(fg.no_grad()), report(fg.test_mode()))

    assert asyncio.run(both()) == [["enable_backprop"], ["train"]]


def test_unknown_mode_raises():
    with pytest.raises(ValueError, match=r"'trian'.*train"):
        fg.using_config("trian", False)
    with pytest.raises(AttributeError, match=r"'trian'.*train"):
        fg.Config.trian = False
    assert not hasattr(fg.Config, "trian")


def test_no_grad_decorates_a_function():
    @fg.no_grad()
    def square(x):
        return x * x

    x = fg.Variable(3.0)
    (square(x) * square(x) * x).backward()
    assert x.grad.item() == 81


@pytest.mark.parametrize("create_graph", [False, True])
def test_backward_works_under_no_grad_and_leaves_it_on(create_graph):
    x = fg.Variable(3.0)
    y = x * x
    with fg.no_grad():
        y.backward(create_graph=create_graph)
        assert list_disabled_modes() == ["enable_backprop"]
    assert (x.grad.item(), x.grad.creator is not None) == (6, create_graph)


def test_test_mode_stops_dropout_but_not_the_graph():
    x = fg.Variable(np.ones(100))
    with fg.test_mode():
        y = F.dropout(x)
    y.backward()
    assert y.tolist() == x.grad.tolist() == [1] * 100
    assert set(F.dropout(x).tolist()) == {0, 2}


@pytest.mark.parametrize("forward_kernels", [False, True])
def test_kernels_may_be_switched_between_forward_and_backward(forward_kernels):
    x = fg.Variable(np.random.randn(4, 5))
    with fg.using_config("kernels", forward_kernels):
        loss = F.softmax_cross_entropy(F.sin(x), [0, 1, 2, 3])
    with fg.using_config("kernels", not forward_kernels):
        loss.backward()
    p = np.exp(np.sin(x.data))
    expected = (p / p.sum(1, keepdims=True) - np.eye(4, 5)) / 4 * np.cos(x.data)
    np.testing.assert_allclose(x.grad.data, expected, rtol=1e-12)


def test_no_grad_instance_is_reusable_reentrant_and_shared_by_threads():
    def read_modes_in_block():
        with mode:
            return list_disabled_modes()

    mode = fg.no_grad()
    for _ in range(2):
        with mode:
            assert read_modes_in_block() == run_in_thread(read_modes_in_block)
            assert list_disabled_modes() == ["enable_backprop"]
        assert list_disabled_modes() == []


def test_decorated_generator_has_the_mode_only_while_it_runs():
    @fg.test_mode()
    def generate():
        try:
            received = yield list_disabled_modes()
            yield received, list_disabled_modes()
        except KeyError:
            yield list_disabled_modes()
        return "finished"

    generator = generate()
    assert (next(generator), list_disabled_modes()) == (["train"], [])
    assert (generator.send(5), list_disabled_modes()) == ((5, ["train"]), [])
    assert (generator.throw(KeyError()), list_disabled_modes()) == (["train"], [])
    with pytest.raises(StopIteration, match="finished"):
        next(generator)


def test_decorated_coroutine_and_async_generator_have_the_mode_only_while_they_run():
    @fg.no_grad()
    async def read_modes():
        await asyncio.sleep(0)
        return list_disabled_modes()

    @fg.test_mode()
    async def generate():
        for _ in range(2):
            yield await read_modes()

    async def collect():
        return [(inside, list_disabled_modes()) async for inside in generate()]

    assert asyncio.run(collect()) == [(["enable_backprop", "train"], [])] * 2


@pytest.mark.parametrize("run", [run_in_thread, lambda f: contextvars.copy_context().run(f)])
def test_block_in_a_generator_may_exit_in_another_context(run):
    def generate():
        with fg.no_grad():
            yield

    generator = generate()
    next(generator)
    run(lambda: next(generator, None))
    assert list_disabled_modes() == []


def test_blocks_may_exit_out_of_order():
    first, second = fg.no_grad(), fg.test_mode()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert list_disabled_modes() == ["train"]
    assert list_disabled_modes() == []


@pytest.mark.parametrize("other_task_count", [0, 1])
def test_task_keeps_the_mode_in_which_it_was_created(other_task_count):
    async def read_modes():
        await asyncio.sleep(0)
        return list_disabled_modes()

    async def hold_mode():
        with fg.test_mode():
            await asyncio.sleep(0.01)

    async def run_tasks():
        others = [asyncio.create_task(hold_mode()) for _ in range(other_task_count)]
        with fg.test_mode():
            task = asyncio.create_task(read_modes())
        return (await asyncio.gather(task, *others))[0]

    assert asyncio.run(run_tasks()) == ["train"]


def test_keyboard_interrupt_restores_the_mode():
    script = """
        def loop():
            while True:
                with fg.test_mode(), shared:
                    pass

        shared, delays = fg.no_grad(), np.random.default_rng(0).uniform(1e-5, 2e-4, 2000)
        print(all(
            is_interrupted(loop, delay) and fg.Config.train and fg.Config.enable_backprop
            for delay in delays
        ))
    """
    assert run_script(script) == ["True"]
