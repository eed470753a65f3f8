"""Exact search of a sorted index, for a few nodes at a time.

Each node of each run is an independent *problem*, and problems lie along the last axis of one
`[rows + 1, channels, problems]` table, so that one pass over the index serves them all.

With enough rows the search is pruned. A bare gather adds up segments of sorted rows, the
criterion bounds the cuts inside each from those sums, and only what can still win is scanned.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxboost._backend.arrays import in_row_major
from jaxboost._backend.sums import sum_together
from jaxboost._search.exact.index import Order
from jaxboost._search.exact.prune_columns import piled_gains
from jaxboost._search.exact.prune_segments import sifted_gains
from jaxboost._search.exact.scan import scan_all, scan_lanes
from jaxboost._search.level import Candidate, Level, Objective, first_best


class Cut(Candidate):
    """A candidate as places in the index."""

    lane: Array
    low: Array  # the row just left of the cut
    high: Array  # the row just right of it
    last: Array  # the row that is sorted last
    heavier_left: Array


def best_cuts(order: Order, level: Level) -> Cut:
    """The best cut of each node in a narrow level."""
    table = level.spread()[:, :, None]
    if level.width > 1:
        table = jnp.where(level.node[:, None, None] == jnp.arange(level.width)[None, None], table, 0)
    table = jnp.pad(table, ((0, 1), (0, 0), (0, 0)))
    ranks = jnp.broadcast_to(level.ranks(order.feature), (level.width, order.lanes))
    return _batchable_search(level.objective)(order, table, level.allows(order.feature), ranks)


@functools.cache
def _batchable_search(objective: Objective) -> Callable[..., Cut]:
    """`_search`, with a `vmap` rule that turns runs into more problems. That is several times faster."""
    search = jax.custom_batching.custom_vmap(functools.partial(_search, objective))

    def without_kernels(order: Order, *rest: Any) -> Cut:
        return _search(objective, order.replace(tuning=order.tuning.portable()), *rest)

    @search.def_vmap
    def fold_runs(runs: int, mapped: Any, order: Order, *rest: Any) -> tuple[Cut, Cut]:
        if any(jax.tree.leaves(mapped[0])):  # each run has its own data, so there is nothing to share
            axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(mapped))
            cut = jax.vmap(without_kernels, axes)(order, *rest)
        else:
            table, *by_problem = jax.tree.map(
                lambda x, is_mapped: x if is_mapped else jnp.broadcast_to(x, (runs, *x.shape)),
                rest,
                tuple(mapped[1:]),
            )
            table = jnp.moveaxis(table, 0, 2).reshape(*table.shape[1:3], -1)
            cut = search(order, table, *jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), by_problem))
            cut = jax.tree.map(lambda field: field.reshape(runs, -1), cut)
        return cut, jax.tree.map(lambda _: True, cut)

    return search


def _search(objective: Objective, order: Order, table: Array, allowed: Array | None, ranks: Array) -> Cut:
    table = in_row_major(table) if order.tuning.is_cpu else table
    total = _total(table)
    tolerance = objective.tolerance(total)
    is_open = (tolerance > 0)[:, None]  # in a pure node, every cut would tie
    is_open = jnp.broadcast_to(is_open, (len(is_open), order.lanes)) if allowed is None else is_open & allowed
    if len(table) - 1 < order.tuning.min_pruned_rows:
        gains = jnp.where(is_open, scan_all(objective, order, table, total), -jnp.inf)
    else:
        pruned = sifted_gains if order.slots_last else piled_gains
        gains = pruned(objective, order, table, total, tolerance, is_open)

    lane = first_best(gains, tolerance, 1, ranks)
    rows, weight, cut_gains = (x[..., 0] for x in scan_lanes(objective, order, table, total, lane[:, None]))
    position = first_best(cut_gains, tolerance)
    problems = jnp.arange(len(lane))
    left, whole = weight[position, problems], objective.weight(total)
    # Rows of other nodes, and absent ones, add no weight. Step over them.
    lighter = (weight[:, None] < jnp.stack([left, left + 1, whole])[None]).astype(jnp.int32)
    if order.tuning.is_cpu and len(lane) > 1:  # there, only a plain sum is vectorised across problems
        low, high, last = lighter.sum(0, dtype=jnp.int32)
    else:
        low, high, last = sum_together(jnp.unstack(lighter, axis=1), 0)
    return Cut(
        gain=gains[problems, lane],
        tolerance=tolerance,
        feature=order.feature[lane],
        lane=lane,
        low=rows[low, problems],
        high=rows[high, problems],
        last=rows[last, problems],
        heavier_left=left >= whole - left,
    )


def _total(table: Array) -> Array:
    """The sum over the rows. An ordinary reduction down a very narrow table is slow."""
    if table.shape[1:] != (2, 1):
        return table.sum(0, dtype=table.dtype)
    return jnp.stack(sum_together([table[:, 0], table[:, 1]], 0))
