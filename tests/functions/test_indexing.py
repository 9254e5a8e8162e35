import tracemalloc

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F


def compute_gradient(function, array):
    x = fg.Variable(array)
    function(x).backward()
    return x.grad.data


def sample_index(rng, shape):
    def sample_part(n):
        return [
            int(rng.integers(-n, n)),
            slice(None),
            slice(None),
            slice(1, None, int(rng.choice([-2, -1, 1, 2]))),
            rng.integers(-n, n, 2),
            rng.integers(0, n, (3, 1)).tolist(),
            np.arange(n) < 2,
        ][rng.integers(7)]

    parts, split_axis = [sample_part(n) for n in shape], rng.integers(len(shape) + 1)
    extra = [(), (None,), (...,), (True,)][rng.integers(4)]
    rest = (
        parts[split_axis + rng.integers(2) :]
        if ... in extra
        else parts[split_axis : rng.integers(5)]
    )
    return (*parts[:split_axis], *extra, *rest)


def test_get_item_and_add_at_match_numpy_on_random_indices():
    rng, array = np.random.default_rng(0), np.random.randn(3, 4, 5, 6)
    for _ in range(600):
        index, x = sample_index(rng, array.shape), fg.Variable(array, names=tuple("abcd"))
        y = x[index]
        np.testing.assert_array_equal(y.data, array[index], strict=True)
        assert y.names is None or len(y.names) == y.ndim
        weights, expected = rng.standard_normal(y.shape), np.zeros_like(array)
        (y * weights).backward()
        np.add.at(expected, index, weights)
        np.testing.assert_allclose(x.grad.data, expected, atol=1e-14)
        np.testing.assert_allclose(x.at[index].add(weights).data, array + expected, atol=1e-14)


def test_set_at_keeps_and_differentiates_the_last_write():
    rng, array = np.random.default_rng(1), np.random.randn(3, 4, 5, 6)
    weights = rng.standard_normal(array.shape)
    for _ in range(300):
        index = sample_index(rng, array.shape)
        flat_indices = np.arange(array.size).reshape(array.shape)[index]
        x, v = fg.Variable(array), fg.Variable(rng.standard_normal(flat_indices.shape))
        y = x.at[index].set(v)
        (y * weights).backward()
        expected, gx, gv = array.copy(), weights.copy(), np.zeros(v.shape)
        for flat_index, last in {
            flat_index: i for i, flat_index in enumerate(flat_indices.flat)
        }.items():
            expected.flat[flat_index], gx.flat[flat_index] = v.data.flat[last], 0
            gv.flat[last] = weights.flat[flat_index]
        for actual, reference in (y, expected), (x.grad, gx), (v.grad, gv):
            np.testing.assert_array_equal(actual.data, reference)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8])
def test_get_item_accumulates_gradients_of_repeated_indices(dtype):
    assert compute_gradient(lambda x: x[[2, 0, 2, 2]], np.ones(3, dtype)).tolist() == [1, 0, 3]


def test_scatter_add_accumulates_half_precision_in_float32():
    assert compute_gradient(lambda x: x[np.zeros(4096, int)], np.ones(1, np.float16)).tolist() == [
        4096
    ]


@pytest.mark.parametrize(
    ("shape", "axis", "is_along_axis"),
    [((7, 200), 0, False), ((7, 200), 0, True), ((200, 7), 1, False), ((200, 7), 1, True)],
)
def test_scatter_add_is_bitwise_equal_for_any_thread_count(
    set_num_threads, shape, axis, is_along_axis
):
    output_shape = (*shape[:axis], 3000, *shape[axis + 1 :])
    at, weights = (
        np.random.randint(0, 7, output_shape if is_along_axis else 3000),
        np.random.randn(*output_shape),
    )
    index = list(np.indices(output_shape, sparse=True))
    index[axis] = at if is_along_axis else np.expand_dims(at, 1 - axis)
    expected = np.zeros(shape)
    np.add.at(expected, tuple(index), weights)
    take = F.take_along_axis if is_along_axis else F.take
    for count in (1, 2, 3):
        set_num_threads(count)
        actual = compute_gradient(lambda x: take(x, at, axis) * weights, np.ones(shape))
        np.testing.assert_array_equal(actual, expected)


def measure_peak_bytes(function):
    fg.release_memory()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_masked", [False, True])
def test_gradients_of_overlapping_slices_are_summed_in_batches(is_masked):
    x = fg.Variable(np.ones(100_000, np.float32))
    y, mask = F.abs(x), np.ones(90_000, bool)
    parts = (y[start : start + 90_000] for start in range(100))
    total = sum(F.sum(F.where(mask, part, 0) if is_masked else part * 1) for part in parts)
    assert measure_peak_bytes(total.backward) < 20 * x.nbytes
    assert x.grad.data[[0, 50, 50_000, -1]].tolist() == [1, 51, 100, 0]


def test_slice_gradients_share_one_dense_buffer():
    x = fg.Variable(np.ones((200, 1000)))
    total = sum(x[i : i + 2].sum() for i in range(199))
    assert measure_peak_bytes(total.backward) < 1.5 * x.nbytes
    assert x.grad.data[:, 0].tolist() == [1, *[2] * 198, 1]


@pytest.mark.parametrize("make", [np.array, fg.Variable, list])
@pytest.mark.parametrize(
    "select",
    [
        lambda x, i: x[i],
        lambda x, i: x[i, 1:],
        lambda x, i: F.embed_id(i, x),
        lambda x, i: F.take(x, i, 0),
    ],
)
def test_backward_ignores_later_writes_to_the_index(make, select):
    x, index = fg.Variable(np.ones((3, 2))), make([0, 0])
    y = select(x, index)
    (index.data if make is fg.Variable else index)[0] = 2
    y.backward()
    assert x.grad.data[:, 1].tolist() == [2, 0, 0]


@pytest.mark.parametrize("one", [np.int64(1), np.uint8(1), np.array(1), fg.Variable(1)])
def test_array_ops_accept_any_integer_type_as_index_size_or_axis(one):
    array = np.arange(6.0).reshape(2, 3)
    x = fg.Variable(array)
    for actual, expected in [
        (x[one], array[1]),
        (x[one:, [one, 0]], array[1:, [1, 0]]),
        (x.sum(one), array.sum(1)),
        (x.reshape(one, -1), array.reshape(1, 6)),
        (x.repeat(one, one), array),
        (F.pad(x, one), np.pad(array, 1)),
        (F.split(x, one, one)[0], array),
        (F.roll(x, one, one), np.roll(array, 1, 1)),
        (F.tril(x, one), np.tril(array, 1)),
        (F.top_k(x, one)[0], array[:, 2:]),
    ]:
        np.testing.assert_array_equal(actual.data, expected, strict=True)


@pytest.mark.parametrize("update", [F.set_at, F.add_at])
@pytest.mark.parametrize("index", [[True, False], [0]])
def test_update_gradient_ignores_later_writes_to_the_index(update, index):
    index, value = np.array(index), fg.Variable([1.0])
    y = update(np.zeros(2), index, value) * [2, 3]
    index[0] = not index[0]
    y.backward()
    assert value.grad.tolist() == [2]


def test_tracked_indices_do_not_make_the_result_tracked():
    x, index = np.ones((3, 2)), fg.Variable([0, 1])
    for y in F.get_item(x, index), F.take(x, index), F.embed_id(index, x), F.set_at(x, index, 0):
        assert not y.requires_grad


@pytest.mark.parametrize(
    "select",
    [
        lambda x: x[[0, 1]],
        lambda x: x[np.array([True, True])],
        lambda x: x.at[[0, 0]].set(x[0]),
        lambda x: F.set_at(np.zeros(2), [0, 1], x),
        lambda x: F.add_at(np.zeros(2), [0, 1], x),
        lambda x: F.pad(x, 1, "edge")[1:3],
        F.sort,
    ],
)
def test_indexing_propagates_the_gradient_mask_of_where(select):
    x = np.array([0.0, 4.0])
    gradient = compute_gradient(lambda x: F.where([False, True], select(F.sqrt(x)), 0), x)
    assert gradient.tolist() == [0, 0.25]


def test_get_item_accepts_a_comparison_as_mask():
    assert compute_gradient(lambda x: x[x > 0], np.array([1.0, -1, 2])).tolist() == [1, 0, 1]


@pytest.mark.parametrize("invalid_id", [3, -1, 2**40, np.uint64(2**64 - 1)])
@pytest.mark.parametrize(
    "use", [lambda x: F.embed_id(x, np.ones((3, 2))), lambda x: F.one_hot(x, 3)]
)
def test_embed_id_and_one_hot_report_an_out_of_range_id(use, invalid_id):
    with pytest.raises(IndexError, match=f"id {invalid_id} is out of range"):
        use(np.array([invalid_id]))


@pytest.mark.parametrize(
    "index",
    [
        3,
        [3],
        [-4],
        (0, [2]),
        ([0], [0], [0]),
        ([0, 1], [0, 1, 0]),
        [0.5],
        "y",
        [True],
        (..., ..., [0]),
    ],
)
def test_get_item_rejects_invalid_indices(index):
    with pytest.raises(IndexError):
        fg.Variable(np.ones((3, 2)))[index]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.embed_id([0.0], x), TypeError, "must be integers"),
        (lambda x: F.take(x, [True, False], 1), TypeError, "must be integers"),
        (lambda x: x[np.ones((2, 3), bool)], IndexError, r"mask of shape \(2, 3\)"),
        (lambda x: F.embed_id([0], x[:0]), IndexError, "id 0"),
        (lambda x: F.embed_id([0], 1.0), ValueError, "axis 0 is out of range"),
        (lambda x: F.take_along_axis(x, [0], 0), ValueError, "need 2 axes"),
        (lambda x: F.take_along_axis(x, [[0, 0, 0]], 0), ValueError, "do not broadcast"),
        (lambda x: x.at[0].set([1, 2, 3]), ValueError, r"\(3,\) does not fit"),
        (lambda x: x.at[{0: [0], 1: [0]}].set(1), IndexError, "only with slices"),
        (lambda x: x.at[0][1], TypeError, "one index"),
        (lambda x: F.top_k(x, 3), ValueError, "from 0 to 2"),
        (lambda x: F.concatenate([x, x.T]), ValueError, r"\(3, 2\) and \(2, 3\)"),
        (lambda x: F.concatenate([x, 1.0]), ValueError, r"\(3, 2\) and \(\)"),
        (lambda x: F.stack([x, x[:1]]), ValueError, "must be equal"),
        (lambda x: F.pad(x, -1), ValueError, "at least 0"),
        (lambda x: F.broadcast_to(x, (-1, 3, 2)), ValueError, "negative"),
        (lambda x: x[:0].argmax(0), ValueError, "no elements"),
    ],
)
def test_array_ops_reject_invalid_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(fg.Variable(np.ones((3, 2))))


def test_set_at_keeps_the_dtype_unless_values_would_be_truncated():
    assert fg.Variable([1], dtype=fg.f32).at[0].set(np.float64(2)).dtype == fg.f32
    assert fg.Variable([1], dtype=fg.f32).at[0].set(1j).dtype == fg.c64
    assert fg.Variable([1, 2]).at[0].add(0.5).tolist() == [1.5, 2]
    with pytest.raises(OverflowError):
        fg.Variable([1], dtype=fg.u8).at[0].set(256)


@pytest.mark.parametrize("order", ["C", "F"])
def test_copy_kernels_match_numpy_on_large_arrays(set_num_threads, order):
    set_num_threads(2)
    a = np.asarray(np.random.randn(300, 700), np.float32, order)
    for call in [
        lambda m: m.concatenate([a, a[::-1]], 1),
        lambda m: m.concatenate([a > 0, a, a.astype(float)]),
        lambda m: m.stack([a, a], 1),
        lambda m: m.pad(a, ((1, 2), (3, 0)), constant_values=7),
        lambda m: m.roll(a, (5, -9), (0, 1)),
        lambda m: m.triu(a, -4),
        lambda m: m.tile(a, (2, 2)),
    ]:
        np.testing.assert_array_equal(call(F).data, call(np), strict=True)
    expected = np.zeros_like(a)
    expected[1:] += a[1:]
    expected[:, 2:] += a[:, 2:]
    actual = compute_gradient(lambda x: (x[1:] * a[1:]).sum() + (x[:, 2:] * a[:, 2:]).sum(), a)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", fg.bf16, "f4", "f8", "c16"], ids=str)
@pytest.mark.parametrize("classes", [1, 3, 2000])
def test_one_hot_supports_every_dtype(dtype, classes):
    labels = np.random.randint(classes, size=(7, 100))
    expected = (labels[..., None] == np.arange(classes)).astype(dtype)
    np.testing.assert_array_equal(F.one_hot(labels, classes, dtype).data, expected, strict=True)


def test_set_at_detects_a_repeat_through_a_negative_index():
    value = fg.Variable([1.0, 2.0, 3.0])
    y = F.set_at(np.zeros(4), [3, 0, -1], value)
    y.backward()
    assert y.data.tolist() == [2, 0, 0, 3] and value.grad.data.tolist() == [0, 1, 1]
