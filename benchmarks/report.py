"""Tables and the chart. A ratio is the other framework's time over fastgrad's."""

from statistics import geometric_mean, median

from benchmarks.workloads import WORKLOADS

PEERS = "torch", "torch.compile", "jax"


def format_duration(seconds):
    if seconds is None:
        return "-"
    value, unit = (seconds * 1e6, "us") if seconds < 0.9995e-3 else (seconds * 1e3, "ms")
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def format_ratio(peer_time, fastgrad_time):
    return "-" if peer_time is None else f"{peer_time / fastgrad_time:.2f}x"


def print_row(label, cells, width=44, cell_width=10):
    print(f"{label:<{width}}" + "".join(f"{cell:>{cell_width}}" for cell in cells), flush=True)


def get_best_peer_time(times):
    return min((times[name] for name in PEERS if name in times), default=None)


def print_op_header():
    print("\nOps: fastgrad's time, and how many times as long the others take")
    print_row("", ["forward", "NumPy", "backward", "NumPy", "both", "PyTorch", "JAX"])


def print_op_row(label, times):
    cells = []
    for step, *peers in ("forward", "numpy"), ("backward", "numpy"), ("both", "torch", "jax"):
        fastgrad_time = times["fastgrad"].get(step)
        cells += [
            format_duration(fastgrad_time),
            *[format_ratio(times.get(peer, {}).get(step), fastgrad_time) for peer in peers],
        ]
    print_row(label, cells)


def print_slowest(ops):
    ratios = compute_speedups(
        {
            label: {
                name: step_times["both"]
                for name, step_times in times.items()
                if "both" in step_times
            }
            for label, times in ops.items()
        }
    )
    if ratios:
        print(f"median of {len(ratios)} cases over the best peer: {median(ratios.values()):.2f}x")
    for label in sorted(ratios, key=ratios.get):
        if ratios[label] < 1:
            print(f"  slower: {label}, {ratios[label]:.2f}x")


def print_step_header(frameworks):
    print("\nWhole steps, and how many times as long the best of PyTorch and JAX takes")
    print_row("", [*frameworks, "best peer"], 20, 14)


def print_step_row(name, times, frameworks):
    cells = [format_duration(times.get(framework)) for framework in frameworks]
    print_row(name, [*cells, format_ratio(get_best_peer_time(times), times["fastgrad"])], 20, 14)


def compute_speedups(steps):
    return {
        name: get_best_peer_time(t) / t["fastgrad"]
        for name, t in steps.items()
        if get_best_peer_time(t)
    }


def print_mean(steps):
    ratios = [
        value for name, value in compute_speedups(steps).items() if WORKLOADS[name].is_in_mean
    ]
    if ratios:
        print(f"geometric mean of the {len(ratios)} main workloads: {geometric_mean(ratios):.2f}x")


def draw_chart(path, steps):
    from matplotlib.figure import Figure

    ratios = compute_speedups(steps) or {
        name: t["numpy"] / t["fastgrad"] for name, t in steps.items() if "numpy" in t
    }
    baseline = "the best of PyTorch and JAX" if compute_speedups(steps) else "hand-written NumPy"
    figure = Figure(figsize=(7, 1.2 + 0.28 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colors = ["#2a6fb0" if value >= 1 else "#c0504d" for value in ratios.values()]
    bars = axes.barh(list(ratios), ratios.values(), color=colors)
    axes.bar_label(bars, fmt="%.2fx", padding=3, bbox={"color": "white", "pad": 1})
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"fastgrad's speed over that of {baseline}")
    figure.savefig(path, dpi=110)
