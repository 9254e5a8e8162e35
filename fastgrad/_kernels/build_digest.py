"""A digest of the Cython sources, to detect stale binaries. `setup.py` runs this file too."""

import os
import sys
import zlib

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
DIGEST_PATH = os.path.join("_kernels", f"{sys.implementation.cache_tag}.digest")


def list_cython_sources() -> list[str]:
    return sorted(
        os.path.join(directory, name)
        for directory, _, names in os.walk(PACKAGE)
        for name in names
        if name.endswith((".pyx", ".pxi", ".pxd"))
    )


def compute_digest() -> str:
    checksum = 0
    for path in list_cython_sources():
        with open(path, "rb") as file:
            checksum = zlib.crc32(file.read(), checksum)
    return f"{checksum:08x}"


def check_binaries() -> None:
    """Refuse to run without binaries or, in a checkout, with ones older than their sources."""
    root, digest_path = os.path.dirname(PACKAGE), os.path.join(PACKAGE, DIGEST_PATH)
    if not os.path.exists(digest_path):
        problem = "has not been compiled for this Python"
    elif not os.path.exists(os.path.join(root, "setup.py")):
        return
    else:
        with open(digest_path, encoding="ascii") as file:
            if file.read() == compute_digest():
                return
        problem = "was compiled from sources that have since changed"
    raise ImportError(f"fastgrad in {PACKAGE} {problem}. Run `pip install .` in its checkout.")
