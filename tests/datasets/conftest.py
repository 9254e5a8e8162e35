import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

from fastgrad import datasets


class Handler(SimpleHTTPRequestHandler):
    def send_header(self, keyword, value):
        if keyword == "Content-Length" and "disconnect" in self.path:
            value = str(int(value) + 100)
        super().send_header(keyword, value)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve `directory` on loopback, point every data set at it, and start with an empty cache."""
    directory, cache = tmp_path / "served", tmp_path / "cache"
    directory.mkdir()
    monkeypatch.setenv("FASTGRAD_CACHE", str(cache))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as http:
        url = f"http://127.0.0.1:{http.server_port}/"
        for name in ("MNIST", "FashionMNIST", "CIFAR10", "CIFAR100", "Shakespear", "ImageNet"):
            dataset = getattr(datasets, name)
            monkeypatch.setattr(dataset, "_url", url + dataset._url.rpartition("/")[2])
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(
            url=url,
            directory=directory,
            cache=cache,
            list_cache=lambda: [path.name for path in cache.rglob("*") if path.is_file()],
        )
        http.shutdown()
