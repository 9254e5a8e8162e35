"""Transforms and checkpoints in programs with several threads."""

import contextvars
import queue
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastgrad as fg
import fastgrad.functions as F

TIMEOUT = 30


@pytest.fixture
def executor():
    with ThreadPoolExecutor(4) as executor:
        executor.submit(int).result()  # starts a worker
        yield executor


def run_in_thread(executor, function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def run_in_future(executor, function):
    return executor.submit(function).result()


def run_in_map(executor, function):
    return sum(executor.map(lambda _: function(), range(8))) / 8


def run_in_future_without_blocking(executor, function):
    future = executor.submit(function)
    while not future.done():
        pass
    return future.result()


def run_in_futures_with_wait(executor, function):
    return sum(future.result() for future in wait([executor.submit(function)]).done)


def run_in_copied_context(executor, function):
    return executor.submit(contextvars.copy_context().run, function).result()


@pytest.mark.parametrize(
    "run",
    [
        *(run_in_thread, run_in_future, run_in_map, run_in_future_without_blocking),
        *(run_in_futures_with_wait, run_in_copied_context),
    ],
)
def test_grad_of_parameter_nests_across_threads(run, executor):
    def f(p):
        return p + F.sum(run(executor, lambda: fg.grad(lambda q: q**3)(p)))

    assert fg.grad(f)(fg.Parameter(2.0)) == 13


def test_grad_of_parameter_nests_in_queue_worker(executor):
    requests, results = queue.SimpleQueue(), queue.Queue()

    def f(p):
        requests.put(p)
        return p + F.sum(results.get(timeout=TIMEOUT))

    executor.submit(lambda: results.put(fg.grad(lambda q: q**3)(requests.get(timeout=TIMEOUT))))
    assert fg.grad(f)(fg.Parameter(2.0)) == 13


@pytest.mark.parametrize("use", [lambda p, g: g, lambda p, g: p * g])
def test_grad_raises_if_it_uses_gradient_from_independent_thread(use, executor):
    p, results = fg.Parameter(2.0), []
    is_requested, is_done = threading.Event(), threading.Event()

    def serve():
        is_requested.wait(TIMEOUT)
        results.append(fg.grad(lambda q: q**3)(p))
        is_done.set()

    def f(p):
        is_requested.set()
        is_done.wait(TIMEOUT)
        return use(p, results[0])

    executor.submit(serve)
    with pytest.raises(RuntimeError, match="another thread"):
        fg.grad(f)(p)


def test_independent_threads_get_the_serial_gradient_as_arrays(executor):
    model, x = fg.models.MLP([3, 1], in_size=2), np.random.randn(4, 2)
    expected, barrier = fg.grad(lambda m: F.sum(m(x) ** 2))(model), threading.Barrier(4)

    def loss(m):
        barrier.wait(TIMEOUT)
        return F.sum(m(x) ** 2)

    for actual in executor.map(lambda _: fg.grad(loss)(model), range(40)):
        assert all(type(gradient) is np.ndarray for gradient in actual.values())
        assert_equal(actual, expected)


def test_threads_can_share_a_pullback(executor):
    x = np.random.randn(100_000)
    _, pullback = fg.vjp(lambda x: F.sin(x) * x, x)

    def run(scale):
        if scale % 2:
            return pullback(np.full_like(x, scale))[0]
        return fg.grad(lambda u: scale * F.sum(pullback(u)[0]))(np.ones_like(x))

    for scale, actual in enumerate(executor.map(run, range(24))):
        assert type(actual) is np.ndarray
        assert_allclose(actual, scale * (np.cos(x) * x + np.sin(x)), atol=1e-12)


def test_checkpoint_repeats_dropout_without_rewinding_another_threads_draws(executor):
    draws = []

    def f(x):
        draws.append(executor.submit(np.random.random).result(TIMEOUT))
        return F.dropout(x)

    x = fg.Variable(np.ones(100))
    y = fg.checkpoint(f)(x)
    y.backward()
    draws.append(np.random.random())
    assert_array_equal(x.grad.data, y.data)
    assert len(set(draws)) == len(draws) == 3


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_checkpoint_repeats_np_random_while_other_threads_exist(executor, value):
    x = fg.Variable(np.full(3, value))
    y = fg.checkpoint(lambda x: x * np.random.rand(3))(x)
    draw = executor.submit(np.random.random).result()
    y.backward()
    assert_array_equal(x.grad.data, np.random.RandomState(0).rand(3))
    assert draw not in np.random.rand(10)
