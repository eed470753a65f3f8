"""Gathers, running sums and per-node sums, each in the form that its platform runs fastest."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost.search.plan import Plan

UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
"""Options for `x.at[...]` that drop the per-element index checks."""

_MAX_MASKED_GROUPS = 16


def take(table: Array, index: Any) -> Array:
    """`table[index]` for an index known to be in range."""
    return table.at[index].get(**UNCHECKED)


def running_sum(steps: Array, plan: Plan) -> Array:
    """The cumulative sum along the first axis."""
    if plan.serial:
        return lax.scan(lambda total, step: (total + step,) * 2, jnp.zeros_like(steps[0]), steps)[1]
    return jnp.cumsum(steps, axis=0, dtype=steps.dtype)


def sweep(
    fetch: Callable[[Array], Array], score: Callable[[Array, Array, Array], Array], length: int, plan: Plan
) -> Array:
    """The highest score met while adding up `length` steps, in many independent lanes.

    Args:
        fetch: gives step `i` as `[channels, *lanes]`.
        score: takes `i`, the sum of steps up to and including it, and the step; gives `[*lanes]`.
    """
    positions = jnp.arange(length, dtype=jnp.int32)
    shape = jax.eval_shape(fetch, jax.ShapeDtypeStruct((), jnp.int32))
    if not plan.scans(math.prod(shape.shape[1:])):
        steps = jax.vmap(fetch)(positions)
        return jax.vmap(score)(positions, running_sum(steps, plan), steps).max(0)

    def advance(carry: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], None]:
        step = fetch(i)
        left = carry[0] + step
        return (left, jnp.maximum(carry[1], score(i, left, step))), None

    start = jnp.zeros_like(shape), jnp.full(shape.shape[1:], -jnp.inf, float)
    return lax.scan(advance, start, positions, unroll=plan.unroll)[0][1]


def map_tiles(function: Callable[[Array], Array], length: int, size: int) -> Array:
    """Join `function(start)`, which is `[..., size]`, into `[..., length]`. The last tile overlaps."""
    if size == length:
        return function(jnp.int32(0))
    starts = jnp.minimum(jnp.arange(0, length, size, dtype=jnp.int32), length - size)
    tiles = jnp.moveaxis(lax.map(function, starts), 0, -2)
    tail = length - (len(starts) - 1) * size
    return jnp.concatenate(
        [tiles[..., :-1, :].reshape(*tiles.shape[:-2], -1), tiles[..., -1, -tail:]], axis=-1
    )


def tile_size(length: int, most: int) -> int:
    """The size, at most `most` and at least 1, that covers `length` in the fewest and most even tiles."""
    tiles = -(-length // max(most, 1))
    return -(-length // tiles)


def _members(group: Array, groups: int) -> Array:
    return group[None] == jnp.arange(groups, dtype=group.dtype)[:, None]


def group_max(values: Array, group: Array, groups: int) -> Array:
    """The largest of `[rows]` floats in each group, or -inf. Rows outside `range(groups)` are ignored."""
    if groups <= _MAX_MASKED_GROUPS:
        return jnp.where(_members(group, groups), values[None], -jnp.inf).max(1)
    return jax.ops.segment_max(values, group, groups)


def group_sum(values: Array, group: Array, groups: int) -> Array:
    """Add `[rows, k]` floats into `[groups, k]`, repeatably. Rows outside `range(groups)` are ignored."""
    if groups <= _MAX_MASKED_GROUPS and values.shape[1] == 1:
        return jnp.where(_members(group, groups), values.T, 0).sum(1, keepdims=True)
    if groups <= _MAX_MASKED_GROUPS:
        return jnp.matmul(_members(group, groups).astype(values.dtype), values, precision="highest")
    return _fixed_point_sum(values, group, groups)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _fixed_point_sum(values: Array, group: Array, groups: int) -> Array:
    # A float scatter adds in a different order on each GPU run, and drifts over many rows on a CPU.
    # Here each value is cut into whole-number digits, short enough that their sums are exact.
    largest = jnp.maximum(jax.ops.segment_max(jnp.abs(values), group, groups), jnp.finfo(values.dtype).tiny)
    bits = max(jnp.iinfo(jnp.result_type(int)).bits - 2 - len(values).bit_length(), 1)
    places = math.ceil((jnp.finfo(values.dtype).nmant + 5) / bits)
    rest, digits = values / largest.at[group].get(mode="clip"), []
    for _ in range(places):
        digits.append(jnp.round(rest * 2.0**bits))
        rest = rest * 2.0**bits - digits[-1]
    sums = jax.ops.segment_sum(jnp.stack(digits, axis=-1).astype(int), group, groups).astype(values.dtype)
    return largest * sum(sums[..., i] * 2.0 ** (-bits * (i + 1)) for i in reversed(range(places)))


@_fixed_point_sum.defjvp
def _fixed_point_sum_jvp(groups: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, group = primals
    return _fixed_point_sum(values, group, groups), jax.ops.segment_sum(tangents[0], group, groups)
