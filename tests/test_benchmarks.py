"""The benchmarks run and all frameworks compute the same values. No test checks a time."""

import json
import math

import pytest

import fastgrad as fg
import fastgrad.functions as F
from benchmarks import runner, worker
from benchmarks.__main__ import generate_component_cases, generate_op_cases, main
from benchmarks.workloads import WORKLOADS


def assert_agree(prepare, *arguments):
    actual = prepare("fastgrad", *arguments)
    for peer in runner.get_installed(["numpy", "torch"]):
        assert (prepare(peer, *arguments) or actual) == pytest.approx(actual, runner.TOLERANCE)


@pytest.mark.parametrize(
    "name", [name for name, workload in WORKLOADS.items() if not workload.slow]
)
def test_workloads_agree_at_perturbed_sizes(name):
    assert_agree(worker.prepare_workload, name, 1)


@pytest.mark.parametrize("call_mode", ["F", "np", "named", "second"])
def test_ops_agree(call_mode):
    for _, name, shape, layout in generate_op_cases(True, call_mode):
        if max(shape) < 50:
            output_shape = worker.get_output_shape(name, shape, layout)
            assert_agree(worker.prepare_op, name, shape, layout, "float64", call_mode, output_shape)


def test_layers_optimizers_and_loaders_agree():
    for _, name, sizes in generate_component_cases():
        if math.prod(sizes) <= 1024:
            actual = worker.prepare_component("fastgrad", name, sizes, "float64")
            assert min(actual) > 0
            for peer in runner.get_installed(["torch"]):
                expected = worker.prepare_component(peer, name, sizes, "float64")
                assert expected == pytest.approx(actual, runner.TOLERANCE), name


def test_wide_option_calls_every_public_op():
    called = set()

    class Spy:
        def __getattr__(self, name):
            called.add(getattr(F, name))
            return getattr(F, name)

    for op in worker.ALL_OPS.values():
        shape = min(op.shapes, key=math.prod, default=(10, 10))
        op.fastgrad(Spy(), *map(fg.Variable, op.sample_arrays(shape, "", "f")))
    methods = {"reshape", "sum", "mean", "max", "var", "std", "cumsum"}  # timed as x.sum(...)
    assert {name for name in F.__all__ if getattr(F, name) not in called} <= methods


def test_main_writes_table_json_and_chart(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    files = ["--json", str(tmp_path / "times.json"), "--chart", str(tmp_path / "chart.png")]
    main(["tiny-mlp|exp 100$", *files, "--without", "torch", "jax", "dezero"])
    times = json.loads((tmp_path / "times.json").read_text())
    assert set(times["steps"]["tiny-mlp"]) == {"fastgrad", "numpy"}
    assert "op exp 100" in times["ops"]
    assert "tiny-mlp" in capsys.readouterr().out
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_runner_rejects_mismatched_results():
    benchmark_runner = runner.BenchmarkRunner(["fastgrad", "numpy"])
    benchmark_runner.call = lambda framework, *_: [1.0, 1.0 + 0.01 * (framework == "numpy")]
    with pytest.raises(SystemExit, match="disagree"):
        benchmark_runner.run(
            ["fastgrad", "numpy"], worker.prepare_workload, ("tiny-mlp", 0), 0.01, 1
        )
    benchmark_runner.close()
