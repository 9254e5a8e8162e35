import copy
from collections import namedtuple

import numpy as np
import pytest

import fastgrad
from fastgrad.dataloaders import DataLoader, SeqDataLoader


def collect_epoch(loader):
    return [batch.tolist() for batch in loader]


def is_permutation(batches, size=10):
    return sorted(np.concatenate(batches)) == list(range(size))


def test_loader_batch_count_and_drop_last():
    assert collect_epoch(DataLoader(range(5), np.int8(2), False)) == [[0, 1], [2, 3], [4]]
    assert collect_epoch(DataLoader(range(5), 2, False, drop_last=True)) == [[0, 1], [2, 3]]
    assert collect_epoch(DataLoader([], 2)) == []
    assert len(DataLoader(range(5), 2)) == 3


@pytest.mark.parametrize("size", [0, -1, 2.0, None, True])
def test_loader_rejects_invalid_batch_size(size):
    with pytest.raises(ValueError, match="batch_size"):
        DataLoader(range(5), size)


def test_next_raises_stop_iteration_and_restarts():
    loader = DataLoader(range(3), 2, False)
    assert [next(loader).tolist(), loader.next().tolist()] == [[0, 1], [2]]
    with pytest.raises(StopIteration):
        next(loader)
    assert next(loader).tolist() == [0, 1]
    loader.reset()
    assert next(loader).tolist() == [0, 1]


def test_each_for_loop_yields_full_epoch():
    loader = DataLoader(range(10), 3)
    for _ in loader:
        break
    assert is_permutation(collect_epoch(loader))
    next(loader)
    outer = []
    for batch in loader:
        outer.append(batch)
        assert is_permutation(collect_epoch(loader))
    assert is_permutation(outer)
    assert all(map(is_permutation, zip(*zip(loader, loader, strict=True), strict=True)))


def test_deepcopy_inside_loop_starts_new_epoch():
    loader = DataLoader(range(10), 3)
    for _ in loader:
        loader_copy = copy.deepcopy(loader)
    assert is_permutation(collect_epoch(loader_copy))
    assert loader_copy.iteration == 0


def test_reset_reads_new_dataset_length():
    samples = [0, 1]
    loader = DataLoader(samples, 2)
    samples.append(2)
    loader.reset()
    assert is_permutation(collect_epoch(loader), 3)


def test_iteration_calls_overridden_next():
    class Doubled(DataLoader):
        def __next__(self):
            return 2 * super().__next__()

    assert collect_epoch(Doubled(range(3), 2, False)) == [[0, 2], [4]]


def test_loader_stacks_fields_or_calls_collate():
    assert next(DataLoader([{"a": 1}, {"a": 2}], 2, False))["a"].tolist() == [1, 2]
    assert np.array_equal(next(DataLoader([(1, 2, 3)], 1)), [[1], [2], [3]])
    ragged = [([1], 0), ([1, 2], 1)]
    assert next(DataLoader(ragged, 2, False, collate=list)) == ragged
    with pytest.raises(ValueError, match="collate="):
        next(DataLoader(ragged, 2))


def test_gpu_loader_converts_numeric_fields(monkeypatch):
    monkeypatch.setattr(fastgrad.cuda, "as_cupy", lambda array: f"gpu{array}")
    loader = DataLoader([(1, None)] * 2, 1)
    loader.to_gpu()
    x, t = next(loader)
    assert (x, t.tolist()) == ("gpu[1]", [None])
    loader.to_cpu()
    assert next(loader)[0].tolist() == [1]


@pytest.mark.parametrize("inner_loop", [False, True])
@pytest.mark.parametrize("loader_class", [DataLoader, SeqDataLoader])
def test_load_state_dict_resumes_from_every_position(loader_class, inner_loop):
    def train(loader, first_epoch):
        batches, saves = [], []

        def save(epoch):
            saves.append((epoch, len(batches), loader.state_dict(), np.random.get_state()))

        for epoch in range(first_epoch, 3):
            save(epoch)
            for batch in loader:
                batches.append((epoch, batch.tolist(), np.random.rand()))
                if inner_loop:
                    collect_epoch(loader)
                save(epoch)
        return batches, saves

    expected, saves = train(loader_class(range(10), 3), 0)
    assert len(saves) == 15
    for epoch, batch_count, state, random_state in saves:
        loader = loader_class(range(10), 3)
        loader.load_state_dict({key: np.asarray(value) for key, value in state.items()})
        np.random.set_state(random_state)
        assert train(loader, epoch)[0] == expected[batch_count:]


@pytest.mark.parametrize(
    "change",
    [
        {"order": np.arange(9)},
        {"order": np.zeros(10, int)},
        {"order": np.arange(10.0)},
        {"order": 3},
        {"position": 5},
        {"position": -1},
        {"position": 1.5},
        {"global_batch_size": 4},
        {"extra": 1},
    ],
)
def test_load_state_dict_rejects_invalid_state(change):
    loader = DataLoader(range(10), 3)
    before = loader.state_dict()
    with pytest.raises(ValueError, match="load_state_dict"):
        loader.load_state_dict(before | {"order": np.arange(10), "position": 1} | change)
    np.testing.assert_equal(loader.state_dict(), before)


@pytest.mark.parametrize("loader_class", [DataLoader, SeqDataLoader])
@pytest.mark.parametrize("sample_count", [1, 12, 13, 17])
@pytest.mark.parametrize("rank_count", [2, 3])
def test_shards_partition_global_batch(loader_class, sample_count, rank_count):
    def collect_batches(batch_size, *shard):
        np.random.seed(0)
        loader = loader_class(range(sample_count), batch_size).shard(*shard)
        return [(batch, loader.weight) for _ in range(2) for batch in loader]

    runs = [collect_batches(2, rank, rank_count) for rank in range(rank_count)]
    for (global_batch, _), *parts in zip(collect_batches(2 * rank_count, 0, 1), *runs, strict=True):
        assert [i for part, weight in parts if weight for i in part] == global_batch.tolist()
        assert sum(part.mean() * weight for part, weight in parts) == pytest.approx(
            global_batch.mean()
        )


def test_shard_broadcast_synchronizes_order():
    sent = []
    first = DataLoader(range(10), 2).shard(0, 2, lambda order: sent.append(order) or order)
    second = DataLoader(range(10), 2).shard(1, 2, lambda _: sent.pop(0))
    for _ in range(3):
        assert is_permutation(collect_epoch(first) + collect_epoch(second))


def test_shard_rejects_rank_out_of_range():
    with pytest.raises(ValueError, match="rank must be an integer from 0 to 1, not 2"):
        DataLoader(range(10), 2).shard(2, 2)


@pytest.mark.parametrize("size", [2, 4])
def test_changed_batch_size_yields_full_epoch(size):
    loader = DataLoader(range(6), 3, shuffle=False)
    loader.batch_size = size
    assert [batch.tolist() for batch in loader][-1] == [4, 5]


Pair = namedtuple("Pair", ["left", "right"])


@pytest.mark.parametrize(
    ("make_sample", "expected"),
    [
        (lambda i: ((np.array([i]), np.array([i + 5])), i), (([[0], [1]], [[5], [6]]), [0, 1])),
        (lambda i: ((i, i + 5), 3), (([0, 1], [5, 6]), [3, 3])),
        (lambda i: ({"ids": [i, 7, 8]}, 3), ({"ids": [[0, 7, 8], [1, 7, 8]]}, [3, 3])),
        (lambda i: {"a": {"b": (i, "x")}}, {"a": {"b": ([0, 1], ["x", "x"])}}),
        (lambda i: ([{"a": i}], [i, 7, 8]), (({"a": [0, 1]},), [[0, 7, 8], [1, 7, 8]])),
        (lambda i: [i, i + 5], ([0, 1], [5, 6])),
    ],
)
def test_loader_stacks_each_leaf_of_nested_samples(make_sample, expected):
    batch = next(DataLoader([make_sample(0), make_sample(1)], 2, shuffle=False))
    np.testing.assert_equal(batch, expected)


@pytest.mark.parametrize("gpu", [False, True])
def test_loader_preserves_named_tuples(monkeypatch, gpu):
    monkeypatch.setattr(fastgrad.cuda, "as_cupy", np.asarray)
    batch = next(DataLoader([Pair(Pair(0, 1), 2), Pair(Pair(3, 4), 5)], 2, False, gpu))
    assert (batch.left.right.tolist(), batch.right.tolist()) == ([1, 4], [2, 5])


@pytest.mark.parametrize(
    "samples",
    [[{"a": 1}, {"a": 2, "b": 3}], [{"a": 1}, {"b": 2}], [(1, 2), (1, 2, 3)], [(1, 2), "ab"]],
)
def test_loader_rejects_samples_with_different_structures(samples):
    with pytest.raises(ValueError, match="cannot stack"):
        next(DataLoader(samples, 2, shuffle=False))
