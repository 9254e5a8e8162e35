"""Helpers for the tests of the GEMM, convolution and pooling kernels."""

import tracemalloc

import numpy as np

import fastgrad as fg
import fastgrad.functions as F


def run_forward_backward(function, arrays, gy=None):
    """Return the result and the input gradients. `gy` defaults to small random integers."""
    xs = [fg.Variable(x) for x in arrays]
    y = function(*xs)
    if gy is None:
        gy = np.random.default_rng(0).integers(-3, 4, y.shape)
    F.sum(y * gy.astype(y.dtype)).backward()
    return [y.data] + [x.grad.data for x in xs]


def run_reference(function, arrays, gy=None):
    """`run_forward_backward` with the reference implementation, in float64."""
    with fg.using_config("kernels", False):
        return run_forward_backward(function, [x.astype(np.float64) for x in arrays], gy)


def assert_matches_reference(function, arrays, tolerance):
    results = run_forward_backward(function, arrays), run_reference(function, arrays)
    for actual, expected in zip(*results, strict=True):
        assert actual.dtype == arrays[0].dtype
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def assert_independent_of_thread_count(set_threads, function, arrays, gy=None):
    results = set()
    for thread_count in (1, 3):
        set_threads(thread_count)
        results.add(b"".join(x.tobytes() for x in run_forward_backward(function, arrays, gy)))
    assert len(results) == 1


def measure_peak_bytes(function, arrays):
    """Return the peak of traced memory during a forward and a backward pass."""
    fg.release_memory()
    tracemalloc.start()
    try:
        run_forward_backward(function, arrays)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
