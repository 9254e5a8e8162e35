"""Runs one case in each framework's process, compares the results, and times them in rounds."""

import importlib.util
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import worker
from benchmarks.libraries import FRAMEWORKS

TOLERANCE = 2e-3


def get_installed(frameworks):
    return [name for name in frameworks if importlib.util.find_spec(FRAMEWORKS[name][1])]


def create_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def set_thread_count(count):
    """Set the thread count of every subprocess that starts after this call."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(count)
    os.environ["MKL_NUM_THREADS"] = os.environ["NPROC"] = str(count)  # XLA reads NPROC
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "22"  # limits spinning by idle OpenBLAS threads


class BenchmarkRunner:
    def __init__(self, frameworks):
        self.processes = {name: create_process() for name in get_installed(frameworks)}

    def call(self, framework, function, *arguments):
        return self.processes[framework].submit(function, *arguments).result()

    def run(self, frameworks, prepare, arguments, seconds, rounds):
        """Return each framework's best time for each of its steps, in seconds."""
        frameworks = [name for name in frameworks if name in self.processes]
        results = {name: self.call(name, prepare, name, *arguments) for name in frameworks}
        times = {name: {} for name, result in results.items() if result is not None}
        atol = 1e-5 * np.abs(results["fastgrad"]).max()  # for expected values of 0
        for name in times:
            if not np.allclose(results[name], results["fastgrad"], rtol=TOLERANCE, atol=atol):
                raise SystemExit(f"{arguments}: {name} and fastgrad disagree: {results}")
        for _ in range(rounds):
            for name, best in times.items():
                time.sleep(seconds / 4 + 0.003)  # lets the previous framework's threads go idle
                for step, elapsed in self.call(name, worker.time_steps, seconds).items():
                    best[step] = min(elapsed, best.get(step, elapsed))
        return times

    def close(self):
        for process in self.processes.values():
            process.shutdown()
