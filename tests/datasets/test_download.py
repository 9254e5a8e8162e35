import hashlib
import socket
from pathlib import Path

import pytest

from fastgrad.datasets.download import get_file


def test_get_file_downloads_once(server, capsys):
    (server.directory / "a.txt").write_bytes(b"first")
    path = get_file(server.url + "a.txt?raw=1")
    assert "100%" in capsys.readouterr().err
    (server.directory / "a.txt").unlink()
    assert get_file(server.url + "a.txt?raw=1") == path
    assert (Path(path).name, Path(path).read_bytes()) == ("a.txt", b"first")


def test_get_file_separates_urls_with_same_file_name(server):
    for name in "ab":
        (server.directory / name).mkdir()
        (server.directory / name / "data.txt").write_text(name)
    assert [Path(get_file(f"{server.url}{n}/data.txt")).read_text() for n in "ab"] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "known_hash", "cause"),
    [
        ("refused.npz", None, None, "404"),
        ("portal.npz", b"\n<!DOCTYPE html><p>Log in", None, "HTML page"),
        ("portal", b"<!-- proxy --><html>Log in", None, "HTML page"),
        ("disconnect.npz", b"half", None, "IncompleteRead"),
        ("changed.npz", b"new", "md5:" + hashlib.md5(b"old").hexdigest(), "does not match"),
    ],
)
def test_get_file_error_names_cache_path(server, name, content, known_hash, cause):
    if content:
        (server.directory / name).write_bytes(content)
    with pytest.raises(OSError, match=cause) as error:
        get_file(server.url + name, name, known_hash=known_hash)
    assert server.url + name in str(error.value)
    assert str(server.cache / name) in str(error.value)
    assert server.list_cache() == []

    (server.cache / name).write_bytes(b"old")
    assert Path(get_file(server.url + name, name, known_hash=known_hash)).read_bytes() == b"old"


def test_get_file_connection_error_names_cache_path(server):
    with socket.socket() as unconnected_socket:  # bound, but not listening
        unconnected_socket.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match=r"could not download .*save it as .*w\.npz"):
            get_file(f"http://127.0.0.1:{unconnected_socket.getsockname()[1]}/w.npz")
    assert server.list_cache() == []


def test_get_file_verifies_known_hash_of_cached_file(server):
    url, known_hash = server.url + "a.txt", "sha256:" + hashlib.sha256(b"new").hexdigest()
    server.cache.mkdir()
    (server.cache / "a.txt").write_bytes(b"old")
    with pytest.raises(OSError, match="cached file does not match sha256"):
        get_file(url, "a.txt", known_hash=known_hash)
    assert (server.cache / "a.txt").read_bytes() == b"old"
    (server.directory / "a.txt").write_bytes(b"new")
    assert Path(get_file(url, "a.txt", known_hash=known_hash)).read_bytes() == b"new"


def test_get_file_accepts_html_under_html_name(server):
    (server.directory / "page").write_bytes(b"<html>")
    assert Path(get_file(server.url + "page", "page.html")).read_bytes() == b"<html>"
