import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastgrad.dataloaders import DataLoader
from fastgrad.datasets import ArrayDataset, Dataset
from fastgrad.transforms import Compose, Flatten, Normalize

X = np.arange(24.0).reshape(4, 2, 3)


def load_full_batch(dataset):
    return next(DataLoader(dataset, len(dataset), shuffle=False))


def test_array_dataset_casts_only_floats():
    x, t = load_full_batch(ArrayDataset(X, np.arange(4, dtype=np.uint8)))
    assert_array_equal(x, X.astype(np.float32), strict=True)
    assert t.dtype == np.uint8
    assert ArrayDataset(X, X[:, 0, 0])[0][1].dtype == np.float32
    assert load_full_batch(ArrayDataset(X, dtype=None))[0].dtype == np.float64


def test_array_dataset_without_labels_yields_none():
    assert ArrayDataset(X)[0][1] is None
    assert load_full_batch(ArrayDataset(X))[1].tolist() == [None] * 4


def test_array_dataset_indexes_pandas_by_position():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": [True, False], "c": ["u", "v"]}, index=[1, 0])
    x, t = load_full_batch(ArrayDataset(frame[["a", "b"]], pd.Series([7, 8], index=[1, 0])))
    assert_array_equal(x, np.float32([[0.5, 1], [1.5, 0]]), strict=True)
    assert t.tolist() == [7, 8]
    with pytest.raises(TypeError, match="'u' in row 0, column 2"):
        ArrayDataset(frame)


@pytest.mark.parametrize("order", "CF")
def test_array_dataset_reads_memory_map_by_batch(tmp_path, order):
    np.memmap(tmp_path / "x", np.float64, "w+", shape=(2000, 1000), order=order)[1] = 3
    x = np.memmap(tmp_path / "x", np.float64, "r", shape=(2000, 1000), order=order)
    tracemalloc.start()
    batch, _ = next(DataLoader(ArrayDataset(x, transform=Normalize(1, 2)), 2, shuffle=False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20
    assert type(batch) is np.ndarray
    assert batch[:, 0].tolist() == [-0.5, 1]


def test_batch_is_one_read_and_does_not_modify_data():
    reads = []

    class RecordingDataset(ArrayDataset):
        def _read(self, source, index):
            reads.append(index)
            return super()._read(source, index)

    data = X.copy()
    x, _ = load_full_batch(
        RecordingDataset(data, dtype=None, transform=Compose([Flatten(), Normalize(1, 2)]))
    )
    assert len(reads) == 1
    assert_array_equal(x, (X.reshape(4, 6) - 1) / 2)
    assert_array_equal(data, X)


class FirstRow(Flatten):
    def __call__(self, sample):
        return sample[0]


class FirstRowAfter(Compose):
    def __call__(self, sample):
        return super().__call__(sample)[0]


class FirstRows(ArrayDataset):
    def __getitem__(self, index):
        return self.data[index][0], None


@pytest.mark.parametrize(
    "dataset",
    [
        ArrayDataset(X, transform=lambda sample: sample[0]),
        ArrayDataset(X, transform=Compose([Normalize(), FirstRow()])),
        ArrayDataset(X, transform=FirstRowAfter()),
        FirstRows(X),
    ],
)
def test_user_transform_receives_single_sample(dataset):
    assert_array_equal(load_full_batch(dataset)[0], X[:, 0])


def test_dataset_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="4 rows but t has 3"):
        ArrayDataset(X, [0, 1, 2])
    with pytest.raises(TypeError, match="array of rows"):
        ArrayDataset("data.csv")
    with pytest.raises(TypeError, match="one integer"):
        ArrayDataset(X)[:2]
    with pytest.raises(TypeError, match="prepare"):
        len(Dataset())


class PreparedDataset(Dataset):
    def __init__(self, data, label=None, transform=None):
        super().__init__(transform=transform)
        self.data, self.label = data, label


@pytest.mark.parametrize("convert", [np.asarray, lambda frame: frame])
def test_dataset_indexes_pandas_by_position(convert):
    frame = pytest.importorskip("pandas").DataFrame({0: [0.0, 1, 2], 1: [0, 1, 2]}).iloc[[2, 0, 1]]
    x, t = load_full_batch(PreparedDataset(convert(frame), frame[1]))
    assert (x.tolist(), t.tolist()) == ([[2, 2], [0, 0], [1, 1]], [2, 0, 1])
    assert load_full_batch(frame[1]).tolist() == [2, 0, 1]


def test_dataset_sample_that_is_tuple_of_numbers_is_vector():
    x, t = load_full_batch(PreparedDataset([(0, 1), (2, 3), (4, 5)], [(1,), (0,), (1,)]))
    assert (x.tolist(), t.tolist()) == ([[0, 1], [2, 3], [4, 5]], [[1], [0], [1]])
    (first, second), _ = load_full_batch(PreparedDataset([(np.zeros(2), 7)] * 3))
    assert (first.shape, second.tolist()) == ((3, 2), [7, 7, 7])


MASKED = np.ma.array([[1.0, 2.0], [3.0, -9999.0]], mask=[[0, 0], [0, 1]])


@pytest.mark.parametrize(
    "make_dataset",
    [
        lambda: ArrayDataset(MASKED),
        lambda: ArrayDataset(list(MASKED)),
        lambda: ArrayDataset([list(row) for row in MASKED]),
        lambda: ArrayDataset(X[:2], MASKED[1]),
        lambda: PreparedDataset(MASKED),
        lambda: PreparedDataset(MASKED, transform=Normalize()),
        lambda: PreparedDataset(X[:2], MASKED[1]),
        lambda: MASKED,
        lambda: [{"x": ([row], 0)} for row in MASKED],
    ],
)
def test_masked_array_is_rejected(make_dataset):
    with pytest.raises(TypeError, match=r"masked array.*filled"):
        load_full_batch(make_dataset())


def test_dataset_transform_may_fill_masked_array():
    x, _ = load_full_batch(PreparedDataset(MASKED, transform=lambda row: row.filled(0)))
    assert x.tolist() == [[1, 2], [3, 0]]
