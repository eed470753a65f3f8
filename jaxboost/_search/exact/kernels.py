"""The kernels of the presorted index, and the one function that chooses among them."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxboost._backend import trial
from jaxboost._search.exact.batch import Batch
from jaxboost._search.exact.boundaries import scan_boundaries
from jaxboost._search.exact.columns import SortedColumns
from jaxboost._search.exact.prune_columns import mosaic_trial, prune_columns, prune_mosaic
from jaxboost._search.exact.prune_segments import prune_segments
from jaxboost._search.exact.scan import VECTOR, scan_batch, scan_columns, scan_parts
from jaxboost._search.index import FEW_NODES
from jaxboost._search.scorer import SplitScorer

KERNELS: dict[str, Callable[[Batch], Array]] = {
    kernel.__name__: kernel
    for kernel in (
        scan_columns,
        scan_batch,
        scan_boundaries,
        scan_parts,
        prune_segments,
        prune_columns,
        prune_mosaic,
    )
}
"""Those for a few nodes at a time. One more, "partition", takes a whole level."""

MAX_WINDOWED_CHANNELS = 256
"""Beyond this many nodes times channels, partitioning the rows is cheaper than a pass for every few nodes."""

_MIN_BOUNDARY_BATCH = 128  # from here on, a skipped gain repays the branch that skips it


def choose_kernel(index: SortedColumns, scorer: SplitScorer, shape: tuple[int, ...], nodes: int = 1) -> str:
    """The kernel for `[rows, channels, batch]` statistics, in a level that is `nodes` wide."""
    tuning, (rows, channels, batch) = index.tuning, shape
    if tuning.exact_kernel:
        return tuning.exact_kernel
    if nodes > FEW_NODES and nodes * channels > MAX_WINDOWED_CHANNELS:
        return "partition"
    if rows >= tuning.min_pruned_rows:
        if tuning.is_cpu:
            return "prune_segments"
        # The weights must fit in shared memory, and the columns must fill the card.
        sized = rows < 2**15 <= index.columns and index.columns % 2 == 0 and jnp.result_type(int) == jnp.int32
        signed = scorer.one_class_a_row and (channels, batch) == (2, 1) and scorer.criterion != "entropy"
        return (
            "prune_mosaic"
            if tuning.mosaic and sized and signed and trial.passes(mosaic_trial)
            else "prune_columns"
        )
    if not tuning.is_cpu:
        return "scan_parts"
    if tuning.fuses_loops and scorer.one_class_a_row and batch >= _MIN_BOUNDARY_BATCH:
        return "scan_boundaries"
    return "scan_columns" if batch < VECTOR else "scan_batch"
