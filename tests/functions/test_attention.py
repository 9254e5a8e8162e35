import tracemalloc

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests.functions.table.sequences import attention as compute_attention
from tests.layouts import LAYOUTS


def sample_normal(*shapes, dtype=np.float64):
    return [np.random.randn(*shape).astype(dtype) for shape in shapes]


def run_attention(arrays, *options):
    xs = [fg.Variable(x) for x in arrays]
    y = F.attention(*xs, *options)
    F.sum(y * np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype)).backward()
    return [y.data, *[x.grad.data for x in xs]]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "size", "features"),
    [
        (1, 1, 1, 1),
        (1, 300, 16, 16),
        (33, 31, 300, 270),
        (64, 64, 32, 32),
        (400, 129, 20, 1),
        (150, 100, 40, 30),
        (70, 60, 4, 4),
    ],
)
def test_attention_kernel_matches_reference(queries, keys, size, features, causal):
    arrays = sample_normal((2, queries, size), (2, keys, size), (2, keys, features))
    for mask in None, np.random.rand(keys, queries).T < 0.3, np.random.rand(2, queries, 1) < 0.5:
        with fg.using_config("kernels", False):
            expected = run_attention(arrays, mask, causal)
        for actual, expected_array in zip(
            run_attention(arrays, mask, causal), expected, strict=True
        ):
            np.testing.assert_allclose(actual, expected_array, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("keys", [7, 130])
def test_attention_backward_accepts_any_gradient_layout(layout, keys):
    *arrays, gy = sample_normal((5, 3), (keys, 3), (keys, 300), (5, 300))

    def gradients(upstream):
        xs = [fg.Variable(x) for x in arrays]
        y = F.attention(*xs)
        y.grad = upstream
        y.backward()
        return [x.grad.data for x in xs]

    for actual, expected_array in zip(gradients(layout(gy)), gradients(gy), strict=True):
        np.testing.assert_allclose(actual, expected_array, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("shape", [(1, 520, 24), (5, 3, 70, 9)])
def test_attention_is_bitwise_equal_across_thread_counts(set_num_threads, shape):
    arrays = sample_normal(shape, shape, shape, dtype=np.float32)
    set_num_threads(1)
    expected = run_attention(arrays, None, True)
    set_num_threads(3)
    np.testing.assert_array_equal(run_attention(arrays, None, True), expected)


def measure_peak_memory(call):
    fg.release_memory()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_attention_saves_only_small_exponentials_and_only_for_backward():
    x, query = sample_normal((200, 64, 32), (200, 1, 32))
    assert measure_peak_memory(lambda: F.attention(x, x, x)) < 1.5 * x.nbytes
    assert measure_peak_memory(lambda: F.logsumexp(x, -1)) < 0.5 * x.nbytes
    keys = fg.Variable(x[..., :4].copy())
    assert measure_peak_memory(lambda: F.attention(query[..., :4], keys, keys)) < keys.nbytes


def test_attention_memory_is_linear_in_token_count():
    def measure_attention_memory(tokens):
        arrays = sample_normal(*[(tokens, 8)] * 3, dtype=np.float32)
        return measure_peak_memory(lambda: run_attention(arrays, np.arange(tokens) % 7 > 0, True))

    measure_attention_memory(1024)  # allocates the thread pool's scratch memory
    short, long = measure_attention_memory(1024), measure_attention_memory(4096)
    assert long < 4.5 * short
    assert long < 4096**2 / 4  # the scores would take 16 times this


def test_attention_skips_fully_masked_blocks():
    q, k, v = sample_normal((40, 4), (512, 4), (512, 4))
    k[256:] = v[256:] = np.nan
    for options in (np.arange(512) < 256, False), (None, True):
        y, *gradients = run_attention([q, k, v], *options)
        np.testing.assert_allclose(y, compute_attention(q, k[:256], v[:256], None, options[1]))
        assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("kernels", [True, False])
def test_attention_returns_zeros_for_fully_masked_queries(kernels):
    with fg.using_config("kernels", kernels):
        for array in run_attention(sample_normal((3, 4), (5, 4), (5, 2)), np.zeros((3, 5), bool)):
            assert not array.any()


def test_attention_does_not_overflow_on_large_scores():
    q, k = np.float32([[1e4]]), np.float32([[1e4], [1e4], [-1e4]])
    y, _, _, gv = run_attention([q, k, np.float32([[1], [3], [100]])])
    assert y.item() == 2
    assert gv.tolist() == [[0.5], [0.5], [0]]


def test_attention_propagates_nan_query_to_its_own_row_only():
    q, k, v = sample_normal((3, 4), (5, 4), (5, 2))
    q[1, 0] = np.nan
    assert np.isnan(F.attention(q, k, v).data).all(1).tolist() == [False, True, False]


def test_attention_create_graph_handles_dependent_inputs():
    x = fg.Variable(np.random.randn(5, 3))
    F.attention(x, x * 2, x).backward()
    expected, x.grad = x.grad.data, None
    F.attention(x, x * 2, x).backward(create_graph=True)
    np.testing.assert_allclose(x.grad.data, expected)


@pytest.mark.parametrize("dtype", [fg.f16, fg.bf16, fg.s32])
def test_attention_accepts_half_precision_and_integers(dtype):
    arrays = [(3 * x).astype(dtype) for x in sample_normal((3, 4), (5, 4), (5, 2))]
    y = F.attention(*arrays, causal=True)
    assert y.dtype == (np.float64 if dtype == fg.s32 else dtype)
    expected = compute_attention(*[x.astype(float) for x in arrays], causal=True)
    np.testing.assert_allclose(y.data.astype(float), expected, rtol=1e-2, atol=1e-6)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_attention_accepts_empty_inputs(batch, queries, keys):
    arrays = sample_normal((batch, queries, 4), (batch, keys, 4), (batch, keys, 5))
    y, *gradients = run_attention(arrays, None, True)
    np.testing.assert_array_equal(y, np.zeros((batch, queries, 5)), strict=True)
    assert [gradient.shape for gradient in gradients] == [x.shape for x in arrays]


def test_attention_preserves_memory_order_of_split_heads():
    arrays = [x.swapaxes(1, 2) for x in sample_normal(*[(2, 6, 3, 4)] * 3)]
    assert all(x.swapaxes(1, 2).flags.c_contiguous for x in run_attention(arrays))


def test_attention_propagates_axis_names():
    q = fg.Variable(np.ones((2, 3, 4)), names=("batch", "token", "size"))
    v = fg.Variable(np.ones((2, 3, 5)), names=(None, "token", "feature"))
    assert F.attention(q, q, v, [1, 0, 1]).names == ("batch", "token", "feature")


def test_attention_backward_rejects_modified_mask():
    x, mask = fg.Variable(np.random.randn(3, 4)), np.eye(3, dtype=bool)
    y = F.attention(x, x, x, mask)
    mask[:] = True
    with pytest.raises(RuntimeError, match="modified"):
        y.backward()


def test_attention_rejects_invalid_shapes_and_float_masks():
    x = np.ones((2, 3, 4))
    for k, v in (x[..., :3], x), (x, x[:, :2]), (x[0, 0], x), (np.ones((5, 3, 4)), x):
        with pytest.raises(ValueError, match="attention: q must be"):
            F.attention(x, k, v)
    with pytest.raises(ValueError, match=r"mask has shape \(3, 4\)"):
        F.attention(x, x, x, np.ones((3, 4), bool))
    with pytest.raises(TypeError, match="mask != 0"):
        F.attention(x, x, x, np.ones((3, 3)))


@pytest.mark.parametrize(("queries", "keys"), [(64, 64), (40, 300), (200, 200), (3, 50)])
def test_causal_attention_ignores_stale_scratch_memory(queries, keys):
    arrays = sample_normal((2, queries, 20), (2, keys, 20), (2, keys, 20))
    with fg.using_config("kernels", False):
        expected = run_attention(arrays, None, True)
    run_attention([x * np.nan for x in arrays])  # fills the cached buffers and scratch with NaN
    for actual, expected_array in zip(run_attention(arrays, None, True), expected, strict=True):
        np.testing.assert_allclose(actual, expected_array, rtol=1e-10, atol=1e-12)


@pytest.fixture(params=["kernel", "reference", "create_graph"])
def differentiate(request):
    """A function that returns the output of attention and its gradients for an upstream gy."""

    def run(arrays, gy, mask=None, causal=False):
        xs = [fg.Variable(x) for x in arrays]
        with fg.using_config("kernels", request.param != "reference"):
            y = F.attention(*xs, mask, causal)
            y.grad = gy
            y.backward(create_graph=request.param == "create_graph")
        return [y.data, *[x.grad.data for x in xs]]

    return run


def assert_all_close(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert np.isfinite(actual_array).all()
        np.testing.assert_allclose(actual_array, expected_array, rtol=1e-10, atol=1e-12)


def test_attention_ignores_nan_in_masked_value(differentiate):
    arrays = np.zeros((1, 2)), np.zeros((3, 2)), np.array([[1], [2], [np.nan]])
    actual = differentiate(arrays, np.ones((1, 1)), [True, True, False])
    assert_all_close(actual, [[[1.5]], [[0, 0]], np.zeros((3, 2)), [[0.5], [0.5], [0]]])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, np.finfo(float).max])
@pytest.mark.parametrize("tokens", [7, 70, 300])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_ignores_any_value_in_padding(differentiate, value, tokens, causal):
    *arrays, gy = sample_normal(*[(2, tokens, 20)] * 4)
    is_token = np.arange(tokens) % 3 != 1
    mask = is_token[:, None] & is_token
    expected = differentiate(arrays, gy, mask, causal)
    np.testing.assert_allclose(expected[0], compute_attention(*arrays, mask, causal))
    for index in range(4):
        padded = [x.copy() for x in (*arrays, gy)]
        padded[index][1, ~is_token, 3:5] = value
        assert_all_close(differentiate(padded[:3], padded[3], mask, causal), expected)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("tokens", "position"), [(5, 4), (64, 37), (300, 1), (300, 200)])
@pytest.mark.parametrize("operand_index", [1, 2], ids=["key", "value"])
def test_causal_attention_ignores_nonfinite_later_tokens(
    differentiate, value, tokens, position, operand_index
):
    *arrays, gy = sample_normal(*[(tokens, 20)] * 4)
    arrays[0][:, 7] = np.abs(arrays[0][:, 7])  # so that an infinite key has a score of +inf
    expected = differentiate([x[:position] for x in arrays], gy[:position], causal=True)
    arrays[operand_index][position, 7] = value
    y, gq, _, _ = differentiate(arrays, gy, causal=True)
    assert_all_close([y[:position], gq[:position]], expected[:2])
    assert not np.isfinite(y[position:, 7]).any()


@pytest.mark.parametrize("tokens", [6, 200])
def test_causal_attention_confines_nan_query_to_visible_keys(differentiate, tokens):
    *arrays, gy = sample_normal(*[(tokens, 20)] * 4)
    expected = differentiate(arrays, gy, causal=True)
    arrays[0][2, 5] = np.nan
    actual = differentiate(arrays, gy, causal=True)
    assert_all_close([x[3:] for x in actual], [x[3:] for x in expected])
    assert np.isnan(actual[3][:3]).all()


def test_attention_hessian_ignores_nan_in_masked_key_and_value():
    q, k, v = sample_normal((2, 3), (4, 3), (4, 2))
    expected = fg.hessian(lambda q: F.sum(F.sin(F.attention(q, k[:3], v[:3]))))(q)
    k[3] = v[3] = np.nan
    mask = np.arange(4) < 3
    actual = fg.hessian(lambda q: F.sum(F.sin(F.attention(q, k, v, mask))))(q)
    assert_all_close([actual], [expected])


@pytest.mark.parametrize("keep", [[1, 1, 0], [1, 1, 1]])
@pytest.mark.parametrize("penalty", [-10000, -1, 10000])
def test_attention_rejects_additive_integer_mask(keep, penalty):
    x = np.ones((3, 2))
    with pytest.raises(ValueError, match=r"attention: an integer mask.*mask == 0"):
        F.attention(x, x, x, (1 - np.array(keep)) * penalty)


def test_attention_accepts_mask_of_zeros_and_ones():
    y = F.attention(np.zeros((1, 2)), np.zeros((3, 2)), [[1.0], [2], [6]], np.uint8([1, 1, 0]))
    assert y.item() == 1.5


def test_attention_promotes_narrow_integers_before_multiplying():
    q, k = np.int8([[100]]), np.int8([[2], [1]])
    assert F.attention(q, k, np.int8([[5], [7]])).item() == 5
