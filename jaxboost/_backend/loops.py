"""Scalar loops over mutable arrays, which XLA compiles into one function for a CPU.

Array operations do the same work whatever the data. A loop can follow it: it can visit a node's own rows
and skip an empty bin. Inside a `kernel`, a `Buffer` is read and written in place, and `loop`, `repeat` and
`when` carry every buffer along. Such code runs anywhere, but is fast only where `Tuning.runs_kernels`.
It must not sort or scatter. Two kernels never run at once, as XLA gives them the same scratch memory.

Example:
    >>> @kernel
    ... def count(codes, rows):
    ...     counts = Buffer(jnp.zeros(3, jnp.int32))
    ...     loop(0, rows, lambda row: counts.add(at(codes, row), 1))
    ...     return counts.array
    >>> count(jnp.array([2, 0, 2, 1]), 3).tolist()
    [1, 0, 2]
"""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


_LARGE_BYTES = 2**15


class _Kernel(threading.local):
    buffers: list["Buffer"]
    depth = 0  # of loops
    is_tight = False


_kernel = _Kernel()


def kernel(function: Function) -> Function:
    """Let `function` make buffers. Each of its outermost loops is compiled as one piece, for one core."""

    @functools.wraps(function)
    def with_buffers(*args: Any) -> Any:
        _kernel.buffers, _kernel.depth, _kernel.is_tight = [], 0, False
        try:
            return function(*args)
        finally:
            del _kernel.buffers

    return cast(Function, with_buffers)


def _call(jitted: Callable[..., T], *args: Any, **attributes: str) -> T:
    """A call that XLA keeps as one, with `attributes`."""
    leaves, structure = jax.tree.flatten(jitted(*args))
    leaves[0] = set_xla_metadata(leaves[0], inlineable="false", **attributes)
    return jax.tree.unflatten(structure, leaves)


def _access(operation: Callable[..., Array], array: Array, *args: Any) -> Array:
    """XLA breaks up a loop in which two operations on large arrays could run at once, but for calls."""
    if _kernel.depth and not _kernel.is_tight and array.size * array.dtype.itemsize >= _LARGE_BYTES:
        return _call(operation, array, *args)
    return operation.__wrapped__(array, *args)  # type: ignore[attr-defined]


@functools.partial(jax.jit, static_argnums=(2, 3))
def _read(array: Array, corner: list[Array], sizes: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    return lax.reshape(lax.dynamic_slice(array, corner, sizes, allow_negative_indices=False), shape)


@functools.partial(jax.jit, static_argnums=(2, 3, 5))
def _write(array: Array, corner: list[Array], sizes: Any, shape: Any, value: Array, adds: bool) -> Array:
    value = lax.convert_element_type(value, array.dtype)
    value = lax.reshape(value, sizes) if value.ndim else lax.broadcast(value, sizes)
    if adds:
        value = lax.add(lax.dynamic_slice(array, corner, sizes, allow_negative_indices=False), value)
    return lax.dynamic_update_slice(array, value, corner, allow_negative_indices=False)


class Span(NamedTuple):
    """`size` places along an axis, from `start` on."""

    start: Any
    size: int


def index(value: Any) -> Array:
    """`value` as the unsigned type of every index and counter here, which needs no test for a sign."""
    return lax.convert_element_type(value, np.uint32) if isinstance(value, Array) else np.uint32(value)  # type: ignore[return-value]


def _locate(shape: tuple[int, ...], place: Any) -> tuple[list[Array], tuple[int, ...], tuple[int, ...]]:
    """The corner and the sizes of a block, and its shape without the axes that have a plain index."""
    place = [*place, *[slice(None)] * (len(shape) - len(place))]
    place = [
        Span(0, size) if isinstance(part, slice) else part for part, size in zip(place, shape, strict=True)
    ]
    corner = [index(part.start if isinstance(part, Span) else part) for part in place]
    sizes = [part.size if isinstance(part, Span) else 1 for part in place]
    return corner, tuple(sizes), tuple(part.size for part in place if isinstance(part, Span))


def at(array: Array, *place: Any) -> Array:
    """`array[place]`, for indexes, spans and `slice(None)`. A place past the end is moved back inside."""
    return _access(_read, array, *_locate(array.shape, place))


def pack(values: Iterable[Any]) -> Array:
    """Whole numbers and flags as one row of a table."""
    return lax.concatenate([lax.broadcast(index(value), (1,)) for value in values], 0)


def unpack(table: Array, row: Array) -> list[Array]:
    return [at(table, row, i) for i in range(table.shape[1])]


class Buffer:
    """A mutable array, indexed like `at`. Make it at the top of a kernel, outside all loops."""

    def __init__(self, array: Any) -> None:
        self.array: Array = jnp.asarray(array)
        _kernel.buffers.append(self)

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...], dtype: Any = np.uint32) -> "Buffer":
        return cls(jnp.zeros(shape, dtype))

    def __getitem__(self, place: Any) -> Array:
        if _kernel.is_tight:
            self.hold()
            return at(self.array, *_as_tuple(place))
        # Unless it sees that a read ends before the next write, XLA copies the whole array in between.
        self.array, value = lax.optimization_barrier((self.array, at(self.array, *_as_tuple(place))))
        return value

    def hold(self) -> None:
        """Make later writes wait for the loop at hand, so that it may read `array` directly."""
        self.array = lax.optimization_barrier(self.array)

    def set(self, place: Any, value: Any, adds: bool = False) -> None:
        block = _locate(self.array.shape, _as_tuple(place))
        self.array = _access(_write, self.array, *block, jnp.asarray(value), adds)

    __setitem__ = set

    def add(self, place: Any, amount: Any) -> None:
        self.set(place, amount, adds=True)


def _as_tuple(place: Any) -> tuple[Any, ...]:
    return place if isinstance(place, tuple) and not isinstance(place, Span) else (place,)


def _while(
    goes_on: Callable[[Array, T], Array], body: Callable[[Array, T], T], start: Any, value: T
) -> tuple[Array, T]:
    """A loop with a counter, which carries the kernel's buffers. Gives the last counter and value."""
    buffers = _kernel.buffers

    def restore(arrays: list[Array]) -> None:
        for buffer, array in zip(buffers, arrays, strict=True):
            buffer.array = array

    def step(state: tuple[Array, T, list[Array]]) -> tuple[Array, T, list[Array]]:
        restore(state[2])
        value = body(state[0], state[1])
        return lax.add(state[0], index(1)), value, [buffer.array for buffer in buffers]

    def run(*state: Any) -> tuple[Array, T, list[Array]]:
        _kernel.depth += 1
        try:
            return lax.while_loop(lambda state: goes_on(state[0], state[1]), step, state)
        finally:
            _kernel.depth -= 1

    state = index(start), value, [buffer.array for buffer in buffers]
    # XLA gives small loops this mark by itself, and emits what has it whole. It may refuse the outermost,
    # if a large array must first be copied.
    end, value, arrays = (
        run(*state) if _kernel.depth > 1 else _call(jax.jit(run), *state, xla_cpu_small_call="true")
    )
    restore(arrays)
    return end, value


def loop(start: Any, stop: Any, body: Callable[..., Any], value: Any = None) -> Any:
    """`body(i)` for `i` in `range(start, stop)`; or, given a first value, `value = body(i, value)`."""
    stop = index(stop)
    return _while(
        lambda i, _: lax.lt(i, stop), body if value is not None else lambda i, _: body(i), start, value
    )[1]


def tight_loop(start: Any, stop: Any, body: Callable[..., Any], value: Any = None) -> Any:
    """A `loop` whose reads are fused with what uses them, which is faster.

    Its body must not read a buffer that it writes, but by `add`. It must have at most eight fused
    operations, or each of those on large arrays must depend on the one before.
    """

    def tight_body(*args: Any) -> Any:
        _kernel.is_tight = True
        value = body(*args)
        _kernel.is_tight = False
        return value

    return loop(start, stop, tight_body, value)


def repeat(condition: Callable[[T], Array], body: Callable[[T], T], value: T) -> T:
    """`value = body(value)` while `condition(value)`, which must read no buffer."""
    return _while(lambda _, value: condition(value), lambda _, value: body(value), 0, value)[1]


def when(condition: Array, body: Callable[[], T], otherwise: Any = None) -> T:
    """`body()` if `condition`, else `otherwise`. It is a loop, as `lax.cond` would copy the buffers."""
    return _while(lambda i, _: lax.lt(i, index(condition)), lambda *_: body(), 0, otherwise)[1]


def first_where(start: Any, test: Callable[[Array], Array]) -> Array:
    """The first index from `start` on that passes `test`. One must."""
    return _while(lambda _, found: ~found, lambda i, _: test(i), start, jnp.bool(False))[0] - 1
