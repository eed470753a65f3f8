"""Scalar loops over mutable arrays, which XLA compiles into one function for a CPU.

Array operations do the same work whatever the data. A loop can follow it: it can visit a node's own rows
and skip an empty bin. Inside a `kernel`, a `Buffer` is read and written in place, and `loop`, `repeat` and
`when` carry every buffer along. Such code runs anywhere, but is fast only on a CPU.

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
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


class _Kernel(threading.local):
    buffers: list["Buffer"]


_kernel = _Kernel()


def kernel(function: Function) -> Function:
    """Compile `function` of pytrees of arrays as one piece, for one core. It must not sort or call out."""

    @functools.wraps(function)
    def with_buffers(*args: Any) -> Any:
        _kernel.buffers = []
        try:
            return function(*args)
        finally:
            del _kernel.buffers

    def call(*args: Any) -> Any:
        # XLA gives this mark to small loops by itself. It emits a marked call whole, not an operation at a time.
        (first, *rest), structure = jax.tree.flatten(jax.jit(with_buffers)(*args))
        return structure.unflatten(
            [set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false"), *rest]
        )

    return cast(Function, call)


class Span(NamedTuple):
    """`size` places along an axis, from `start` on."""

    start: Any
    size: int


def index(value: Any) -> Array:
    """`value` as the unsigned type of every index and counter here, which needs no test for a sign."""
    return lax.convert_element_type(value, np.uint32) if isinstance(value, Array) else np.uint32(value)  # type: ignore[return-value]


def _locate(shape: tuple[int, ...], place: Any) -> tuple[list[Array], list[int], list[int]]:
    """The corner and the sizes of a block, and its shape without the axes that have a plain index."""
    place = [*place, *[slice(None)] * (len(shape) - len(place))]
    place = [
        Span(0, size) if isinstance(part, slice) else part for part, size in zip(place, shape, strict=True)
    ]
    corner = [index(part.start if isinstance(part, Span) else part) for part in place]
    sizes = [part.size if isinstance(part, Span) else 1 for part in place]
    return corner, sizes, [part.size for part in place if isinstance(part, Span)]


def at(array: Array, *place: Any) -> Array:
    """`array[place]`, for indexes, spans and `slice(None)`. A place past the end is moved back inside."""
    corner, sizes, shape = _locate(array.shape, place)
    return lax.reshape(lax.dynamic_slice(array, corner, sizes, allow_negative_indices=False), shape)


class Buffer:
    """A mutable array, indexed like `at`. Make it at the top of a kernel, outside all loops."""

    def __init__(self, array: Any) -> None:
        self.array: Array = jnp.asarray(array)
        _kernel.buffers.append(self)

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...], dtype: Any = np.uint32) -> "Buffer":
        return cls(jnp.zeros(shape, dtype))

    def __getitem__(self, place: Any) -> Array:
        # Unless it sees that a read ends before the next write, XLA copies the whole array in between.
        self.array, value = lax.optimization_barrier((self.array, at(self.array, *_as_tuple(place))))
        return value

    def __setitem__(self, place: Any, value: Any) -> None:
        corner, sizes, _ = _locate(self.array.shape, _as_tuple(place))
        value = lax.convert_element_type(value, self.array.dtype)
        value = lax.reshape(value, sizes) if value.ndim else lax.broadcast(value, sizes)
        self.array = lax.dynamic_update_slice(self.array, value, corner, allow_negative_indices=False)

    def add(self, place: Any, amount: Any) -> None:
        self[place] = at(self.array, *_as_tuple(place)) + amount


def _as_tuple(place: Any) -> tuple[Any, ...]:
    return place if isinstance(place, tuple) and not isinstance(place, Span) else (place,)


def _while(goes_on: Callable[[Array, T], Array], body: Callable[[Array, T], T], start: Any, value: T) -> T:
    """A loop with a counter, which carries the kernel's buffers."""
    buffers = _kernel.buffers

    def restore(arrays: list[Array]) -> None:
        for buffer, array in zip(buffers, arrays, strict=True):
            buffer.array = array

    def step(state: tuple[Array, T, list[Array]]) -> tuple[Array, T, list[Array]]:
        restore(state[2])
        value = body(state[0], state[1])
        return lax.add(state[0], index(1)), value, [buffer.array for buffer in buffers]

    state = index(start), value, [buffer.array for buffer in buffers]
    _, value, arrays = lax.while_loop(lambda state: goes_on(state[0], state[1]), step, state)
    restore(arrays)
    return value


def loop(start: Any, stop: Any, body: Callable[..., Any], value: Any = None) -> Any:
    """`body(i)` for `i` in `range(start, stop)`; or, given a first value, `value = body(i, value)`."""
    stop = index(stop)
    return _while(
        lambda i, _: lax.lt(i, stop), body if value is not None else lambda i, _: body(i), start, value
    )


def repeat(condition: Callable[[T], Array], body: Callable[[T], T], value: T) -> T:
    """`value = body(value)` while `condition(value)`, which must read no buffer."""
    return _while(lambda _, value: condition(value), lambda _, value: body(value), 0, value)


def when(condition: Array, body: Callable[[], T], otherwise: Any = None) -> T:
    """`body()` if `condition`, else `otherwise`. It is a loop, as `lax.cond` would copy the buffers."""
    return _while(lambda i, _: lax.lt(i, index(condition)), lambda *_: body(), 0, otherwise)
