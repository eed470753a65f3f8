"""Sharing work among a CPU's cores. NumPy, and XLA in a loop of small steps, each use only one."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

T = TypeVar("T")
R = TypeVar("R")

_MAX_THREADS = 16


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def in_threads(function: Callable[[T], R], arguments: Sequence[T], most: int = _MAX_THREADS) -> list[R]:
    """`map` on up to `most` threads, under the caller's JAX settings."""
    threads = min(thread_count(), most, len(arguments))
    if threads <= 1:
        return list(map(function, arguments))
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]

    def in_thread(argument: T) -> R:
        with jax.enable_x64(x64), jax.default_device(device):  # a thread inherits neither
            return function(argument)

    with ThreadPoolExecutor(threads) as pool:
        try:
            results = pool.map(in_thread, arguments)
        except RuntimeError:  # a pool takes no work once the main thread has ended
            results = map(function, arguments)
        return list(results)


def concurrent_programs(device: jax.Device | None) -> int:
    """One for each core of a CPU. An accelerator is filled by one.

    So is a mesh (None), whose devices exchange sums and must all run their programs in one order.
    """
    return thread_count() if device is not None and device.platform == "cpu" else 1
