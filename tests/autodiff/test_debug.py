import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from fastgrad.debug import profiler

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_detect_nan_reports_first_op_and_source_line():
    model = fg.models.Sequential(F.neg, F.log, F.exp)
    with pytest.raises(FloatingPointError) as error_info, fg.detect_nan():
        model(fg.Variable([1.0, 2.0]))
    message = str(error_info.value)
    assert "Log(f64[2]) made a NaN" in message and __file__ in message
    assert message.endswith("model(fg.Variable([1.0, 2.0]))")
    assert np.isnan(model(np.ones(1)).item())


def test_detect_nan_reports_forward_line_of_nan_gradient():
    with fg.detect_nan():
        y = (-2.0) ** fg.Variable(2.0)
        with pytest.raises(FloatingPointError, match=r"(?s)gradient of Pow.*y = \(-2.0\)"):
            y.backward()


def test_detect_nan_distinguishes_nan_input():
    with pytest.raises(FloatingPointError, match="was given a NaN"), fg.detect_nan():
        F.sin(np.array([np.nan]))


def test_detect_nan_ignores_finite_results_and_other_threads():
    with fg.detect_nan(), ThreadPoolExecutor(1) as pool:
        hessian = fg.hessian(lambda x: x[0] ** 2 + F.sum(F.where(x > 0, F.log(x), 0)))
        assert hessian(np.array([0.0, 1.0]))[0, 0] == 2
        assert np.isnan(pool.submit(F.log, -1.0).result().item())


def test_profile_counts_each_op_and_rule_once(monkeypatch):
    monkeypatch.setattr(profiler, "perf_counter", itertools.count().__next__)
    x = fg.Variable(np.ones((2, 2)))
    with fg.profile() as p, fg.detect_nan():
        F.sin(F.sin(x @ np.ones((2, 2)))).backward()
    F.sin(x)
    assert p.ops == {
        "Sin": profiler.OpTimes(2, 2, 2, 2),
        "MatMul": profiler.OpTimes(1, 1, 1, 1),
    }
    assert str(p).splitlines()[1].split() == ["Sin", "2", "2000.000", "2000.000", "66.7%"]


def test_profile_includes_optimizer_updates():
    param = fg.Parameter([1.0])
    param.grad = np.ones(1)
    with fg.profile() as p:
        fg.optimizers.SGD().setup([param]).update()
    assert sum(times.calls for times in p.ops.values()) == 1


def test_detect_nan_checks_optimizer_updates_and_gradient_sums():
    param = fg.Parameter([np.inf])
    param.grad = np.full(1, np.inf)
    with pytest.raises(FloatingPointError, match="made a NaN"), fg.detect_nan():
        fg.optimizers.SGD().setup([param]).update()
    x = fg.Variable(0.0)
    with pytest.raises(FloatingPointError, match=r"Add.*made a NaN"), fg.detect_nan():
        (F.sqrt(x) - F.sqrt(x)).backward()


def test_detect_nan_checks_sparse_and_masked_gradients():
    x = fg.Variable([1.0, 2.0])
    for y in x[:1], F.where(np.array([True]), x[:1], 0.0):
        y.grad = np.full(1, np.nan)
        with pytest.raises(FloatingPointError, match="was given a NaN"), fg.detect_nan():
            y.backward()
