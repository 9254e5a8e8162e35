"""Downloads into the user's cache."""

import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
lazy import hashlib

lazy import pooch

from fastgrad.datasets.files import is_html


def get_file(url: str, file_name: str | None = None, *, known_hash: str | None = None) -> str:
    """Download a file unless it is in the cache, and return its path.

    The cache is the directory named by ``FASTGRAD_CACHE``, or else ``fastgrad`` in the platform's
    cache directory.

    Parameters
    ----------
    url : str
    file_name : str, optional
        The file's path within the cache. By default it is the URL's file name, in a subdirectory
        that is unique to the URL.
    known_hash : str, optional
        The file's checksum, such as ``"sha256:..."``. A cached file that does not match it is
        downloaded again. Without it, an HTML response is rejected unless the file name ends in
        ``.html`` or ``.htm``.

    Returns
    -------
    str

    Raises
    ------
    OSError
        If the download fails. Nothing is cached, and the message says where to save the file.
    """
    if file_name is None:
        directory = hashlib.sha256(url.encode()).hexdigest()[:12]
        file_name = f"{directory}/{PurePosixPath(urlsplit(url).path).name or 'download'}"
    path = _get_cache_path(file_name)
    is_cached = path.is_file()
    if is_cached and known_hash is None:
        return str(path)
    try:
        pooch.retrieve(url, known_hash, path.name, path.parent, progressbar=True)
        if known_hash is None and path.suffix.lower() not in (".htm", ".html") and is_html(path):
            path.unlink()
            raise ValueError("the server sent an HTML page. If that is expected, name it *.html.")
    except (OSError, ValueError) as error:
        if (response := getattr(error, "response", None)) is not None:
            response.close()  # pooch leaves the connection of a failed request open
        mismatch = f"the cached file does not match {known_hash}, and " if is_cached else ""
        raise OSError(
            f"get_file: {mismatch}could not download {url}. Try again, or download it manually "
            f"and save it as {path}. The cause: {error}"
        ) from error
    return str(path)


def read_download[T](
    parse: Callable[[Path], T], url: str, file_name: str, known_hash: str | None = None
) -> T:
    """Return ``parse(path)`` of a cached download, and evict the file if it is damaged.

    `parse` must raise ValueError only for a damaged file. It alone validates a cached file, which
    the user may have recompressed; `known_hash` applies to the download.
    """
    path = _get_cache_path(file_name)
    is_cached = path.is_file()
    if not is_cached:
        get_file(url, file_name, known_hash=known_hash)
    try:
        return parse(path)
    except ValueError as error:
        if is_cached and isinstance(error, UnicodeError):  # the user can convert it
            raise
        path.unlink(missing_ok=True)
        raise ValueError(f"{error} It was removed from the cache; rerun to download it.") from error


def _get_cache_path(file_name: str) -> Path:
    cache = Path(os.environ.get("FASTGRAD_CACHE") or pooch.os_cache("fastgrad"))
    return cache.expanduser().absolute() / file_name
