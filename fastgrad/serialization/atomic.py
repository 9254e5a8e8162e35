"""Atomic file replacement: a crash leaves either the old file or the new one."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import shutil
lazy import tempfile

StrPath = str | os.PathLike[str]
_TEMPORARY_SUFFIX = ".fastgrad-draft"
_STALE_AGE_SECONDS = 3600  # a newer directory may belong to a save that is still running


def resolve_output_path(path: StrPath) -> Path:
    """Resolve the symbolic links in `path`, and raise OSError if it cannot be written."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {path}: it is a directory or a device. Pass a file name.")
    # A rename ignores the target's permissions, and os.access ignores them for the superuser.
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        message = "The file is read-only. Make it writable, or pass another path"
        raise PermissionError(errno.EACCES, message, os.fspath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such directory", os.fspath(target.parent))
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, "The directory is read-only", os.fspath(target.parent))
    return target


@contextmanager
def replace_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` unless the block raises."""
    target = resolve_output_path(path)
    _remove_stale_files(target.parent)
    try:
        # A directory, so that it also contains the temporary files of the library that writes.
        with tempfile.TemporaryDirectory(
            _TEMPORARY_SUFFIX, ".", target.parent, ignore_cleanup_errors=True
        ) as directory:
            temporary_path = Path(directory, "content")
            temporary_path.touch()
            mode = (target if target.exists() else temporary_path).stat().st_mode
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())  # otherwise a power failure can persist only the rename
            with suppress(OSError):  # some file systems have no permission bits
                temporary_path.chmod(mode)
            os.replace(temporary_path, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def _remove_stale_files(directory: Path) -> None:
    for path in directory.glob(f".*{_TEMPORARY_SUFFIX}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _STALE_AGE_SECONDS:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
