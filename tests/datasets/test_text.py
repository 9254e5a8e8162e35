import gzip
import hashlib

import pytest

from fastgrad.datasets import ImageNet, Shakespear

LABELS = "imagenet1000_clsidx_to_labels.txt"


@pytest.mark.parametrize("content", ["abé\nba", "abé\r\nba", "abé\rba", "\ufeffabé\nba"])
def test_shakespear_numbers_characters_by_first_occurrence(tmp_path, content):
    (tmp_path / "input.txt").write_bytes(content.encode())
    for root in (tmp_path, tmp_path / "input.txt"):
        text = Shakespear(root=root)
        assert (text.data.tolist(), text.label.tolist()) == ([0, 1, 2, 3, 1], [1, 2, 3, 1, 0])
        assert text.id_to_char == {0: "a", 1: "b", 2: "é", 3: "\n"}
        assert text.char_to_id["é"] == 2


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le", "utf-32"])
def test_other_encoding_error_says_to_save_as_utf8(server, encoding):
    server.cache.mkdir()
    (server.cache / LABELS).write_text("{0: 'café'}", encoding=encoding)
    for read in ImageNet.labels, lambda: Shakespear(root=server.cache / LABELS):
        with pytest.raises(UnicodeError, match=rf"{LABELS}.*Save it as UTF-8\.$"):
            read()
    assert server.list_cache() == [LABELS]


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"<html>", "HTML")])
def test_shakespear_rejects_empty_or_html_file(tmp_path, content, cause):
    (tmp_path / "input.txt").write_bytes(content)
    with pytest.raises(ValueError, match=rf"input\.txt as UTF-8 text.*{cause}"):
        Shakespear(root=tmp_path)


def test_shakespear_limits_decompressed_size(tmp_path):
    (tmp_path / "input.txt").write_bytes(gzip.compress(b"a" * (1 << 20)) * 100)
    with pytest.raises(ValueError, match="exceeds the limit of 67,108,864"):
        Shakespear(root=tmp_path)


def test_shakespear_verifies_download_and_cached_file(server, monkeypatch):
    (server.directory / "input.txt").write_text("to be")
    with pytest.raises(OSError, match="does not match"):
        Shakespear()
    assert server.list_cache() == []
    monkeypatch.setattr(Shakespear, "_sha256", hashlib.sha256(b"to be").hexdigest())
    (server.cache / "shakespear.txt").write_text("Please log in")
    assert len(Shakespear()) == 4


def test_imagenet_labels_downloads_file(server):
    (server.directory / LABELS).write_text("{0: 'tench, Tinca',\n 1: \"potter's wheel\"}")
    assert ImageNet.labels() == {0: "tench, Tinca", 1: "potter's wheel"}


@pytest.mark.parametrize(
    "content",
    ["{0: str(1)}", "{0: 'a',", "['a']", "{0: 'a', 2: 'c'}", "{0: 1}", "-" * 10**5, "a" * 2**21],
    ids=lambda content: content[:16],
)
def test_imagenet_labels_rejects_and_evicts_invalid_file(server, content):
    (server.directory / LABELS).write_text(content)
    with pytest.raises(ValueError, match=LABELS):
        ImageNet.labels()
    assert server.list_cache() == []
