"""The default thread count."""

import os

_CGROUP_ROOT = "/sys/fs/cgroup"


def _read_words(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().split()
    except OSError:
        return []


def read_cgroup_quotas(
    root: str = _CGROUP_ROOT, membership: str = "/proc/self/cgroup"
) -> list[int]:
    """Return the CPU limits, in whole cores, of this process's cgroups and their ancestors."""
    directories = {""}
    for line in _read_words(membership):
        parts = line.split(":", 2)[-1].split("/")
        directories.update("/".join(parts[: depth + 1]) for depth in range(len(parts)))
    limits = [_read_words(f"{root}{directory}/cpu.max") for directory in directories] + [
        _read_words(f"{root}/cpu{directory}/cpu.cfs_quota_us")
        + _read_words(f"{root}/cpu{directory}/cpu.cfs_period_us")
        for directory in directories
    ]
    return [
        max(1, int(limit[0]) // int(limit[1]))
        for limit in limits
        if len(limit) == 2 and limit[0].isdecimal()
    ]


def get_default_thread_count() -> int:
    """Return the least of the usable cores, the container's quota and ``OMP_NUM_THREADS``."""
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    limit = [int(requested)] if requested.isdecimal() and int(requested) > 0 else []
    return min([os.process_cpu_count() or 1, *read_cgroup_quotas(), *limit])
