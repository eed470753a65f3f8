"""The presorted index, which tries every threshold."""

import functools

import jax.numpy as jnp
from jax import lax

from jaxboost._search.exact.batch import SortedCut
from jaxboost._search.exact.columns import SortedColumns
from jaxboost._search.exact.kernels import MAX_WINDOWED_CHANNELS, best_cuts, choose_kernel
from jaxboost._search.exact.partition import partition
from jaxboost._search.index import (
    FEW_NODES,
    Index,
    Level,
    Split,
    by_windows,
    midpoint,
    read_cells,
    run_by_run,
)
from jaxboost.sources import Source


class PresortedIndex(SortedColumns, Index):
    """Finds each node's best cut in the sorted columns, and reads its threshold from the source."""

    def best_split(self, level: Level, source: Source) -> Split:
        kernel = choose_kernel(self, level.scorer, (len(level.node), level.channels, 1), level.width)
        if kernel == "partition":
            cut = run_by_run(partition if self.tuning.exact_kernel else _partition_if_full)(self, level)
        else:
            cut = best_cuts(self, level) if level.width <= FEW_NODES else run_by_run(_in_windows)(self, level)
        # Each row is read on its own node's feature, and the rows beside a cut are in that node.
        features = cut.feature if level.width == 1 else cut.feature[jnp.minimum(level.node, level.width - 1)]
        values, missing_first = read_cells(features, source), self.missing_first[cut.column]
        return Split(
            gain=cut.gain,
            tolerance=cut.tolerance,
            feature=cut.feature,
            threshold=midpoint(values[cut.low], values[cut.high]),
            missing_left=jnp.where(
                missing_first | jnp.isnan(values[cut.last]), missing_first, cut.heavier_left
            ),
            categories=jnp.zeros((level.width, 0), jnp.uint32),
        )


def _in_windows(index: SortedColumns, level: Level) -> SortedCut:
    return by_windows(functools.partial(best_cuts, index), level, FEW_NODES)


def _partition_if_full(index: SortedColumns, level: Level) -> SortedCut:
    """One program serves all the levels of a deep tree, and its first and last have few open nodes."""
    few = level.count * level.channels <= MAX_WINDOWED_CHANNELS
    return lax.cond(few, lambda: _in_windows(index, level), lambda: partition(index, level))
