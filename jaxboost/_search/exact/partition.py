"""Exact search of a sorted index for a wide level, in time that does not depend on its width.

Each lane's rows are regrouped by node, keeping their order. One running sum then serves every
node: integers wrap around, so the difference from the sum at a node's start is exact.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.arrays import take
from jaxboost._backend.sizes import tile_size
from jaxboost._backend.sums import running_sum
from jaxboost._search.exact.index import Order
from jaxboost._search.exact.search import Cut
from jaxboost._search.level import Level, first_best


def regrouped_cuts(order: Order, level: Level) -> Cut:
    """The best cut of each node of `level`."""
    objective, tuning, nodes = level.objective, order.tuning, jnp.arange(level.width)
    table = jnp.pad(level.spread(), ((0, 1), (0, 0)))
    node = jnp.pad(level.node, (0, 1), constant_values=level.width)
    totals = jax.ops.segment_sum(table, node, level.width + 1)
    starts = running_sum(totals, tuning) - totals
    tolerance = objective.tolerance(totals[:-1].T)

    # After regrouping, a position holds the same node in every lane.
    ends = jnp.cumsum(jnp.bincount(node, length=level.width + 1))[:-1]
    node_at = jnp.cumsum(jnp.bincount(ends, length=order.positions)).astype(jnp.int32)
    start_at, total_at = starts[node_at].T[:, :, None], totals[node_at].T[:, :, None]
    size = tile_size(order.lanes, tuning.tile_sums // (order.positions * level.channels))
    positions = jnp.arange(order.positions, dtype=jnp.int32)

    def search_tile(start: Array) -> Cut:
        lanes = start + jnp.arange(size, dtype=jnp.int32)
        rows, can_cut = order.read(lanes)
        rank = running_sum(can_cut.astype(jnp.int32), tuning) - can_cut
        source = _stable_order(take(node, rows).T, level.width).T
        rows, rank = (jnp.take_along_axis(x, source, axis=0) for x in (rows, rank))
        left = jnp.moveaxis(running_sum(take(table, rows), tuning), 2, 0) - start_at
        gains = jnp.where(rank < jnp.roll(rank, -1, axis=0), objective.gain(left, total_at), -jnp.inf)

        best = jax.ops.segment_max(gains, node_at, level.width, indices_are_sorted=True)
        allowed = level.allows(order.feature[lanes])
        if allowed is not None:
            best = jnp.where(allowed, best, -jnp.inf)
        lane = first_best(best, tolerance, 1, level.ranks(order.feature[lanes])[None])
        gain = best[nodes, lane]
        tied = gains[positions, lane[node_at]] >= (gain - tolerance)[node_at]
        first = jax.ops.segment_min(jnp.where(tied, positions, order.positions), node_at, level.width)
        first = jnp.minimum(first, order.positions - 2)
        weight = objective.weight(left[:, first, lane])
        return Cut(
            gain=gain,
            tolerance=tolerance,
            feature=order.feature[lanes[lane]],
            lane=lanes[lane],
            low=rows[first, lane],
            high=rows[first + 1, lane],
            last=rows[ends - 1, lane],
            heavier_left=weight >= objective.weight(totals[:-1].T) - weight,
        )

    def keep_better(tile: Array, best: Cut) -> Cut:
        cut = search_tile(jnp.minimum(tile * size, order.lanes - size).astype(jnp.int32))
        return level.better(best, cut)

    zero = jnp.zeros(level.width, jnp.int32)
    none = Cut(jnp.full_like(tolerance, -jnp.inf), tolerance, zero, zero, zero, zero, zero, zero > 0)
    return lax.fori_loop(0, -(-order.lanes // size), keep_better, none)


def _stable_order(keys: Array, largest: int) -> Array:
    """The stable argsort of each row of `keys`, which run from 0 to `largest`."""
    bits = (keys.shape[1] - 1).bit_length()
    if bits + largest.bit_length() > 32:
        return jnp.argsort(keys, axis=1, stable=True)
    # Sorting single words is two to four times faster than sorting pairs.
    words = (keys.astype(jnp.uint32) << bits) | lax.broadcasted_iota(jnp.uint32, keys.shape, 1)
    return (lax.sort(words, is_stable=False) & (2**bits - 1)).astype(jnp.int32)
