import json
import os
import random
import signal
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from fastgrad.datasets import ArrayDataset
from fastgrad.optimizers import SGD, Adam, MomentumSGD, Optimizer
from fastgrad.serialization.formats import ArrayFile, read_arrays, write_npz
from tests.serialization import released

EPOCHS = 30


class HalvedMomentum(Optimizer):
    """A user-defined optimizer in DeZero's style."""

    def __init__(self):
        super().__init__()
        self.velocities = {}

    def update_one(self, param):
        velocity = self.velocities.get(id(param), 0) / 2 - self.lr * param.grad.data
        self.velocities[id(param)] = velocity
        param.data += velocity


class Run:
    """A training script that depends on every part of a checkpoint."""

    def __init__(self, seed=0, optimizer=Adam, hidden=5, samples=22):
        np.random.seed(seed)
        random.seed(seed)
        x = np.sin(np.arange(samples * 3.0)).reshape(samples, 3)
        self.loader = fg.DataLoader(ArrayDataset(x, np.arange(samples) % 2), 4)
        self.model = fg.models.MLP([hidden, 2])
        self.optimizer = optimizer().setup(self.model)
        self.parts = self.model, self.optimizer, self.loader

    def iterate_steps(self, first_epoch=0, epochs=2):
        for epoch in range(first_epoch, epochs):
            for x, t in self.loader:
                noise = np.random.randn(3).astype(np.float32) * random.random()
                self.model.cleargrads()
                F.softmax_cross_entropy(self.model(x + noise), t).backward()
                self.optimizer.update()
                self.optimizer.lr *= 0.99
                yield epoch

    def finish(self, first_epoch=0, epochs=2):
        list(self.iterate_steps(first_epoch, epochs))
        return self.model.state_dict()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@pytest.mark.parametrize("optimizer", [SGD, MomentumSGD, Adam, HalvedMomentum])
def test_load_checkpoint_resumes_from_every_step(tmp_path, optimizer):
    run = Run(0, optimizer)
    for step, epoch in enumerate(run.iterate_steps()):
        fg.save_checkpoint(tmp_path / str(step), *run.parts, extra=epoch)
    for step in range(12):
        resumed = Run(1, optimizer)
        epoch = fg.load_checkpoint(tmp_path / str(step), *resumed.parts)
        assert_equal(resumed.finish(epoch), run.model.state_dict())


def test_load_checkpoint_resumes_exactly_with_another_thread_count(path, set_num_threads):
    def build_run():
        layers = L.Conv2d(4, 3), L.BatchNorm(), L.Dropout(0.3), F.flatten, L.Linear(2)
        model = fg.models.Sequential(*layers)
        return model, fg.optimizers.AdamW(decay_if=lambda param: param.ndim > 1).setup(model)

    def train(model, optimizer):
        for _ in range(3):
            model.cleargrads()
            F.sum(model(np.random.rand(8, 3, 9, 9).astype(np.float32)) ** 2).backward()
            optimizer.update()
        return model.state_dict()

    uninterrupted, resumed = build_run(), build_run()
    set_num_threads(1)
    train(*uninterrupted)
    fg.save_checkpoint(path, *uninterrupted)
    expected = train(*uninterrupted)
    set_num_threads(3)
    fg.load_checkpoint(path, *resumed)
    assert_equal(train(*resumed), expected)


def kill_after_events(event_count):
    """SIGKILL this process after `event_count` C or Python calls and returns."""
    countdown = iter(range(event_count))

    def count_event(*_):
        if next(countdown, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(count_event)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_save_checkpoint_is_atomic_under_sigkill(path):
    expected, distinct_files = Run().finish(0, EPOCHS), set()
    run = Run()
    fg.save_checkpoint(path, *run.parts, extra=next(run.iterate_steps()))
    for event_count in np.random.default_rng(0).integers(20000, size=50):
        distinct_files.add(path.read_bytes())
        if (child := os.fork()) == 0:
            try:
                run = Run(seed=1)
                first = fg.load_checkpoint(path, *run.parts)
                kill_after_events(event_count)
                for epoch in run.iterate_steps(first, EPOCHS):
                    fg.save_checkpoint(path, *run.parts, extra=epoch)
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL

    temporary_directories = list(path.parent.glob(".*draft"))
    assert 5 < len(temporary_directories) < 45 and len(distinct_files) > 10
    run = Run(seed=2)
    assert_equal(run.finish(fg.load_checkpoint(path, *run.parts), EPOCHS), expected)


def test_load_checkpoint_resumes_version_1():
    """The file holds `Run()` after its 8th step."""
    run = Run(seed=1)
    extra = fg.load_checkpoint(released.DIRECTORY / "checkpoint_v1.npz", *run.parts)
    assert (extra["epoch"], run.optimizer.t, run.loader.iteration) == (1, 8, 2)
    assert run.optimizer.lr == pytest.approx(0.001 * 0.99**8)
    for key, values in run.finish(1).items():
        assert_allclose(values, extra["final"][key], rtol=0, atol=1e-6)


def test_checkpoint_extra_round_trips(path):
    plain = {1: (2**80, None, -np.inf), ("a", True): ["é\0", 0.1, {"tuple": ()}]}
    arrays = [np.float32(0.1), np.ones((2, 0), ml_dtypes.bfloat16), np.array(["a"]), np.array(1j)]
    fg.save_checkpoint(path, None, None, extra=[plain, arrays, fg.Variable([1], names=["x"])])
    new_plain, new_arrays, variable = fg.load_checkpoint(path, None, None)
    assert (new_plain, repr(new_arrays)) == (plain, repr(arrays))
    assert (variable.item(), variable.names) == (1, ("x",))


def test_checkpoint_holds_several_models_and_optimizers(path):
    def get_parts(runs):
        return {"g": runs[0].model, "d": runs[1].model}, [run.optimizer for run in runs]

    saved, loaded = [Run(0), Run(0, MomentumSGD)], [Run(1), Run(1, MomentumSGD)]
    for run in saved:
        run.finish()
    fg.save_checkpoint(path, *get_parts(saved))
    fg.load_checkpoint(path, *get_parts(loaded))
    for old, new in zip(saved, loaded, strict=True):
        assert_equal(new.optimizer.state[new.model.l1.W], old.optimizer.state[old.model.l1.W])


def test_checkpoint_restores_state_of_optimizer_apply(path):
    optimizer, resumed, grads = Adam(0.1), Adam(), {"w": np.array([1.0, -3.0])}
    params = optimizer.apply({"w": np.ones(2)}, {"w": np.array([5.0, 1.0])})
    with pytest.raises(ValueError, match="plain arrays as extra"):
        fg.save_checkpoint(path, params, optimizer)
    fg.save_checkpoint(path, None, optimizer, extra=params)
    loaded = fg.load_checkpoint(path, None, resumed)
    assert_equal(resumed.apply(loaded, grads), optimizer.apply(params, grads))


def test_load_checkpoint_requires_saved_schedule(path):
    run, resumed = Run(), Run()
    run.finish()
    run.optimizer.lr = lambda step: 1 / step
    fg.save_checkpoint(path, *run.parts)
    with pytest.raises(ValueError, match="lr was a function"):
        fg.load_checkpoint(path, *resumed.parts)
    resumed.optimizer.lr = lambda step: 1 / step
    fg.load_checkpoint(path, *resumed.parts)
    assert resumed.optimizer.lr == 1 / 12


def test_loading_only_weights_preserves_random_state(path):
    run, first, second = Run(), Run(), Run()
    weights = run.finish()
    fg.save_checkpoint(path, *run.parts)
    np.random.seed(5)
    first.model.load_weights(path)
    fg.load_checkpoint(path, second.model, None)
    assert_equal([first.model.state_dict(), second.model.state_dict()], [weights, weights])
    assert np.random.rand() == np.random.RandomState(5).rand()


def edit_manifest(path, old, new):
    arrays = read_arrays(path)
    text = json.dumps(json.loads(arrays["#manifest"].tobytes())).replace(old, new)
    write_npz(path, arrays | {"#manifest": np.frombuffer(text.encode(), np.uint8)})


@pytest.mark.parametrize(
    ("options", "edit", "message"),
    [
        ({"hidden": 6}, ("", ""), r"l0/W: shape \(3, 5\) instead of \(3, 6\)"),
        ({"optimizer": SGD}, ("", ""), r"optimizers \['Adam'\], not \['SGD'\]"),
        ({"samples": 23}, ("", ""), "23 samples"),
        ({}, ('"version": 2', '"version": 99'), "version 99.*Upgrade"),
        ({}, ('"pos", ', '"pos", 99'), "damaged"),
        ({}, ('"extra"', '"other"'), "damaged"),
        ({}, ('"trains": ["l0/W", ', '"trains": ['), r"trains \['l0/W'\]"),
    ],
)
def test_load_checkpoint_mismatch_modifies_nothing(path, options, edit, message):
    saved = Run()
    saved.finish()
    fg.save_checkpoint(path, *saved.parts)
    edit_manifest(path, *edit)
    expected, run = Run(1, **options).finish(), Run(1, **options)
    run.finish(0, 1)
    with pytest.raises(ValueError, match=f"run.npz.*{message}"):
        fg.load_checkpoint(path, *run.parts)
    assert_equal(run.finish(1), expected)


def test_checkpoint_rejects_invalid_arguments(path):
    run = Run()
    with pytest.raises(ValueError, match="uninitialized"):
        fg.save_checkpoint(path, *run.parts)
    run.finish()
    with pytest.raises(ValueError, match="not in the checkpoint's model"):
        fg.save_checkpoint(path, run.model.l0, run.optimizer)
    with pytest.raises(TypeError, match=r"extra\['seen'\]\[0\] is of type set"):
        fg.save_checkpoint(path, *run.parts, extra={"seen": [set()]})
    with pytest.raises(TypeError, match="dtype object"):
        fg.save_checkpoint(path, *run.parts, extra=np.array([None]))
    assert not path.exists()
    fg.save_checkpoint(path, run.model, run.optimizer)
    with pytest.raises(ValueError, match="without a loader"):
        fg.load_checkpoint(path, *run.parts)
    run.model.save_weights(path)
    with pytest.raises(ValueError, match=r"use model\.load_weights"):
        fg.load_checkpoint(path, *run.parts)


def test_load_checkpoint_reads_released_file_with_shared_layers():
    model, loader = released.build_model(), fg.DataLoader(range(6), 2, shuffle=False)
    optimizer = MomentumSGD().setup(model)
    extra = fg.load_checkpoint(
        released.DIRECTORY / "shared_checkpoint.npz", model, optimizer, loader
    )
    assert np.random.rand() == np.random.RandomState(7).rand()
    assert_equal(extra, {"epoch": 3, "scores": (0.5, [0, 1])})
    assert_equal(model.state_dict(), released.fill_params(released.build_model()).state_dict())
    assert [batch.tolist() for batch in loader] == [[2, 3], [4, 5]]
    model.encoder.W.grad = np.zeros((2, 2), np.float32)
    optimizer.update()  # adds 0.9 times the saved velocity of -0.5
    assert_allclose(model.decoder.W.data, np.array([[0, 1], [2, 3]]) - 0.45, rtol=1e-6)


@pytest.mark.parametrize(
    "value",
    [
        np.ones(2, ml_dtypes.float8_e4m3fn),
        np.ones(2, ml_dtypes.float8_e5m2),
        ml_dtypes.int4(1),
        np.zeros(2, "V2"),
        np.zeros(2, [("x", ml_dtypes.bfloat16)]),
        np.zeros(2, [(f"field{index}", "f4") for index in range(1000)]),
        np.array(["a"], np.dtypes.StringDType()),
        np.ma.array([1, 2], mask=[0, 1]),
    ],
    ids=lambda value: str(value.dtype)[:20],
)
def test_save_checkpoint_rejects_unsupported_dtype_before_writing(path, value):
    fg.save_checkpoint(path, None, None, extra=1)
    with pytest.raises(TypeError, match=r"extra\['x'\]"):
        fg.save_checkpoint(path, None, None, extra={"x": value})
    assert fg.load_checkpoint(path, None, None) == 1


@pytest.mark.parametrize("dtype", ["M8[s]", "S3", ">f4", "V3", [("a", "i2"), ("b", "f8", 2)]])
def test_checkpoint_extra_preserves_dtype(path, dtype):
    fg.save_checkpoint(path, None, None, extra=np.zeros(2, dtype))
    assert_equal(fg.load_checkpoint(path, None, None), np.zeros(2, dtype), strict=True)


def test_load_checkpoint_reads_one_file_during_concurrent_save(path, monkeypatch):
    param, read_arrays = fg.Parameter(1.0), ArrayFile.read_arrays
    fg.save_checkpoint(path, [param], None, extra=1)

    def save_then_read(*arguments):
        fg.save_checkpoint(path, [fg.Parameter(2.0)], None, extra=2)
        return read_arrays(*arguments)

    monkeypatch.setattr(ArrayFile, "read_arrays", save_then_read)
    assert (fg.load_checkpoint(path, [param], None), param.item()) == (1, 1)


def test_load_checkpoint_limits_decompressed_size_of_extra(path):
    np.savez_compressed(path, **{"#0": np.zeros(65 << 20, np.uint8)})
    with pytest.raises(ValueError, match="exceeds the limit of 67,108,864"):
        fg.load_checkpoint(path, None, None)
