import copy

import numpy as np
import pytest
from ml_dtypes import bfloat16

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from fastgrad.core import config

for_each_layer = pytest.mark.parametrize("layer_class", [L.BatchNorm, L.LayerNorm])


@pytest.fixture(params=[True, False], ids=["kernels", "reference"])
def kernels_or_reference(request):
    with fg.using_config("kernels", request.param):
        yield


def run_layer(layer_class, x, gy):
    layer, x = layer_class(), fg.Variable(x)
    y = layer(x)
    y.grad = gy.astype(y.dtype)
    y.backward()
    return [y.data, x.grad.data, layer.gamma.grad.data, layer.beta.grad.data]


def assert_close(actual, expected, tolerance):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert (
            np.abs(actual_array.astype(float) - expected_array).max()
            <= tolerance * np.abs(expected_array).max()
        )


def test_batch_norm_is_accurate_for_large_mean(kernels_or_reference):
    y = L.BatchNorm()(np.float32([[10000], [10001], [10002]]))
    np.testing.assert_allclose(y.data.ravel(), [-1.22473, 0, 1.22473], atol=1e-5)


@for_each_layer
@pytest.mark.parametrize("shape", [(3001, 5), (70, 3001)])
@pytest.mark.parametrize(("offset", "deviation"), [(0, 1), (1.9, 1), (1e5, 1), (1e20, 1e15)])
def test_normalization_in_float32_matches_float64(
    kernels_or_reference, layer_class, shape, offset, deviation
):
    x, gy = np.random.randn(2, *shape)
    x = (x * deviation + offset).astype(np.float32)
    assert_close(run_layer(layer_class, x, gy), run_layer(layer_class, x.astype(float), gy), 1e-5)


def test_batch_norm_is_accurate_with_outliers():
    x = np.random.randn(1500, 1500).astype(np.float32)
    np.fill_diagonal(x, 1e4)
    expected = (x - x.mean(0, float)) / np.sqrt(x.var(0, float) + 2e-5)
    np.testing.assert_allclose(L.BatchNorm()(x).data, expected, rtol=1e-5, atol=1e-7)


@for_each_layer
def test_normalization_of_constant_input_is_zero(kernels_or_reference, layer_class):
    assert np.abs(layer_class()(np.full((50, 70), 1234.567, np.float32)).data).max() < 1e-6


@for_each_layer
@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_normalization_in_half_precision_matches_float64(layer_class, dtype):
    x, gy = (np.random.randn(2, 40, 30) * [[[300]], [[1]]]).astype(dtype)
    half_results = run_layer(layer_class, x, gy)
    assert all(array.dtype == dtype for array in half_results)
    assert_close(half_results, run_layer(layer_class, x.astype(float), gy), 0.01)


@for_each_layer
def test_normalization_is_bitwise_equal_across_thread_counts(layer_class, set_num_threads):
    x, gy = np.random.randn(2, 7, 24, 31, 33).astype(np.float32)
    set_num_threads(1)
    expected = run_layer(layer_class, x, gy)
    set_num_threads(3)
    assert_close(run_layer(layer_class, x, gy), expected, 0)


def test_normalization_confines_nan_to_its_channel_or_row(kernels_or_reference):
    x = np.random.randn(20, 40)
    x[3, 5] = np.nan
    assert np.isnan(L.BatchNorm()(x).data).sum(0).tolist() == [20 * (c == 5) for c in range(40)]
    assert np.isnan(L.LayerNorm()(x).data).sum(1).tolist() == [40 * (n == 3) for n in range(20)]


def test_batch_norm_preserves_channels_last_layout():
    x = np.random.randn(2, 5, 6, 3).transpose(0, 3, 1, 2)
    y, gx, *_ = run_layer(L.BatchNorm, x, x)
    assert y.strides == gx.strides == x.strides


def test_batch_norm_updates_running_statistics_in_training_only(kernels_or_reference):
    layer, x = L.BatchNorm(), np.random.randn(5, 3, 4) * 2 + 7
    layer(x)
    with config.Mode(config.REPLAYING, True):
        layer(x)
    with fg.test_mode():
        layer(x)
    layer(x[:0])
    np.testing.assert_allclose(layer.avg_mean.data, 0.1 * x.mean((0, 2)))
    np.testing.assert_allclose(layer.avg_var.data, 0.9 + 0.1 * x.var((0, 2), ddof=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_batch_norm_updates_statistics_of_any_dtype_and_stride(dtype):
    x = np.random.randn(6, 3).astype(np.float32)
    for mean, var in np.ones((2, 3), dtype), np.ones((3, 2), dtype).T:
        F.batch_norm(x, np.ones(3, np.float32), np.zeros(3, np.float32), mean, var, decay=0.75)
        np.testing.assert_allclose(mean, 0.75 + x.mean(0) / 4, rtol=1e-6)
        np.testing.assert_allclose(var, 0.75 + x.var(0, ddof=1) / 4, rtol=1e-6)


def test_batch_norm_backward_ignores_later_statistics_and_modes():
    layer, x = L.BatchNorm(eps=0), fg.Variable(np.random.randn(5, 3))
    with fg.test_mode():
        y = layer(x)
    layer(10 * x.data)
    y.backward()
    np.testing.assert_allclose(x.grad.data, 1)
    assert layer.avg_mean.grad is layer.avg_var.grad is None


@for_each_layer
def test_normalization_preserves_names_of_empty_batch(layer_class):
    layer, x = layer_class(3), fg.Variable(np.ones((0, 3), np.float32), names=("n", "c"))
    y = copy.deepcopy(layer)(x)
    y.backward()
    assert (y.shape, y.names, y.dtype, x.grad.shape) == (x.shape, x.names, x.dtype, x.shape)


def test_normalization_promotes_integers():
    assert F.layer_norm(np.uint8([200, 0]), eps=0).data.tolist() == [1, -1]
    assert L.BatchNorm(eps=0)(np.uint8([[200], [0]])).data.tolist() == [[1], [-1]]


def test_normalization_rejects_invalid_arguments():
    x, ones, read_only = np.ones((4, 3)), np.ones(3), np.broadcast_to(1.0, 3)
    with pytest.raises(ValueError, match=r"layer_norm.*gamma must have shape \(3,\), not \(4,\)"):
        F.layer_norm(x, np.ones(4))
    with pytest.raises(ValueError, match=r"rms_norm.*last axis"):
        F.rms_norm(1.0)
    with pytest.raises(TypeError, match="batch_norm: expected real numbers"):
        L.BatchNorm()(x * 1j)
    with pytest.raises(ValueError, match="eps"):
        F.rms_norm(x, eps=-1)
    with pytest.raises(ValueError, match=r"var must have shape \(3,\)"):
        F.batch_norm(x, ones, ones, ones, np.ones(2))
    with pytest.raises(ValueError, match=r"\(N, C, ...\)"):
        F.batch_norm(ones, ones, ones, ones, ones)
    with pytest.raises(TypeError, match="mean is updated in place"):
        F.batch_norm(x, ones, ones, [0.0] * 3, ones)
    with pytest.raises(ValueError, match=r"var .* read-only"):
        F.batch_norm(x, ones, ones, ones, read_only)


@pytest.mark.parametrize("transform", [fg.checkpoint, fg.fuse])
def test_checkpoint_and_fuse_preserve_gradients_and_statistics(transform):
    def run(wrap):
        np.random.seed(1)
        model = fg.models.Sequential(F.sin, L.BatchNorm(), F.relu, L.Dropout(), L.LayerNorm())
        x, t = map(fg.Variable, np.random.randn(2, 300, 400))
        wrap(lambda x: F.mean_squared_error(model(x) * 2, F.cos(t.data)))(x).backward()
        return x.grad.data, model.l1.gamma.grad.data, model.l1.avg_var.data

    assert_close(run(transform), run(lambda f: f), 1e-12)


@pytest.mark.parametrize("shape", [(1, 2), (1, 2, 1, 1)])
def test_batch_norm_rejects_one_value_per_channel_in_training(shape):
    layer, x = L.BatchNorm(eps=0), np.array([3.0, 7.0]).reshape(shape)
    with pytest.raises(ValueError, match=r"batch_norm: .*more than one value per channel"):
        layer(x)
    with fg.test_mode():
        np.testing.assert_array_equal(layer(x).data, x)


@pytest.mark.parametrize(("dtype", "values"), [(np.float16, [-400, 400]), (bfloat16, [99, 101])])
@pytest.mark.parametrize("source", ["inferred", "declared", "assigned"])
def test_batch_norm_accumulates_half_precision_statistics_in_float32(dtype, values, source):
    layer = L.BatchNorm() if source == "inferred" else L.BatchNorm(1, dtype=dtype)
    if source == "assigned":
        layer.avg_mean.data, layer.avg_var.data = np.zeros(1, dtype), np.ones(1, dtype)
    x = np.array(values, dtype).reshape(2, 1)
    for _ in range(200):
        layer(x)
    restored = L.BatchNorm(dtype=dtype)
    restored.load_state_dict(layer.state_dict())
    with fg.test_mode():
        y = restored(x)
    assert (y.dtype, layer.gamma.dtype, layer.avg_var.dtype) == (dtype, dtype, np.float32)
    np.testing.assert_allclose(y.data.astype(float).ravel(), [-(0.5**0.5), 0.5**0.5], atol=0.004)


def test_batch_norm_rejects_half_precision_running_statistics_in_training():
    x, (gamma, beta, mean, var) = np.eye(2, dtype=np.float16), np.ones((4, 2), np.float16)
    with pytest.raises(TypeError, match=r"mean is updated in place.*float32.*not float16"):
        F.batch_norm(x, gamma, beta, mean, var)
    with fg.test_mode():
        assert F.batch_norm(x, gamma, beta, mean, var).dtype == np.float16
