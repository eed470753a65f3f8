"""The kernel for a wide level, whose time does not depend on the width.

Each sorted column is partitioned by node, keeping its order. One running sum then serves every
node: integers wrap around, so the difference from the sum at a node's start is exact.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend import tile_size
from jaxboost._backend.arrays import fold_tiles, take
from jaxboost._backend.sums import running_sum
from jaxboost._search.exact.batch import SortedCut
from jaxboost._search.exact.columns import SortedColumns
from jaxboost._search.index import Level, first_best


def partition(index: SortedColumns, level: Level) -> SortedCut:
    """The best cut of each node of `level`."""
    scorer, tuning, nodes = level.scorer, index.tuning, jnp.arange(level.width)
    table = jnp.pad(level.table(), ((0, 1), (0, 0)))
    node = jnp.pad(level.node, (0, 1), constant_values=level.width)
    totals = jax.ops.segment_sum(table, node, level.width + 1)
    starts = running_sum(totals, tuning) - totals
    tolerance = scorer.tolerance(totals[:-1].T)

    # After partitioning, a position holds the same node in every column.
    ends = jnp.cumsum(jnp.bincount(node, length=level.width + 1))[:-1]
    node_at = jnp.cumsum(jnp.bincount(ends, length=index.positions)).astype(jnp.int32)
    start_at, total_at = starts[node_at].T[:, :, None], totals[node_at].T[:, :, None]
    size = tile_size(index.columns, tuning.tile_sums // (index.positions * level.channels))
    positions = jnp.arange(index.positions, dtype=jnp.int32)

    def search_tile(start: Array) -> SortedCut:
        columns = start + jnp.arange(size, dtype=jnp.int32)
        rows, can_cut = index.read(columns)
        rank = running_sum(can_cut.astype(jnp.int32), tuning) - can_cut
        source = stable_order(take(node, rows).T, level.width).T
        rows, rank = (jnp.take_along_axis(x, source, axis=0) for x in (rows, rank))
        left = jnp.moveaxis(running_sum(take(table, rows), tuning), 2, 0) - start_at
        gains = jnp.where(rank < jnp.roll(rank, -1, axis=0), scorer.gain(left, total_at), -jnp.inf)

        best = jax.ops.segment_max(gains, node_at, level.width, indices_are_sorted=True)
        allowed = level.allows(index.feature[columns])
        if allowed is not None:
            best = jnp.where(allowed, best, -jnp.inf)
        column = first_best(best, tolerance, 1, level.ranks(index.feature[columns])[None])
        gain = best[nodes, column]
        tied = gains[positions, column[node_at]] >= (gain - tolerance)[node_at]
        first = jax.ops.segment_min(jnp.where(tied, positions, index.positions), node_at, level.width)
        first = jnp.minimum(first, index.positions - 2)
        weight = scorer.weight(left[:, first, column])
        return SortedCut(
            gain=gain,
            tolerance=tolerance,
            feature=index.feature[columns[column]],
            column=columns[column],
            low=rows[first, column],
            high=rows[first + 1, column],
            last=rows[ends - 1, column],
            heavier_left=weight >= scorer.weight(totals[:-1].T) - weight,
        )

    zero = jnp.zeros(level.width, jnp.int32)
    none = SortedCut(jnp.full_like(tolerance, -jnp.inf), tolerance, zero, zero, zero, zero, zero, zero > 0)
    return fold_tiles(index.columns, size, lambda first, best: level.better(best, search_tile(first)), none)


def stable_order(keys: Array, largest: int) -> Array:
    """The stable argsort of each row of `keys`, which run from 0 to `largest`."""
    bits = (keys.shape[1] - 1).bit_length()
    if bits + largest.bit_length() > 32:
        return jnp.argsort(keys, axis=1, stable=True)
    # Sorting single words is two to four times faster than sorting pairs.
    words = (keys.astype(jnp.uint32) << bits) | lax.broadcasted_iota(jnp.uint32, keys.shape, 1)
    return (lax.sort(words, is_stable=False) & (2**bits - 1)).astype(jnp.int32)
