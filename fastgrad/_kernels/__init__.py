"""Kernels on plain arrays, and their runtime. Nothing here depends on `Variable`."""

from fastgrad._kernels.build_digest import check_binaries

check_binaries()
