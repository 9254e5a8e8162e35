"""The limit on the decompressed size of a file."""

from pathlib import Path

_MAX_COMPRESSION_RATIO = 100  # weights, images and text compress by less than 10
_MIN_SIZE_LIMIT = 64 << 20


def get_size_limit(path: Path) -> int:
    """Return the number of bytes that the file at `path` may decompress to."""
    return max(_MIN_SIZE_LIMIT, _MAX_COMPRESSION_RATIO * path.stat().st_size)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f"its content of at least {size:,} bytes exceeds the limit of {limit:,}, which "
            "applies to compressed files and can be avoided by decompressing the file"
        )
