"""Refusing, before they start, jobs that cannot fit in memory."""

import os

from jaxboost.search.plan import default_device


class TooLargeError(MemoryError, ValueError):
    """The job would not fit in memory, and was not started."""


def require_memory(needed: int, what: str, cure: str) -> None:
    """Refuse a job that needs more bytes than the default device has."""
    available = memory_size()
    if needed > available:
        raise TooLargeError(
            f"{what} needs {needed / 1e9:.1f} GB, but the device has {available / 1e9:.1f} GB. {cure}"
        )


def memory_size() -> int:
    """The bytes of memory that the default device has."""
    statistics = default_device().memory_stats() or {}
    if "bytes_limit" in statistics:
        return int(statistics["bytes_limit"])
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**40
