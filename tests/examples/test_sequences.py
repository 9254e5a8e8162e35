import importlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

import fastgrad.functions as F

TEXT = "the quick brown fox jumps over the lazy dog. " * 20
pretrained = pytest.mark.skipif(
    not os.environ.get("FASTGRAD_TEST_PRETRAINED"), reason="set FASTGRAD_TEST_PRETRAINED=1"
)


@pytest.fixture
def import_example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(TEXT)
    return str(path)


def test_sine_lstm_forecasts_wave(import_example, tmp_path):
    plot = tmp_path / "wave.png"
    error = import_example("sine_lstm").main(
        ["--epochs", "20", "--hidden", "16", "--plot", str(plot)]
    )
    assert error < 0.02  # a forecast of 0 has the error 0.5
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_char_transformer_memorizes_sentence(import_example, text, capsys):
    options = "--steps 150 --width 32 --context 16 --lr 0.01 --sample 40"
    losses = import_example("char_transformer").main([text, *options.split()])
    assert losses[0] == pytest.approx(np.log(len(set(TEXT))), rel=0.05)
    assert losses[-1] < 0.3
    assert "quick brown fox" in capsys.readouterr().out


def assert_matches_transformers(gpt2, name, ids):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    peer = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    expected = peer(torch.tensor(ids), labels=torch.tensor(ids))
    expected.loss.backward()
    model = gpt2.load_model(name)
    logits = model(ids)
    F.softmax_cross_entropy(logits[:, :-1], ids[:, 1:]).backward()
    np.testing.assert_allclose(logits.data, expected.logits.detach(), rtol=0, atol=1e-3)

    gradients = {key: param.grad.numpy() for key, param in peer.named_parameters()}
    gradients = gpt2.convert_state(gradients, len(model.blocks))
    for param in model.params():
        param.data = param.grad.data
    errors = {}
    for path, gradient in model.state_dict().items():
        # A key's bias adds a constant to a query's scores, so its true gradient is 0.
        scale = np.linalg.norm(gradients[path.replace("key/b", "query/b")])
        errors[path] = np.linalg.norm(gradient - gradients[path]) / scale
    assert max(errors.values()) < 1e-3, errors


@pretrained
def test_distilgpt2_matches_transformers(import_example):
    gpt2, name = import_example("gpt2"), "distilbert/distilgpt2"
    pytest.importorskip("tokenizers")
    tokenizer = gpt2.load_tokenizer(name)
    ids = tokenizer.encode((Path(__file__).parents[2] / "LICENSE").read_text()).ids
    assert_matches_transformers(gpt2, name, np.reshape(ids[:140], (2, 70)))


def test_gpt2_load_tokenizer_encodes_and_decodes(import_example, tmp_path):
    pytest.importorskip("tokenizers")
    pytest.importorskip("huggingface_hub")
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
    config = {"version": "1.0", "pre_tokenizer": byte_level, "decoder": byte_level, "model": model}
    (tmp_path / "tokenizer.json").write_text(json.dumps(config))
    tokenizer = import_example("gpt2").load_tokenizer(tmp_path)
    assert tokenizer.encode("abba").ids == [2, 1, 0]
    assert tokenizer.decode([2, 1, 0]) == "abba"


@pretrained
def test_gpt2_generates_and_fine_tunes(import_example, text, capsys):
    options = ["--prompt", "one, two, three, four,", "--tokens", "1", "--temperature", "0"]
    losses = import_example("gpt2").main(
        [*options, "--text", text, "--steps", "4", "--length", "16"]
    )
    assert capsys.readouterr().out.startswith("one, two, three, four, five")
    assert losses[-1] < 0.7 * losses[0]
