"""The functions that run in each framework's subprocess."""

import importlib
import time

import numpy as np

from benchmarks.components import COMPONENTS
from benchmarks.extended_ops import EXTENDED_OPS
from benchmarks.libraries import FRAMEWORKS
from benchmarks.network_ops import NETWORK_OPS, to_channels_last
from benchmarks.ops import OPS
from benchmarks.workloads import WORKLOADS

ALL_OPS = OPS | NETWORK_OPS | EXTENDED_OPS
steps = {}


def import_framework(framework):
    module, _, options = FRAMEWORKS[framework]
    return importlib.import_module(f"benchmarks.libraries.{module}"), options


def compute_norm(arrays):
    return float(np.sqrt(sum(np.square(np.abs(x), dtype=float).sum() for x in arrays)))


def prepare_workload(framework, name, size_seed):
    """Build the step and run it once. Return values to compare, or None if it is unsupported."""
    workload, (module, options) = WORKLOADS[name], import_framework(framework)
    build = module.build_training_step if workload.optimizer else module.build_gradient_step
    steps.clear()
    built = build(workload, *workload.sample_arrays(size_seed), **options)
    if built is None:
        return None
    steps["step"], arrays = built
    before = [np.array(x) for x in arrays()] if workload.optimizer else None
    loss = steps["step"]().item()
    if before is None:
        return [loss, compute_norm(arrays())]
    return [
        loss,
        compute_norm(np.asarray(x) - start for x, start in zip(arrays(), before, strict=True)),
    ]


def prepare_op(framework, name, shape, layout, dtype, call_mode, output_shape):
    """Build an op's steps. Return random projections of its output and gradients, or None."""
    op = ALL_OPS[name]
    arrays = op.sample_arrays(shape, layout, dtype)
    cotangent = np.asarray(np.random.rand(*output_shape), dtype)
    cotangent = cotangent if name == "attention" else to_channels_last(cotangent)
    steps.clear()
    built = import_framework(framework)[0].build_op_steps(op, arrays, cotangent, call_mode)
    if built is None:
        return None
    steps.update(built[0])
    return [0.0] if op.random else compute_projections(built[1]())


def prepare_component(framework, name, sizes, dtype):
    """Build a component's step. Return random projections of its results."""
    np.random.seed(0)
    steps.clear()
    namespace = importlib.import_module(framework)
    steps["both"], results = getattr(COMPONENTS[name], framework)(namespace, sizes, dtype)
    return compute_projections(results())


def compute_projections(arrays):
    weights = np.random.default_rng(0)
    return [compute_norm([x * weights.random(np.shape(x))]) for x in arrays]


def get_output_shape(name, shape, layout):
    op = ALL_OPS[name]
    F = import_framework("fastgrad")[0].F
    from fastgrad import Variable

    return op.fastgrad(F, *map(Variable, op.sample_arrays(shape, layout, "f"))).shape


def measure_best_time(step, seconds):
    """Return the time per call of the fastest batch of calls within `seconds`."""
    best, call_count, deadline = np.inf, 1, time.perf_counter() + seconds
    step()
    while best == np.inf or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(call_count):
            step()
        elapsed = time.perf_counter() - start
        best = min(best, elapsed / call_count)
        call_count *= 2 if elapsed < seconds / 10 else 1
    return best


def time_steps(seconds):
    return {name: measure_best_time(step, seconds) for name, step in steps.items()}
