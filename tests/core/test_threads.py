"""Python threads that use the engine concurrently get the serial result."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F


def make_training_step(seed, batch, width):
    """Return a function that takes a step and returns the loss. It draws no random numbers."""
    np.random.seed(seed)
    model = fg.models.MLP((width, 3), in_size=width)
    optimizer = fg.optimizers.Adam(0.01).setup(model)
    x, t = np.random.randn(batch, width).astype(np.float32), np.random.randint(3, size=batch)
    model(x)

    def step():
        loss = F.softmax_cross_entropy(model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        return loss.item()

    return step


def test_no_grad_does_not_affect_another_thread():
    x, barrier = fg.Variable(3.0), threading.Barrier(2, timeout=60)

    def square_without_grad():
        with fg.no_grad():
            barrier.wait()
            y = x * x
            barrier.wait()
        return y

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(square_without_grad)
        barrier.wait()
        y = x * x
        barrier.wait()
    y.backward()
    assert x.grad.item() == 6 and other.result().creator is None


@pytest.mark.parametrize(("batch", "width"), [(4, 5), (200, 128)])
def test_concurrent_training_matches_serial_training(batch, width, set_num_threads):
    def train(step):
        return [step() for _ in range(100)]

    set_num_threads(3)
    expected = [train(make_training_step(seed, batch, width)) for seed in range(2)]
    steps, interval = (
        [make_training_step(seed, batch, width) for seed in range(2)],
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(train, steps)) == expected
    finally:
        sys.setswitchinterval(interval)
    assert all(losses[-1] < losses[0] for losses in expected)


def run_in_threads(function, call_count):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, range(call_count)))


def test_concurrent_backward_accumulates_every_gradient():
    weight = fg.Variable(np.zeros(300_000, np.float32))
    run_in_threads(lambda _: F.sum(weight * 2).backward(), 200)
    assert np.unique(weight.grad.data).tolist() == [400]


def test_concurrent_backward_on_one_graph_accumulates_every_gradient():
    weight = fg.Variable(np.full(100_000, 3, np.float32))
    square = weight * weight
    loss = F.sum(square + square * weight)
    run_in_threads(lambda _: loss.backward(), 100)
    assert np.unique(weight.grad.data).tolist() == [100 * (6 + 27)]


def test_concurrent_calls_of_one_function_instance_keep_separate_state():
    class Square(fg.Function):
        def forward(self, x):
            self.base = x
            barrier.wait()
            return x * x

        def backward(self, gy):
            return gy * (2 * self.base)

    def differentiate(value):
        x = fg.Variable(float(value))
        square(x).backward()
        return x.grad.item()

    square, barrier = Square(), threading.Barrier(4, timeout=60)
    assert run_in_threads(differentiate, 4) == [0, 2, 4, 6]
