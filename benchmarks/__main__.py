"""Time fastgrad's ops and whole training steps against those of the installed frameworks."""

import argparse
import json
import re
from pathlib import Path

from benchmarks import report, runner, worker
from benchmarks.components import COMPONENTS
from benchmarks.libraries import FRAMEWORKS
from benchmarks.network_ops import NETWORK_OPS
from benchmarks.ops import OPS, SHAPES
from benchmarks.workloads import WORKLOADS, perturb_sizes

CALL_MODES = "F", "np", "named", "vjp", "second"


def generate_op_cases(wide, call_mode):
    for name, op in (worker.ALL_OPS if wide else OPS | NETWORK_OPS).items():
        if op.has_zero_gradient and call_mode == "second":
            continue
        shapes = {"x".join(map(str, shape)): shape for shape in op.shapes} or SHAPES
        for size, shape in shapes.items():
            for layout in "", *(op.layouts if size != 10_000 else ()):
                if size != 10_000 or op.numpy or wide:
                    yield f"op {name} {size} {layout}".strip(), name, shape, layout


def generate_component_cases():
    for name, component in COMPONENTS.items():
        for sizes in component.shapes:
            yield f"{name} {'x'.join(map(str, sizes))}", name, sizes


def time_ops(benchmark_runner, options):
    results, timing_options = {}, (0.005, 8 if options.full else 3 if options.wide else 2)

    def record(label, frameworks, prepare, *arguments):
        if not results:
            report.print_op_header()
        results[label] = benchmark_runner.run(frameworks, prepare, arguments, *timing_options)
        report.print_op_row(label.removeprefix("op "), results[label])

    for label, name, shape, layout in generate_op_cases(options.wide, options.way):
        if options.filter.search(label):
            case = name, perturb_sizes(shape, options.odd), layout
            output_shape = benchmark_runner.call("fastgrad", worker.get_output_shape, *case)
            frameworks = ["fastgrad", "numpy", "torch", *["jax"] * options.wide]
            record(
                label,
                frameworks,
                worker.prepare_op,
                *case,
                options.dtype,
                options.way,
                output_shape,
            )
    for label, name, sizes in generate_component_cases():
        if options.wide and options.way == "F" and options.filter.search(label):
            case = name, perturb_sizes(sizes, options.odd), options.dtype
            record(label, ["fastgrad", "torch"], worker.prepare_component, *case)
    report.print_slowest(results)
    return results


def time_steps(benchmark_runner, options):
    frameworks, results = list(benchmark_runner.processes), {}
    for name, workload in WORKLOADS.items():
        if not options.filter.search(f"step {name}") or (workload.slow and not options.full):
            continue
        if not results:
            report.print_step_header(frameworks)
        timing_options = (0.08, 25) if options.full else (0.04, 8)
        times = benchmark_runner.run(
            frameworks, worker.prepare_workload, (name, options.odd), *timing_options
        )
        results[name] = {framework: step_times["step"] for framework, step_times in times.items()}
        report.print_step_row(name, results[name], frameworks)
    report.print_mean(results)
    return results


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("filter", nargs="?", default="", type=re.compile, help="such as step, op, mlp or 'exp|log'")
    add("--full", action="store_true", help="add torch.compile and ResNet-18, and time for longer")
    add("--wide", action="store_true", help="add the other ops, layers, optimizers, loaders, JAX")
    add("--without", nargs="+", default=[], choices=list(FRAMEWORKS)[1:], help="skip frameworks")
    add("--odd", type=int, default=0, metavar="SEED", help="perturb the sizes at random")
    add("--dtype", default="float32", choices=["float32", "float64"], help="for the ops")
    add(
        "--way",
        default="F",
        choices=CALL_MODES,
        help="how to call the ops: F, NumPy dispatch, named axes, vjp, or second derivative",
    )
    add("--threads", type=int, help="for every framework (default: as many as fastgrad uses)")
    add("--json", type=Path, metavar="FILE", help="write the times, in seconds")
    add("--chart", type=Path, metavar="FILE", help="plot the speedups of the steps")
    options = parser.parse_args(argv)

    import fastgrad

    threads = options.threads or fastgrad.get_num_threads()
    runner.set_thread_count(threads)
    skipped = options.without + ["torch.compile"] * (not options.full)
    benchmark_runner = runner.BenchmarkRunner([name for name in FRAMEWORKS if name not in skipped])
    print(f"{threads} threads; {', '.join(benchmark_runner.processes)}, one process each")
    try:
        results = {
            "ops": time_ops(benchmark_runner, options),
            "steps": time_steps(benchmark_runner, options),
        }
    finally:
        benchmark_runner.close()
    if not any(results.values()):
        parser.error(f"nothing matches {options.filter.pattern!r}; resnet18 needs --full.")
    if options.json:
        options.json.write_text(json.dumps({"threads": threads, **results}, indent=1))
    if options.chart:
        report.draw_chart(options.chart, results["steps"])


if __name__ == "__main__":
    main()
