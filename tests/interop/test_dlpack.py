import subprocess
import sys

import numpy as np
import pytest

import fastgrad as fg


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_numpy_round_trip_shares_memory():
    array = np.arange(6.0).reshape(2, 3).T
    x = fg.from_dlpack(array, names=("i", "j"))
    assert x.requires_grad and x.names == ("i", "j")
    assert np.shares_memory(x.data, array)
    assert np.shares_memory(np.from_dlpack(fg.Variable(array).detach()), array)


def test_export_of_a_tracked_variable_raises():
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(fg.Variable([1.0]))


def test_torch_round_trip_shares_memory(torch):
    tensor = torch.arange(6.0).reshape(2, 3).T
    x = fg.from_dlpack(tensor)
    exported = torch.from_dlpack(x.detach())
    assert (exported.data_ptr(), exported.stride()) == (tensor.data_ptr(), tensor.stride())
    tensor += 1
    (x * x).sum().backward()
    np.testing.assert_array_equal(x.grad, 2 * tensor.numpy())


def test_export_copies_a_view_with_negative_strides(torch):
    assert torch.from_dlpack(fg.Variable([1.0, 2.0])[::-1].detach()).tolist() == [2, 1]


def test_write_through_torch_is_detected_in_backward(torch):
    y = fg.functions.exp(fg.Variable([1.0, 2.0]))
    torch.from_dlpack(y.detach()).zero_()
    with pytest.raises(RuntimeError, match=r"changed|modified"):
        y.backward()


def test_bfloat16_round_trip_in_a_process_without_ml_dtypes_loaded(torch):
    script = """
import torch, fastgrad as fg
x = fg.from_dlpack(torch.tensor([1.5, 2], dtype=torch.bfloat16))
assert (x.dtype.name, x.tolist()) == ("bfloat16", [1.5, 2])
assert torch.from_dlpack(x.detach()).dtype == torch.bfloat16
"""
    subprocess.run([sys.executable, "-c", script], check=True)
