"""Refusing, before they start, jobs that cannot fit in memory."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from jaxboost._backend.tuning import default_device

_ALWAYS_FITS = 2**26
"""Asking the system costs more than a small fit does, and the compiler alone takes more than this."""

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For versions 2 and 1 of Linux's control groups, by controller: the limit, the usage, and its file cache.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", ("inactive_file", "active_file")),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
}


class TooLargeError(MemoryError, ValueError):
    """The job would not fit in memory, and was not started."""


def fits_in_memory(needed: int) -> bool:
    return needed <= _ALWAYS_FITS or needed <= memory_size()


def require_memory(needed: int, what: str, cure: str) -> None:
    """Refuse a job that needs more bytes than the default device has free."""
    if not fits_in_memory(needed):
        free = f"the device has {memory_size() / 1e9:.1f} GB free"
        raise TooLargeError(f"{what} needs {needed / 1e9:.1f} GB, but {free}. {cure}")


def memory_size() -> int:
    """The bytes that this process can still take on the default device."""
    statistics = default_device().memory_stats() or {}
    if "bytes_limit" in statistics:
        return int(statistics["bytes_limit"] - statistics["bytes_in_use"])
    return max(0, min(psutil.virtual_memory().available, *_room_under_limits(), 2**62))


def _room_under_limits() -> Iterator[int]:
    """What is left under `ulimit -v`, and in each control group, such as a container, around the process."""
    if not psutil.LINUX:
        return
    process = psutil.Process()
    if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        yield limit - process.memory_info().vms
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        limit_file, usage_file, cache_fields = _GROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for group in (_GROUPS / controller / part for part in (own, *own.parents)):
            try:
                room = int((group / limit_file).read_text()) - int((group / usage_file).read_text())
            except (OSError, ValueError):  # a container sees only its own group, and "max" is no limit
                continue
            stat = group / "memory.stat"
            fields = dict(map(str.split, stat.read_text().splitlines())) if stat.exists() else {}
            yield room + sum(int(fields.get(name, 0)) for name in cache_fields)
