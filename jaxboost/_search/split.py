"""What a search gives back, and how it picks among candidates that tie."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._core.pytree import PyTree

T = TypeVar("T")
Found = TypeVar("Found", bound="Candidate")


class Candidate(PyTree):
    """The best way found to divide each node of a level. All fields have the node axis first."""

    gain: Array  # -inf where there is none
    tolerance: Array  # how close another gain must be to tie
    feature: Array


class Split(Candidate):
    """A candidate as a test on a feature's value."""

    threshold: Array
    missing_left: Array
    categories: Array  # [nodes, words]: bit c is set if category c goes left


def first_best(gains: Array, tolerance: Array, axis: int = 0, ranks: Array | None = None) -> Array:
    """Of the positions along `axis` whose gain is within `tolerance` of the highest, the first.

    With `ranks`, it is the first of those that have the lowest rank.
    """
    tied = gains >= gains.max(axis, keepdims=True) - jnp.expand_dims(tolerance, axis)
    if ranks is not None:
        tied &= ranks == jnp.where(tied, ranks, jnp.uint32(2**32 - 1)).min(axis, keepdims=True)
    positions = lax.broadcasted_iota(jnp.int32, gains.shape, axis)
    return jnp.where(tied, positions, gains.shape[axis] - 1).min(axis)


def choose(condition: Array, this: T, other: T) -> T:
    """`where` over two pytrees whose first axis matches `condition`."""
    return jax.tree.map(lambda a, b: jnp.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b), this, other)


def midpoint(low: Array, high: Array) -> Array:
    """The midpoint of neighbouring values, rounded down, so that `low <= midpoint < high`.

    NaN stands for the missing values, which a search places below or above all others.
    """
    nearest = low / 2 + high / 2
    rounded_up = nearest - low > high - nearest
    middle = jnp.where(rounded_up, jnp.nextafter(nearest, low), nearest)
    middle = jnp.where((middle >= low) & (middle < high), middle, low)
    largest = jnp.finfo(low.dtype).max
    return jnp.where(jnp.isnan(low), -largest, jnp.where(jnp.isnan(high), largest, middle))


def no_split(like: Callable[[], Found]) -> Found:
    """Splits that lose to any other, with the shapes of `like()`, which is not run."""
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(like))
    return blank.replace(gain=blank.gain - jnp.inf)
