"""The cost of averaging gradients: ``mpiexec -n 2 python -m benchmarks.averaging``."""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

import fastgrad as fg
import fastgrad.functions as F
from fastgrad import distributed

NETWORKS = [(2, 10, 3), (784, 200, 50, 10), (784, 2048, 2048, 10)]


def measure_median_seconds(run: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 2):
        distributed.mean(0)  # a barrier
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return float(distributed.mean(statistics.median(times[2:])))


def measure_row(sizes: tuple[int, ...], batch_size: int, repeats: int) -> str:
    """Return a table row: the time of one rank's step, and of averaging its gradients."""
    model = fg.models.MLP(sizes[1:], activation=F.relu, in_size=sizes[0])
    optimizer = fg.optimizers.SGD(0.0).setup(model)  # lr=0 keeps all ranks' weights equal
    distributed.broadcast(model)
    average, params = distributed.AverageGradients(optimizer), list(model.params())
    x = np.random.rand(batch_size, sizes[0]).astype(np.float32)
    t = np.random.randint(sizes[-1], size=batch_size)

    def step() -> None:
        model.cleargrads()
        F.softmax_cross_entropy(model(x), t).backward()
        optimizer.update()

    step()
    expected = distributed.mean(params[-1].grad)
    average(params)
    np.testing.assert_allclose(params[-1].grad.data, expected, atol=1e-6)

    step_seconds = measure_median_seconds(step, repeats)
    averaging_seconds = measure_median_seconds(lambda: average(params), repeats)
    megabytes = sum(param.data.nbytes for param in params) / 1e6
    speedup = distributed.size() * step_seconds / (step_seconds + averaging_seconds)
    times = f"{step_seconds * 1e6:.0f} | {averaging_seconds * 1e6:.0f}"
    return f"| {'-'.join(map(str, sizes))} | {megabytes:.3g} | {times} | {speedup:.2f} |"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=100, help="samples on each rank")
    parser.add_argument("--repeats", type=int, default=100)
    options = parser.parse_args(argv)
    np.random.seed(distributed.rank())
    rows = [measure_row(sizes, options.batch_size, options.repeats) for sizes in NETWORKS]
    if distributed.rank() == 0:
        print(f"{distributed.size()} ranks, each with {fg.get_num_threads()} thread(s)\n")
        print("| Network | Gradients, MB | Step, us | Averaging, us | Speed-up over one rank |")
        print("|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
