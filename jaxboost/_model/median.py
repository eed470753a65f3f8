"""The weighted median of `[rounds, rows]` predictions: the least with half the weight at or below it."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend import ceil_div, next_power_of_two

_BLOCK_CELLS = 2**20
_ROUNDS_A_PASS = 8


def weighted_median(predictions: Array, alpha: Array) -> Array:
    """`[rows]`, sorted a block of rows at a time."""

    def median(row: Array) -> Array:
        values = predictions[:, row]
        order = jnp.argsort(values)
        reached = jnp.cumsum(alpha[order])
        return values[order[(reached >= reached[-1] / 2).argmax()]]

    return lax.map(median, jnp.arange(predictions.shape[1]), batch_size=max(1, _BLOCK_CELLS // len(alpha)))


def median_rounds(used: int) -> int:
    """The rounds to pad to. A median cannot be taken in parts, so it is compiled for a few sizes."""
    return max(next_power_of_two(used), 32)


def median_rank(ranks: Array, alpha: Array, used: Array, bits: Array) -> Array:
    """`[rows]`: the weighted median of `[median_rounds(used), rows]` whole numbers below `2**bits`.

    Each bit takes one comparison of every cell, in vector registers, which on a CPU is far less than a sort.
    """
    half, passes = alpha.sum() / 2, ceil_div(used, _ROUNDS_A_PASS)

    def next_bit(i: Array, median: Array) -> Array:
        trial = median + (1 << (bits - 1 - i)).astype(median.dtype)

        def add_several(j: Array, below: Array) -> Array:
            for k in range(_ROUNDS_A_PASS):
                t = j * _ROUNDS_A_PASS + k
                below += jnp.where(ranks[t] < trial, alpha[t], 0)
            return below

        below = lax.fori_loop(0, passes, add_several, jnp.zeros_like(trial, alpha.dtype))
        return jnp.where(below < half, trial, median)

    return lax.fori_loop(0, bits, next_bit, jnp.zeros_like(ranks[0]))


def running_median(predictions: Array, alpha: Array, summary: Callable[[Array], Any]) -> Any:
    """`summary` of the median after each round, stacked.

    Each row keeps a binary tree of sums over its sorted predictions. A round adds its alpha along
    one path and finds the middle along another, so it costs the logarithm of the rounds.
    """
    (rounds, rows), depth = predictions.shape, (len(alpha) - 1).bit_length()
    order, row = jnp.argsort(predictions, axis=0), jnp.arange(rows)
    ordered = jnp.take_along_axis(predictions, order, axis=0)
    leaves = jnp.zeros_like(order).at[order, row[None]].set(2**depth + jnp.arange(rounds)[:, None])

    def add(sums: Array, this: tuple[Array, Array]) -> tuple[Array, Any]:
        leaf, weight = this
        sums = sums.at[leaf[None] >> jnp.arange(depth + 1)[:, None], row[None]].add(weight)
        node, wanted = jnp.ones_like(row), sums[1] / 2
        for _ in range(depth):
            left, right = sums[2 * node, row], sums[2 * node + 1, row]
            goes_right = (left < wanted) & (right > 0)
            node, wanted = 2 * node + goes_right, wanted - jnp.where(goes_right, left, 0)
        return sums, summary(ordered[node - 2**depth, row])

    empty = jnp.zeros((2 ** (depth + 1), rows), alpha.dtype)
    return lax.scan(add, empty, (leaves, lax.stop_gradient(alpha)))[1]
