import gzip
import struct

import numpy as np
import pytest

from fastgrad.datasets import read_idx

VALID = struct.pack(">4B2I6B", 0, 0, 8, 2, 2, 3, *range(6))
COMPRESSED = gzip.compress(VALID)
OVERSIZED_HEADER = struct.pack(">4B2I", 0, 0, 8, 2, 10**6, 10**6)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("code", "struct_code"), [*zip([8, 9, 11, 12, 13, 14], "Bbhifd", strict=True)]
)
def test_read_idx_supports_every_dtype(tmp_path, compress, code, struct_code):
    content = struct.pack(f">4B2I6{struct_code}", 0, 0, code, 2, 2, 3, *range(6))
    (tmp_path / "f").write_bytes(compress(content))
    values = read_idx(tmp_path / "f")
    np.testing.assert_array_equal(
        values, np.arange(6, dtype=struct_code).reshape(2, 3), strict=True
    )
    assert values.flags.writeable


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (VALID + b"\0", "more data"),
        (b"<html><body>Not found", "HTML page"),
        (b"PK\x03\x04", "not an IDX header"),
        (OVERSIZED_HEADER, "truncated"),
        (gzip.compress(OVERSIZED_HEADER), "exceeds the limit"),
        (COMPRESSED[:-8] + bytes(4) + COMPRESSED[-4:], "CRC"),
    ],
)
def test_read_idx_error_names_invalid_file(tmp_path, content, cause):
    (tmp_path / "digits.gz").write_bytes(content)
    with pytest.raises(ValueError, match=rf"digits\.gz.*{cause}.*Replace it"):
        read_idx(tmp_path / "digits.gz")


@pytest.mark.parametrize("content", [VALID, COMPRESSED])
def test_read_idx_rejects_truncation_at_every_length(tmp_path, content):
    for length in range(len(content)):
        (tmp_path / "f").write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            read_idx(tmp_path / "f")
