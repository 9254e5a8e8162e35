import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests import bad_input


def test_public_callables_raise_clear_errors_for_invalid_arguments():
    run = subprocess.run(
        [sys.executable, "-m", "tests.bad_input"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-2000:]
    lines = run.stdout.splitlines()
    assert [line for line in lines if line.startswith("fault:")] == []
    assert lines[-1] == "finished"


def test_find_faults_reports_internal_errors_and_empty_messages():
    def raise_empty_error(x):
        raise ValueError

    assert "AttributeError" in next(bad_input.find_faults("get_shape", lambda x: x.shape))
    assert "no message" in next(bad_input.find_faults("raise_empty_error", raise_empty_error))


@pytest.mark.parametrize("resized_index", range(3))
@pytest.mark.parametrize("function", [F.conv2d, F.deconv2d])
def test_convolution_backward_raises_after_in_place_resize(function, resized_index):
    x, W = fg.Variable(np.ones((1, 1, 3, 3))), fg.Variable(np.ones((1, 1, 2, 2)))
    y = function(x, W)
    array = (x, W, y)[resized_index].data
    array.resize(array.size)
    with pytest.raises((ValueError, RuntimeError), match=r"axes|expected|changed|modified"):
        y.backward()


@pytest.mark.filterwarnings("error")
def test_linear_accepts_scalar_bias():
    assert F.linear(np.ones((1, 3)), np.ones((3, 2)), 1.5).data.tolist() == [[4.5, 4.5]]


def test_mul_accepts_integer_beyond_int64():
    assert (fg.Variable(np.float32([2])) * 2**70).item() == 2.0**71


@pytest.mark.parametrize("name", ["AdaDelta", "AdaGrad", "Adam", "AdamW", "RMSprop"])
@pytest.mark.parametrize("options", [{"eps": -1}, {"eps": np.nan}, {"lr": np.nan}], ids=str)
def test_optimizer_rejects_invalid_hyperparameters(name, options):
    with pytest.raises(ValueError, match=name):
        getattr(fg.optimizers, name)(**options)


def test_optimizer_rejects_complex_gradient_for_real_parameter():
    with pytest.raises(TypeError, match="complex gradient"):
        fg.optimizers.SGD().apply([np.ones(2)], [np.ones(2, complex)])
