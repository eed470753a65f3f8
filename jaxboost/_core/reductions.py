"""Reductions that read their input in one pass.

On a CPU, XLA stores the input of an ordinary reduction, and compiles three kernels for it. It fuses a
reduction of several arrays with the steps that make them. That is vectorised for all but float sums.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array, lax

T = TypeVar("T")


def _reduce_together(arrays: T, combine: Callable[..., Array], start: Any, axes: tuple[int, ...]) -> T:
    starts = jax.tree.map(lambda array: np.array(start, array.dtype), arrays)
    return lax.reduce(arrays, starts, functools.partial(jax.tree.map, combine), axes)


def sum_together(arrays: T, axis: int) -> T:
    """Sum a pytree of arrays of one shape along `axis`."""
    return _reduce_together(arrays, lax.add, 0, (axis,))


def highest(values: Array, axis: int | None = None) -> Array:
    """The maximum of floats, with no gradient."""
    values, axes = lax.stop_gradient(values), tuple(range(values.ndim)) if axis is None else (axis,)
    return lax.max(*_reduce_together((values, values), lax.max, -np.inf, axes))


def any_true(flags: Array, axis: int | None = None) -> Array:
    """`flags.any(axis)`."""
    words, axes = flags.astype(np.int32), tuple(range(flags.ndim)) if axis is None else (axis,)
    return lax.bitwise_or(*_reduce_together((words, words), lax.bitwise_or, 0, axes)) > 0
