"""`jit` for the library's own functions, which keeps a bounded number of programs and refuses a forked child.

JAX keeps a function's programs for as long as the function lives. Each holds memory mappings, from a few to
thousands, and a process that passes Linux's limit of 65,530 crashes in the compiler. So each set of argument
shapes gets its own copy of the function here, and dropping a copy frees its programs and nobody else's.
"""

import collections
import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized  # the public functions all start a back end

MAX_MAPPINGS = 12_000
"""The most memory mappings that the library's programs may hold together."""

_LEAST_MAPPINGS = 16  # charged to every copy, which bounds their number on any device and system
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
_MAPS, _THREADS = Path("/proc/self/maps"), Path("/proc/self/task")


@dataclasses.dataclass
class _Copy:
    """A function under `jax.jit`, for one set of shapes."""

    jitted: Any
    mappings: int = _LEAST_MAPPINGS


class _Thread(threading.local):
    calling: _Copy | None = None
    mappings_before = 0


_copies: collections.OrderedDict[Any, _Copy] = collections.OrderedDict()  # the least recently used first
_lock = threading.RLock()
_thread = _Thread()


class jit:
    """`jax.jit(function, **options)`, for a function that is defined once and closes over no traced value."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = function, options
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        copy, outer = self._copy_for(args, kwargs), _thread.calling
        _thread.calling = copy
        try:
            return copy.jitted(*args, **kwargs)
        finally:
            _thread.calling = outer

    def lower(self, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        return self._copy_for(args, kwargs).jitted.lower(*args, **kwargs)

    def eval_shape(self, *args: Any, **kwargs: Any) -> Any:
        return self._copy_for(args, kwargs).jitted.eval_shape(*args, **kwargs)

    def has_run(self, *args: Any, **kwargs: Any) -> bool:
        """Whether a program for arguments of this structure and these shapes is kept."""
        return self._copy_for(args, kwargs).jitted._cache_size() > 0

    @contextlib.contextmanager
    def compiling(self, *args: Any, **kwargs: Any) -> Iterator[Callable[[], bool]]:
        """Compile for a later call on another thread, during this context. Gives a test for "still at it".

        The arguments may be only shapes. They are traced here, under the caller's settings.
        """
        copy = self._copy_for(args, kwargs)
        lowered = copy.jitted.lower(*args, **kwargs)

        def compile_it() -> None:
            _thread.calling = copy
            with contextlib.suppress(Exception):  # the call will raise it
                lowered.compile()

        thread = threading.Thread(target=compile_it)
        with contextlib.suppress(RuntimeError):  # no thread starts once the main one has ended
            thread.start()
        yield thread.is_alive
        if thread.is_alive():
            thread.join()

    def _cache_size(self) -> int:
        """The number of programs that are kept, under JAX's name for it."""
        with _lock:
            return sum(copy.jitted._cache_size() for key, copy in _copies.items() if key[0] is self)

    def _copy_for(self, args: Any, kwargs: Any) -> _Copy:
        require_unforked()
        # The key only groups programs for dropping. `jax.jit` still tells types and static values apart.
        leaves, structure = jax.tree_util.tree_flatten((args, kwargs))
        key = (self, structure, *[getattr(leaf, "shape", ()) for leaf in leaves])
        with _lock:
            copy = _copies.get(key)
            if copy is None:
                copy = _copies[key] = _Copy(jax.jit(_duplicate(self._function), **self._options))
                _drop_oldest()
            else:
                _copies.move_to_end(key)
        return copy


def _duplicate(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def _drop_oldest() -> None:
    with _lock:
        total = sum(copy.mappings for copy in _copies.values())
        while total > MAX_MAPPINGS:
            total -= _copies.popitem(last=False)[1].mappings


def count_mappings() -> int:
    """The memory mappings of this process, or 0 on a system that does not list them."""
    try:
        return _MAPS.read_bytes().count(b"\n")
    except OSError:
        return 0


def _before_compiling(event: str, *_: Any, **__: Any) -> None:
    if event == _COMPILE_EVENT and _thread.calling is not None:
        _thread.mappings_before = count_mappings()


def _after_compiling(event: str, *_: Any, **__: Any) -> None:
    if event == _COMPILE_EVENT and _thread.calling is not None:
        _thread.calling.mappings += max(count_mappings() - _thread.mappings_before, _LEAST_MAPPINGS)
        _drop_oldest()


jax.monitoring.register_scalar_listener(_before_compiling)
jax.monitoring.register_event_duration_secs_listener(_after_compiling)


class _Fork:
    parent_had_started = False
    # For an import that comes after the fork: a back end has threads, and a child inherits none.
    is_stranded = backends_are_initialized() and _THREADS.is_dir() and len(os.listdir(_THREADS)) == 1


def require_unforked() -> None:
    """Raise in a process that was forked after JAX had started, where any computation could hang."""
    if _Fork.is_stranded:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX cannot run in it. Start workers with "
            'multiprocessing\'s "spawn" or "forkserver" method, or fork before the first fit or prediction. '
            "Importing jaxboost and loading a model before the fork are safe."
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        # Asked in the parent, since it takes a lock that the child could inherit held.
        before=lambda: setattr(_Fork, "parent_had_started", backends_are_initialized()),
        after_in_child=lambda: setattr(_Fork, "is_stranded", _Fork.parent_had_started),
    )


def eagerly() -> AbstractContextManager[Any]:
    """A context in which work on concrete values is done at once, even while a caller is being traced."""
    require_unforked()
    return jax.core.eval_context()
