import os
import shutil

import numpy as np
import pooch
import pytest
from PIL import Image

import fastgrad as fg
import fastgrad.functions as F
from fastgrad.parameters.search import get_params_by_path
from tests.dezero_peer import import_dezero


@pytest.fixture
def dezero(monkeypatch):
    dezero = import_dezero()
    conv = dezero.layers.Conv2d

    def make_conv(*arguments, **options):
        # DeZero's ResNet passes in_channels first, which its own Conv2d does not take.
        return conv(*(arguments[1:] if len(arguments) == 5 else arguments), **options)

    layers = type("Layers", (), vars(dezero.layers) | {"Conv2d": make_conv})
    monkeypatch.setattr(dezero.models, "L", layers)
    monkeypatch.setattr(np, "savez_compressed", np.savez)  # for speed
    return dezero


@pytest.mark.parametrize("name", ["VGG16", "ResNet50"])
def test_pretrained_model_loads_dezero_weights(dezero, name, tmp_path, monkeypatch):
    x = np.random.randn(2, 3, 40, 40).astype(np.float32)
    peer = getattr(dezero.models, name)()
    with dezero.no_grad():
        peer(x)
        for param in peer.params():
            noise = 0.1 * np.random.rand(*param.shape) if param.ndim == 1 else 0
            param.data = (param.data + noise).astype(np.float32)
        with dezero.test_mode():
            expected = peer(x).data
    peer.save_weights(str(tmp_path / "saved.npz"))

    def retrieve(url, known_hash, file_name, directory, progressbar):
        assert url.endswith(f"/v0.1/{name.lower()}.npz")
        directory.mkdir(parents=True)
        shutil.move(tmp_path / "saved.npz", directory / file_name)

    monkeypatch.setattr(pooch, "retrieve", retrieve)
    monkeypatch.setenv("FASTGRAD_CACHE", str(tmp_path))
    model = getattr(fg.models, name)(pretrained=True)
    shutil.rmtree(tmp_path / "weights")
    with fg.test_mode():
        np.testing.assert_allclose(model(x).data, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["ResNet101", "ResNet152"])
def test_deep_resnet_paths_match_dezero(dezero, name):
    expected = {}
    getattr(dezero.models, name)()._flatten_params(expected)
    assert get_params_by_path(getattr(fg.models, name)()).keys() == expected.keys()


def test_pretrained_model_evicts_only_damaged_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTGRAD_CACHE", str(tmp_path))
    path = tmp_path / "weights/vgg16.npz"
    path.parent.mkdir()
    np.savez(path, W=np.ones(2))
    with pytest.raises(ValueError, match="does not match the model"):
        fg.models.VGG16(pretrained=True)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"truncated.*removed from the cache"):
        fg.models.VGG16(pretrained=True)
    assert not path.exists()


def test_vgg_preprocess_applies_exif_orientation_and_bit_depth(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3  # a rotation by 180 degrees
    Image.fromarray(np.uint16([[0, 257 * 100]])).save(tmp_path / "image.png", exif=exif)
    with Image.open(tmp_path / "image.png") as image:
        x = fg.models.VGG16.preprocess(image, size=None)
    np.testing.assert_allclose(x[0, 0], [100 - 103.939, -103.939], rtol=1e-5)


def test_resnet_rejects_unknown_depth():
    with pytest.raises(ValueError, match="50, 101 or 152, not 34"):
        fg.models.ResNet(34)


def test_vgg_preprocess_subtracts_bgr_mean():
    x = fg.models.VGG16.preprocess(Image.new("RGBA", (9, 9), (200, 100, 0, 255)), size=(4, 3))
    assert (x.shape, x.dtype) == ((3, 3, 4), np.float32)
    np.testing.assert_allclose(x[:, 0, 0], [-103.939, 100 - 116.779, 200 - 123.68], rtol=1e-6)


def run_torch_resnet18(state, x, training):
    from torch.nn import functional

    def apply_conv_and_norm(x, conv, norm, stride=1):
        W = state[f"{conv}.weight"]
        x = functional.conv2d(x, W, stride=stride, padding=W.shape[-1] // 2)
        parts = [
            state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        ]
        return functional.batch_norm(x, *parts, training=training)

    x = functional.max_pool2d(apply_conv_and_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for prefix in [f"layer{stage}.{block}." for stage in (1, 2, 3, 4) for block in (0, 1)]:
        stride = 2 if prefix + "downsample.0.weight" in state else 1
        h = apply_conv_and_norm(
            apply_conv_and_norm(x, prefix + "conv1", prefix + "bn1", stride).relu(),
            prefix + "conv2",
            prefix + "bn2",
        )
        x = (
            h
            + (
                x
                if stride == 1
                else apply_conv_and_norm(x, prefix + "downsample.0", prefix + "downsample.1", 2)
            )
        ).relu()
    return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


@pytest.mark.skipif(
    os.environ.get("FASTGRAD_TEST_PRETRAINED") != "1", reason="set FASTGRAD_TEST_PRETRAINED=1"
)
@pytest.mark.parametrize("training", [False, True])
def test_resnet18_agrees_with_pytorch(training):
    torch = pytest.importorskip("torch")
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    arrays = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    x, t = np.random.randn(2, 3, 112, 112).astype(np.float32), np.array([3, 500])
    state = {key: torch.tensor(values) for key, values in arrays.items()}
    trained = [key for key in state if key.endswith(("weight", "bias"))]
    for key in trained:
        state[key].requires_grad = True
    expected = run_torch_resnet18(state, torch.tensor(x), training)
    torch.nn.functional.cross_entropy(expected, torch.tensor(t)).backward()

    model = fg.models.ResNet18()
    model.load_state_dict(model.from_timm(arrays))
    with fg.using_config("train", training):
        logits = model(x)
    F.softmax_cross_entropy(logits, t).backward()

    np.testing.assert_allclose(logits.data, expected.detach().numpy(), rtol=0, atol=1e-3)
    params = get_params_by_path(model)
    for path, gradient in model.from_timm({k: state[k].grad.numpy() for k in trained}).items():
        error = np.linalg.norm(params[path].grad.data - gradient)
        assert error <= 1e-3 * np.linalg.norm(gradient), path
