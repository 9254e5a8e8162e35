import copy
import errno
import io
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from fastgrad.models import MLP
from tests.dezero_peer import import_dezero
from tests.serialization import released
from tests.subprocesses import IS_SANITIZED

X = np.linspace(-1, 1, 20, dtype=np.float32).reshape(5, 4)
parametrize_formats = pytest.mark.parametrize("name", ["w.npz", "w.safetensors"])


def make_layer(**members):
    layer = fg.Layer()
    vars(layer).update(members)
    return layer


def assert_states_equal(state, expected):
    assert list(state) == list(expected)
    for key in state:
        assert_array_equal(state[key], expected[key], strict=True)


@parametrize_formats
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_load_weights_initializes_lazy_layer(tmp_path, name, dtype):
    saved, loaded = L.Linear(3, dtype=dtype, in_size=4), L.Linear(3, dtype=dtype)
    saved.save_weights(tmp_path / name)
    loaded.load_weights(str(tmp_path / name))
    loaded(X)
    assert_states_equal(loaded.state_dict(), saved.state_dict())


@parametrize_formats
@pytest.mark.parametrize(
    "values", [X.T, X[::-1, ::2], X.astype(">f4"), X[0, 0], X[:0], X > 0, X * 1j, np.arange(3)]
)
def test_weights_round_trip_any_layout_and_key(tmp_path, name, values):
    make_layer(file=fg.Parameter(values)).save_weights(tmp_path / name)
    loaded = make_layer(file=fg.Parameter(None))
    loaded.load_weights(tmp_path / name)
    assert_array_equal(loaded.file.data, values.astype(values.dtype.name), strict=True)


def test_save_weights_appends_npz_suffix(tmp_path):
    MLP([2], in_size=4).save_weights(tmp_path / "w.v1")
    assert os.listdir(tmp_path) == ["w.v1.npz"]
    MLP([2]).load_weights(tmp_path / "w.v1")


def test_load_state_dict_copies_values_and_keeps_parameters():
    model = MLP([2], in_size=4)
    optimizer = fg.optimizers.SGD(1).setup(list(model.params()))
    state = model.state_dict()
    state["l0/b"] += 10
    assert not model.l0.b.data.any()
    model.load_state_dict(state)
    model(X).backward()
    optimizer.update()
    assert (model.l0.b.data.tolist(), state["l0/b"].tolist()) == ([5, 5], [10, 10])


def test_backward_raises_after_load_state_dict():
    model = MLP([3, 2], in_size=4)
    y = model(X)
    model.load_state_dict(MLP([3, 2], in_size=4).state_dict())
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()


def test_state_dict_paths_include_lists_and_dicts():
    first, second, third = (L.Linear(1, nobias=True, in_size=1) for _ in range(3))
    model = make_layer(blocks=[first, second], heads={"z": third}, named=second)
    assert list(model.state_dict()) == ["named/W", "blocks/0/W", "heads/z/W"]
    assert [id(p) for p in model.params()] == [id(second.W), id(first.W), id(third.W)]


def test_load_state_dict_lists_every_mismatch_and_modifies_nothing():
    model = MLP([3, 2, 2], in_size=4)
    before = model.state_dict()
    state = {key: x + 1 for key, x in before.items() if key != "l0/b"}
    state |= {"l1/W": X, "l1/b": np.full(2, 1e300), "l2/b": np.ones(2) * 1j, "l9/W": X}
    message = r"l0/b.*l9/W.*l1/W: shape \(5, 4\) instead of \(3, 2\).*too large.*complex"
    with pytest.raises(ValueError, match=message):
        model.load_state_dict(state)
    assert_states_equal(model.state_dict(), before)


def test_load_state_dict_checks_partial_shape_of_lazy_layer():
    with pytest.raises(ValueError, match=r"\(5, 4\) instead of \(any, 5\)"):
        L.Linear(5, nobias=True).load_state_dict({"W": X})


def test_load_state_dict_rejects_conflicting_aliases():
    shared = fg.Parameter(0.0)
    model = make_layer(a=shared, b=shared)
    model.inner = make_layer(parent=model)
    model.load_state_dict({"b": 2.0})
    with pytest.raises(ValueError, match="b: it differs"):
        model.load_state_dict({"a": 3.0, "b": 4.0})
    assert model.state_dict() == {"a": 2}


@parametrize_formats
def test_save_weights_rejects_uninitialized_parameters(tmp_path, name):
    with pytest.raises(ValueError, match="l0/W, l1/W are uninitialized"):
        MLP([3, 2]).save_weights(tmp_path / name)
    assert not os.listdir(tmp_path)


@parametrize_formats
def test_save_weights_keeps_old_file_after_write_error(tmp_path, name):
    MLP([2], in_size=4).save_weights(tmp_path / name)
    old, limits = (tmp_path / name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=name):
            MLP([600], in_size=600).save_weights(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(tmp_path), (tmp_path / name).read_bytes()) == ([name], old)


@parametrize_formats
def test_save_weights_keeps_old_file_after_keyboard_interrupt(tmp_path, name, monkeypatch):
    (tmp_path / name).write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        MLP([2], in_size=4).save_weights(tmp_path / name)
    assert (os.listdir(tmp_path), (tmp_path / name).read_bytes()) == ([name], b"old")


@parametrize_formats
def test_save_weights_keeps_symlink_and_mode(tmp_path, name):
    target, link = tmp_path / "target", tmp_path / name
    target.touch()
    target.chmod(0o640)
    link.symlink_to(target)
    MLP([2], in_size=4).save_weights(link)
    MLP([2]).load_weights(target)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640


@parametrize_formats
def test_save_weights_creates_file_with_default_mode(tmp_path, name):
    (tmp_path / "reference").touch()
    MLP([2], in_size=4).save_weights(tmp_path / name)
    assert (tmp_path / name).stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_save_weights_removes_only_stale_temporary_files(tmp_path):
    old_file, old_directory, recent = (tmp_path / f".{i}.fastgrad-draft" for i in range(3))
    old_directory.mkdir()
    for path in old_file, old_directory / "content", recent:
        path.touch()
    for path in old_file, old_directory:
        os.utime(path, (0, time.time() - 7200))
    MLP([2], in_size=4).save_weights(tmp_path / "w")
    assert sorted(os.listdir(tmp_path)) == [recent.name, "w.npz"]


@parametrize_formats
def test_saving_rejects_read_only_file(tmp_path, name):
    model, path = MLP([2], in_size=4), tmp_path / name
    path.write_bytes(b"old")
    path.chmod(0o444)
    for save in model.save_weights, lambda path: fg.save_checkpoint(path, model, None):
        with pytest.raises(PermissionError, match=f"read-only.*{name}"):
            save(path)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(("key", "message"), [("#a", "reserved prefix"), ("a\0", "key")])
def test_save_weights_rejects_key_that_cannot_be_loaded(tmp_path, key, message):
    with pytest.raises(ValueError, match=message):
        make_layer(**{key: fg.Parameter(1.0)}).save_weights(tmp_path / "w")
    assert not os.listdir(tmp_path)


class Payload:
    def __init__(self, directory):
        self.directory = directory

    def __reduce__(self):
        return os.mkdir, (str(self.directory),)


@pytest.mark.parametrize("container", ["bare", "npz", "torch"])
def test_loading_rejects_pickle_without_running_it(tmp_path, container):
    path, payload = tmp_path / "w.npz", Payload(tmp_path / "ran")
    if container == "bare":
        path.write_bytes(pickle.dumps(payload))
    elif container == "npz":
        np.savez(path, W=np.array(payload))
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("w/data.pkl", pickle.dumps(payload))
    for load in (L.Linear(1).load_weights, lambda path: fg.load_checkpoint(path, None, None)):
        with pytest.raises(ValueError, match=r"w\.npz.*holds a pickle"):
            load(path)
    assert not payload.directory.exists()


@parametrize_formats
def test_load_weights_rejects_truncated_file(tmp_path, name):
    model = L.Linear(1, in_size=2)
    model.save_weights(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    for invalid_content in [
        b"<html>Log in",
        *(content[:length] for length in range(0, len(content), 5)),
    ]:
        (tmp_path / name).write_bytes(invalid_content)
        with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
            model.load_weights(tmp_path / name)


@parametrize_formats
def test_load_weights_detects_flipped_bit(tmp_path, name):
    model, path = L.Linear(1, nobias=True, in_size=2), tmp_path / name
    model.save_weights(path)
    content, expected = path.read_bytes(), model.state_dict()
    data_offset = content.index(expected["W"].tobytes())
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        try:
            model.load_weights(path)
        except ValueError as error:
            assert name in str(error)
        else:  # a bit in metadata that is never read, such as a timestamp
            assert index not in range(data_offset, data_offset + expected["W"].nbytes)
        assert_states_equal(model.state_dict(), expected)


def test_safetensors_checksum_covers_dtype(tmp_path):
    model, path = L.Linear(1, in_size=2), tmp_path / "w.safetensors"
    model.save_weights(path)
    path.write_bytes(path.read_bytes().replace(b"F32", b"I32"))
    with pytest.raises(ValueError, match="fastgrad_crc32"):
        model.load_weights(path)


def test_load_weights_rejects_header_larger_than_data(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive:
        archive.writestr("W.npy", header.getvalue())
    with pytest.raises(ValueError, match=r"Cannot read .*w\.npz"):
        L.Linear(1).load_weights(tmp_path / "w.npz")


def test_npz_weights_interoperate_with_dezero(tmp_path):
    dezero, path = import_dezero(), str(tmp_path / "w.npz")
    peer, model = dezero.models.MLP([3, 2]), MLP([3, 2])
    peer.tied, model.tied = peer.l0, model.l0
    expected = peer(X).data
    peer.save_weights(path)
    model.load_weights(path)
    assert model(X).dtype == np.float32
    assert_allclose(model(X).data, expected, atol=1e-6)
    model.l0.W.data *= 2
    model.save_weights(path)
    peer.load_weights(path)
    assert_allclose(peer(X).data, model(X).data, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_safetensors_weights_interoperate_with_pytorch(tmp_path, dtype):
    torch, path = pytest.importorskip("torch"), tmp_path / "w.safetensors"
    import safetensors.torch

    peer = torch.nn.Linear(4, 3, dtype=getattr(torch, dtype)).requires_grad_(False)
    safetensors.torch.save_file({"W": peer.weight.T.contiguous(), "b": peer.bias}, path)
    model = L.Linear(3, dtype=np.dtype(dtype))
    model.load_weights(path)
    assert_array_equal(model.W.data.T.astype("f"), peer.weight.float().numpy())
    model.W.data = np.asfortranarray(-model.W.data)
    model.save_weights(path)
    reloaded = safetensors.torch.load_file(path)
    assert reloaded["W"].dtype == peer.weight.dtype
    assert torch.equal(reloaded["W"].T, -peer.weight) and torch.equal(reloaded["b"], peer.bias)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copied_model_and_optimizer_are_independent_and_equal(clone):
    def train_step(model, optimizer):
        model.cleargrads()
        F.sum(model(X) ** 2).backward()
        optimizer.update()
        return model.state_dict()

    model = MLP([3, 2], activation=F.relu)
    optimizer = fg.optimizers.Adam(0.1).setup(model)
    before = train_step(model, optimizer)
    copies = clone((model, optimizer))
    after = train_step(*copies)
    assert_states_equal(model.state_dict(), before)
    assert_states_equal(train_step(model, optimizer), after)


def test_deepcopy_of_lazy_model_gets_same_weights():
    model = MLP([3, 2])
    target = copy.deepcopy(model)
    assert_array_equal(target(X).data, model(X).data)
    assert not np.shares_memory(target.l0.W.data, model.l0.W.data)


@pytest.mark.parametrize(
    "name", ["shared_weights.npz", "shared_weights.safetensors", "shared_checkpoint.npz"]
)
def test_load_weights_reads_released_file_with_shared_layers(name):
    model = released.build_model()
    model.load_weights(released.DIRECTORY / name)
    assert model.decoder.W is model.encoder.W
    for index, param in enumerate(released.list_params(model)):
        assert param.data.ravel().tolist() == list(range(10 * index, 10 * index + param.size))


def test_save_weights_writes_released_keys_for_shared_layers(tmp_path):
    released.build_model().save_weights(tmp_path / "w.npz")
    with (
        np.load(tmp_path / "w.npz") as actual,
        np.load(released.DIRECTORY / "shared_weights.npz") as expected,
    ):
        assert set(actual) == set(expected)


@pytest.mark.parametrize("is_mutual", [False, True])
@pytest.mark.parametrize("make_member", [lambda: L.Linear(2, in_size=2), fg.Layer])
def test_weights_file_is_linear_in_layer_references(tmp_path, make_member, is_mutual):
    def build_model():
        layers = [make_member() for _ in range(40)]
        for layer, previous, skip in zip(layers[2:], layers[1:], layers, strict=False):
            layer.previous, layer.skip = previous, skip
            if is_mutual:
                previous.next = layer
        return make_layer(scale=fg.Parameter(1.0), **{f"l{i}": x for i, x in enumerate(layers)})

    saved, loaded = build_model(), build_model()
    saved.save_weights(tmp_path / "w.npz")
    with np.load(tmp_path / "w.npz") as file:
        assert list(file) == list(saved.state_dict())
    loaded.load_weights(tmp_path / "w.npz")
    assert_states_equal(loaded.state_dict(), saved.state_dict())


def test_save_weights_writes_every_path_of_layer_in_many_attributes(tmp_path):
    names = [f"l{i}" for i in range(24)]
    make_layer(**dict.fromkeys(names, L.Linear(1, in_size=1))).save_weights(tmp_path / "w.npz")
    with np.load(tmp_path / "w.npz") as file:
        assert set(file) == {f"{name}/{key}" for name in names for key in "Wb"}


def test_load_weights_prefers_exact_name_to_npz_suffix(tmp_path):
    old, new, loaded = (L.Linear(2, in_size=2) for _ in range(3))
    old.save_weights(tmp_path / "best")  # writes best.npz
    fg.save_checkpoint(tmp_path / "best", new, None)
    loaded.load_weights(tmp_path / "best")
    assert_array_equal(loaded.W.data, new.W.data)


@pytest.mark.parametrize(("in_size", "message"), [(2, "instead of"), (None, "exceeds the limit")])
def test_load_weights_rejects_oversized_npz_before_decompression(tmp_path, in_size, message):
    np.savez_compressed(tmp_path / "w.npz", W=np.zeros((9 << 20, 2), np.float32))
    layer = L.Linear(2, nobias=True, in_size=in_size)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            layer.load_weights(tmp_path / "w.npz")
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_load_weights_accepts_any_compression_ratio_for_known_shape(tmp_path):
    np.savez_compressed(tmp_path / "w.npz", W=np.zeros(9 << 20))
    layer = make_layer(W=fg.Parameter(np.ones(9 << 20, np.float32)))
    layer.load_weights(tmp_path / "w.npz")
    assert not layer.W.data.any()


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EIO, "Input/output error")])
def test_load_weights_propagates_system_errors(tmp_path, monkeypatch, error):
    def raise_error(*arguments, **options):
        raise error

    L.Linear(1, in_size=1).save_weights(tmp_path / "w.npz")
    monkeypatch.setattr(np.lib.format, "read_array", raise_error)
    with pytest.raises(type(error)):
        L.Linear(1).load_weights(tmp_path / "w.npz")


@parametrize_formats
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif(IS_SANITIZED, reason="ASan reserves terabytes of address space")
def test_saving_streams_and_loading_raises_memory_error_near_limit(tmp_path, name):
    script = """
import resource, sys
import numpy as np, fastgrad as fg

layer = fg.Layer()
layer.W = fg.Parameter(np.ones(1, np.float32))
layer.save_weights(sys.argv[1])  # imports the libraries before the limit applies
layer.load_weights(sys.argv[1])
layer.W = fg.Parameter(np.ones(16 << 20, np.float32))
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (40 << 20),) * 2)
layer.save_weights(sys.argv[1])
try:
    layer.load_weights(sys.argv[1])
except MemoryError:
    print("MemoryError")
"""
    command, root = [sys.executable, "-c", script, tmp_path / name], Path(fg.__file__).parents[1]
    assert subprocess.check_output(command, cwd=root, text=True, timeout=60) == "MemoryError\n"
    assert (tmp_path / name).stat().st_size > 64 << 20


def test_load_state_dict_keeps_views_of_weights_tied():
    layer = L.Linear(1, nobias=True, in_size=2)
    transposed = layer.W.T
    layer.load_state_dict({"W": [[1.0], [2.0]]})
    assert transposed.data.tolist() == [[1, 2]]


@pytest.mark.parametrize("is_writable", [False, True])
def test_load_state_dict_separates_parameters_that_share_memory(is_writable):
    array = np.zeros(2)
    array.flags.writeable = is_writable
    layer = make_layer(a=fg.Parameter(array), b=fg.Parameter(array))
    state = {"a": np.array([1.0, np.nan]), "b": np.array([3.0, 4.0])}
    layer.load_state_dict(state)
    assert_states_equal(layer.state_dict(), state)
