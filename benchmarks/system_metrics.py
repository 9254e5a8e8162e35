"""Measurements other than step times: ``python -m benchmarks.system_metrics [MNIST directory]``.

Import time, peak memory, scaling with size, CPU contention, the overhead of transforms and named
axes, and a whole training run.
"""

import compileall
import contextlib
import io
import itertools
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import runner, worker
from benchmarks.report import format_duration
from benchmarks.workloads import WORKLOADS


def run_in_subprocess(function, *arguments):
    with runner.create_process() as process:
        return process.submit(function, *arguments).result()


def measure_import_time():
    compileall.compile_dir("fastgrad", quiet=1)  # as pip does
    code = "import numpy; from time import time; t = time(); import fastgrad; print(time() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))


def measure_peak_memory(framework, name):
    """Return the increase in peak RSS, in MB, from building the step and running it five times."""

    def get_peak_megabytes():
        unit = 1e6 if sys.platform == "darwin" else 1e3
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit

    worker.prepare_workload(framework, "tiny-mlp", 0)  # loads the library
    before, workload, module = (
        get_peak_megabytes(),
        WORKLOADS[name],
        worker.import_framework(framework)[0],
    )
    build = module.build_training_step if workload.optimizer else module.build_gradient_step
    step = build(workload, *workload.sample_arrays(0))[0]
    for _ in range(5):
        step()
    return get_peak_megabytes() - before


def build_step(name, factor=1):
    """Return a workload's step, with its first size multiplied by `factor`."""
    sizes = WORKLOADS[name].sizes
    WORKLOADS[name].sizes = *[size * factor for size in sizes[:1]], *sizes[1:]
    worker.prepare_workload("fastgrad", name, 0)
    WORKLOADS[name].sizes = sizes
    return worker.steps["step"]


def measure_time_ratio(first, second, measure=lambda step: worker.measure_best_time(step, 0.03)):
    """Return the median time ratio. The measurements alternate, so that noise affects both."""
    return float(np.median([measure(first) / measure(second) for _ in range(15)]))


def measure_scaling(name):
    return measure_time_ratio(build_step(name, 10), build_step(name))


def measure_functional_overhead(size):
    return measure_time_ratio(build_step(f"{size}-functional"), build_step(f"{size}-mlp"))


def measure_fuse_overhead(name):
    """Return the extra time of the first fused call, and the time ratio of later calls."""
    import fastgrad as fg

    fuse, fg.fuse = fg.fuse, lambda step: step  # some workloads fuse their own steps
    step = build_step(name)
    unfused_time, start = worker.measure_best_time(step, 0.1), time.perf_counter()
    fused = fuse(step)
    fused()
    return time.perf_counter() - start - unfused_time, measure_time_ratio(fused, step)


def measure_names_overhead(name, size):
    steps, shape = [], (size, size)
    for call_mode in "named", "F":
        output_shape = worker.get_output_shape(name, shape, "")
        worker.prepare_op("fastgrad", name, shape, "", "float32", call_mode, output_shape)
        steps.append(worker.steps["both"])
    return measure_time_ratio(*steps)


def measure_contention(name, between_matmuls):
    """Return the mean time of a step on all threads, divided by that on one thread."""
    import fastgrad as fg

    step, matrix = build_step(name), np.ones((256, 256), "f")

    def measure_mean_time(threads):
        fg.set_num_threads(threads)
        times, deadline = [], time.perf_counter() + 0.1
        while time.perf_counter() < deadline:
            if between_matmuls:
                matrix @ matrix
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        return np.mean(times)

    return measure_time_ratio(fg.get_num_threads(), 1, measure_mean_time)


@contextlib.contextmanager
def run_busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def train_fastgrad(root):
    """Return the training time of the `train` command, and the time of its loader alone."""
    import fastgrad as fg
    from fastgrad.__main__ import main

    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        main(["train", "--data", root])
    loader = fg.DataLoader(fg.datasets.MNIST(root=root), 100)
    epoch = worker.measure_best_time(lambda: sum(1 for _ in loader), 0.5)
    return float(re.search(r"([\d.]+) s$", out.getvalue())[1]), 10 * epoch


def train_torch(root):
    """Return the time of the same loop in PyTorch, on tensors converted in advance."""
    import torch
    from torch import nn

    from fastgrad.datasets import MNIST

    data = MNIST(root=root)
    x = torch.tensor(data.data.reshape(len(data), -1) / np.float32(255))
    t = torch.tensor(data.label.astype(np.int64))
    layers = nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 50), nn.ReLU(), nn.Linear(50, 10)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, fused=True)
    start = time.perf_counter()
    for _ in range(10):
        for rows in torch.randperm(len(x)).split(100):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x[rows]), t[rows])
            loss.backward()
            optimizer.step()
            loss.item()
    return time.perf_counter() - start


def print_peak_memory():
    for name in "wide-mlp", "big-batch", "cnn", "transformer", "resnet18":
        peak = run_in_subprocess(measure_peak_memory, "fastgrad", name)
        torch_peak = run_in_subprocess(measure_peak_memory, "torch", name)
        ratio = peak / torch_peak
        print(f"peak memory, {name}: {peak:.0f} MB, {ratio:.2f} of PyTorch's {torch_peak:.0f}")


def print_scaling_and_contention():
    for name in "big-batch", "chain", "xent", "lstm", "cnn", "attention":
        ratio = run_in_subprocess(measure_scaling, name)
        print(f"ten times the size, {name}: {ratio:.1f} times as long")
    for name in "dqn", "mnist-mlp", "cnn":
        with_matmuls = run_in_subprocess(measure_contention, name, True)
        with run_busy_process():
            with_busy_process = run_in_subprocess(measure_contention, name, False)
        print(
            f"over the time on one thread, {name}: {with_matmuls:.2f} between NumPy's matmuls, "
            f"{with_busy_process:.2f} with a busy process"
        )


def print_overheads():
    for size in "tiny", "mnist":
        ratio = run_in_subprocess(measure_functional_overhead, size)
        print(f"functional over backward and update, {size}: {ratio:.2f}")
    for name, workload in WORKLOADS.items():
        if workload.is_in_mean or name == "transformer":
            extra, ratio = run_in_subprocess(measure_fuse_overhead, name)
            print(f"fused over plain, {name}: {ratio:.2f}; the first call {extra * 1e3:+.1f} ms")
    for name, size in itertools.product(["mul", "sum 0"], [10, 1000]):
        ratio = run_in_subprocess(measure_names_overhead, name, size)
        print(f"named over unnamed, {name} {size}x{size}: {ratio:.2f}")


def print_training_time(root, has_torch):
    def measure_round():
        times = run_in_subprocess(train_fastgrad, root)
        return *times, has_torch and run_in_subprocess(train_torch, root)

    rounds = [measure_round() for _ in range(3)]
    seconds, loader_seconds, torch_seconds = map(min, zip(*rounds, strict=True))
    share, ratio = loader_seconds / seconds, torch_seconds / seconds
    print(f"python -m fastgrad train: {seconds:.2f} s, of which the loader takes {share:.1%}")
    if has_torch:
        print(f"the same in PyTorch: {torch_seconds:.2f} s, {ratio:.2f} times as long")


def main(root=None):
    import fastgrad as fg

    has_torch = bool(runner.get_installed(["torch"]))
    print(f"import fastgrad, after NumPy: {format_duration(measure_import_time())}")
    if has_torch:
        print_peak_memory()
    print_scaling_and_contention()
    print_overheads()
    print_training_time(str(Path(root or fg.datasets.MNIST_SAMPLE)), has_torch)


if __name__ == "__main__":
    main(*sys.argv[1:])
