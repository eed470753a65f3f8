"""The kernel for a level of many nodes: partition the stored values by node, and score every cut."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxboost._backend.arrays import stored, take
from jaxboost._search.exact.partition import stable_order
from jaxboost._search.index import Level, no_split
from jaxboost._search.sparse.columns import SEGMENT, SparseColumns, changes
from jaxboost._search.sparse.cuts import SparseCut, best_among


def partition(index: SparseColumns, level: Level) -> SparseCut:
    """The best cut of each node of `level`, in a time that does not depend on their number."""
    table = jnp.pad(level.table(), ((0, 1), (0, 0)))
    node_of_row = jnp.pad(level.node, (0, 1), constant_values=level.width)
    totals = jax.ops.segment_sum(table, node_of_row, level.width)

    def search(first: Array, inside: Array) -> SparseCut:
        slots = index.window(first, len(inside)).slots
        node = jnp.where(inside[:, None], take(node_of_row, slots.row), level.width)
        order = stable_order(node.reshape(1, -1), level.width)[0]
        slots, node = jax.tree.map(lambda x: take(x.ravel(), order), (slots, node))
        slots, node = stored((slots, node), index.tuning)
        opens = changes(jnp, node, slots.column, slots.value < 0)
        slots = slots.replace(opens=opens, can_cut=jnp.roll(opens | changes(jnp, slots.value), -1))
        return best_among(index, level, table, totals, stored(slots, index.tuning), node)

    none = no_split(lambda: search(jnp.int32(0), jnp.ones(1, bool)))
    most = index.tuning.tile_sums // (SEGMENT * level.channels)
    return index.fold_tiles(most, lambda *args: level.better(args[2], search(*args[:2])), none)
