"""The sparse index, which tries every threshold and visits only the stored values."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.sums import group_max
from jaxboost._search.index import Index, Level, Split, by_windows, midpoint, read_cells, run_by_run
from jaxboost._search.sparse.columns import SparseColumns
from jaxboost._search.sparse.cuts import SparseCut
from jaxboost._search.sparse.partition import partition
from jaxboost._search.sparse.prune import prune
from jaxboost.sources import Source

MAX_PRUNED_NODES = 32
"""Beyond this many open nodes, partitioning the stored values is cheaper than a pass for each node."""


class SparseIndex(SparseColumns, Index):
    """Finds each node's best cut among the stored values, and reads its threshold from the source."""

    def best_split(self, level: Level, source: Source) -> Split:
        cut = run_by_run(_best_cuts)(self, level)
        own = jnp.zeros(1, jnp.int32) if level.width == 1 else jnp.minimum(level.node, level.width - 1)
        values, edge = read_cells(cut.feature[own], source), cut.edge[own]
        missing = jnp.isnan(values)
        goes_left = jnp.where(edge < 0, values <= edge, values < edge)

        def highest(values: Array, among: Array) -> Array:
            """The highest of some values in each node, or NaN if there are none."""
            found = group_max(jnp.where(among, values, -jnp.inf), level.node, level.width)
            return jnp.where(found > -jnp.inf, found, jnp.nan)

        has_missing = highest(missing.astype(float), missing) > 0
        return Split(
            gain=cut.gain,
            tolerance=cut.tolerance,
            feature=cut.feature,
            threshold=midpoint(highest(values, goes_left), -highest(-values, ~goes_left & ~missing)),
            missing_left=jnp.where(has_missing, cut.missing_first, cut.heavier_left),
            categories=jnp.zeros((level.width, 0), jnp.uint32),
        )


def _best_cuts(index: SparseColumns, level: Level) -> SparseCut:
    if level.width == 1:
        return prune(index, level)
    node_by_node = functools.partial(by_windows, functools.partial(prune, index), level, 1)
    if level.width <= MAX_PRUNED_NODES:
        return node_by_node()
    # One program serves all the levels of a deep tree, and many of them have few open nodes.
    return lax.cond(level.count <= MAX_PRUNED_NODES, node_by_node, lambda: partition(index, level))
