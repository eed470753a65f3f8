"""Exact search of a sorted index, for a few nodes at a time.

Each node of each run is an independent *problem*, and problems lie along the last axis of one
`[rows + 1, channels, problems]` table, so that one pass over the index serves them all.

With enough rows the search is pruned. A bare gather adds up segments of sorted rows, the
criterion bounds each feature from those sums, and only features that can still win are scanned.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost.search.level import Candidate, Level, Objective, first_best
from jaxboost.search.order import SEGMENT, Order
from jaxboost.search.sums import map_tiles, running_sum, sweep, take, tile_size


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
    return _batchable_search(level.objective)(order, table, level.allows(order.feature))


@functools.cache
def _batchable_search(objective: Objective) -> Callable[[Order, Array, Array | None], Cut]:
    """`_search`, with a `vmap` rule that turns runs into more problems. That is several times faster."""
    plain = functools.partial(_search, objective)
    search = jax.custom_batching.custom_vmap(plain)

    @search.def_vmap
    def fold_runs(
        runs: int, mapped: Any, order: Order, table: Array, allowed: Array | None
    ) -> tuple[Cut, Cut]:
        if any(jax.tree.leaves(mapped[0])):  # each run has its own data, so there is nothing to share
            axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(mapped))
            cut = jax.vmap(plain, axes)(order, table, allowed)
        else:
            table = jnp.moveaxis(jnp.broadcast_to(table, (runs, *table.shape[-3:])), 0, 2)
            if allowed is not None:
                allowed = jnp.broadcast_to(allowed, (runs, *allowed.shape[-2:])).reshape(-1, order.lanes)
            cut = search(order, table.reshape(*table.shape[:2], -1), allowed)
            cut = jax.tree.map(lambda field: field.reshape(runs, -1), cut)
        return cut, jax.tree.map(lambda _: True, cut)

    return search


def _search(objective: Objective, order: Order, table: Array, allowed: Array | None) -> Cut:
    total = table.sum(0, dtype=table.dtype)
    tolerance = objective.tolerance(total)
    pruned = len(table) - 1 >= order.plan.min_pruned_rows
    gains = (_bounds if pruned else _scan_all)(objective, order, table, total)
    if allowed is not None:
        gains = jnp.where(allowed, gains, -jnp.inf)
    if pruned:
        gains = jnp.where(tolerance[:, None] > 0, gains, -jnp.inf)  # in a pure node, every cut would tie
        gains = _refine(objective, order, table, total, gains, tolerance)

    lane = first_best(gains, tolerance, axis=1)
    rows, weight, cut_gains = (x[..., 0] for x in _scan_lanes(objective, order, table, total, lane[:, None]))
    position = first_best(cut_gains, tolerance)
    problems = jnp.arange(len(lane))
    left, whole = weight[position, problems], objective.weight(total)
    # Rows of other nodes, and absent ones, add no weight. Step over them.
    high, last = (weight <= left[None]).sum(0), (weight < whole[None]).sum(0)
    return Cut(
        gain=gains[problems, lane],
        tolerance=tolerance,
        lane=lane,
        low=rows[position, problems],
        high=rows[high, problems],
        last=rows[last, problems],
        heavier_left=left >= whole - left,
    )


def _scan_lanes(
    objective: Objective, order: Order, table: Array, total: Array, lanes: Array
) -> tuple[Array, Array, Array]:
    """Scan `[problems, k]` lanes in full. Gives rows, running weight and gain: `[positions, problems, k]`."""
    rows, can_cut = (x.reshape(-1, *lanes.shape) for x in order.read(lanes.ravel()))
    channels, problems = jnp.arange(len(total))[:, None, None], jnp.arange(len(lanes))[:, None]
    steps = take(table, (rows[:, None], channels[None], problems[None, None]))
    left = jnp.moveaxis(running_sum(steps, order.plan), 1, 0)
    gains = objective.gain(left, total[:, None, :, None])
    return rows, objective.weight(left), jnp.where(can_cut, gains, -jnp.inf)


def _scan_all(objective: Objective, order: Order, table: Array, total: Array) -> Array:
    """The best gain of every lane, `[problems, lanes]`, with all lanes advancing side by side."""
    by_channel = jnp.moveaxis(table, 1, 0)

    def fetch(position: Array) -> Array:
        return take(by_channel, np.s_[:, take(order.rows, position)])

    def score(position: Array, left: Array, _: Array) -> Array:
        place = position.astype(jnp.uint32)
        can_cut = (take(order.cuts, place // SEGMENT) >> (place % SEGMENT)) & 1
        return jnp.where(can_cut[:, None] == 1, objective.gain(left, total[:, None]), -jnp.inf)

    return sweep(fetch, score, len(table) - 1, order.plan).T


def _bounds(objective: Objective, order: Order, table: Array, total: Array) -> Array:
    """An upper bound on the best gain of every lane, `[problems, lanes]`."""
    plan, segments = order.plan, len(order.cuts)
    width = plan.gather_width or total.size
    table = jnp.pad(table.reshape(len(table), -1), ((0, 0), (0, -total.size % width)))
    size = tile_size(order.lanes, plan.tile_sums // (segments * table.shape[1]))
    tables = jnp.moveaxis(table.reshape(len(table), -1, width), 1, 0)

    def bound_tile(start: Array) -> Array:
        sums = _segment_sums(order, tables, start, size)[:, : total.size].reshape(
            segments, *total.shape, size
        )
        cuts = lax.dynamic_slice_in_dim(order.cuts, start, size, axis=1)

        def score(segment: Array, left: Array, step: Array) -> Array:
            # Inside a run of equal values there is no cut, however well one would do.
            bound = objective.bound(left - step, step, total[..., None])
            return jnp.where(take(cuts, segment)[None] != 0, bound, -jnp.inf)

        return sweep(functools.partial(take, sums), score, segments, plan)

    return map_tiles(bound_tile, order.lanes, size)


def _segment_sums(order: Order, tables: Array, start: Array, size: int) -> Array:
    """Add `[groups, rows + 1, width]` tables along a tile of lanes: `[segments, groups * width, size]`."""
    tile = lax.dynamic_slice_in_dim(order.rows, start, size, axis=0 if order.lanes_first else 1)
    if order.lanes_first:
        slots, axes = [tile.reshape(size, -1, SEGMENT)[:, :, i] for i in range(SEGMENT)], (2, 0, 3, 1)
    else:
        slots, axes = [tile.reshape(-1, SEGMENT, size)[:, i] for i in range(SEGMENT)], (1, 0, 3, 2)

    def add_slots(table: Array) -> Array:
        # Written out, the additions fuse with the gathers. A reduction would store them all first.
        return functools.reduce(jnp.add, [take(table, rows) for rows in slots])

    sums = add_slots(tables[0])[None] if len(tables) == 1 else lax.map(add_slots, tables)
    if order.plan.serial:  # fused with the transpose, the gathers would not be vectorised
        sums = lax.optimization_barrier(sums)
    return sums.transpose(axes).reshape(len(order.cuts), -1, size)


def _refine(
    objective: Objective, order: Order, table: Array, total: Array, bounds: Array, tolerance: Array
) -> Array:
    """The exact gain of each lane that might win or tie, and -inf for the rest: `[problems, lanes]`."""
    problems = jnp.arange(len(bounds))[:, None]
    # Growing with the lanes, the batch caps the number of steps even if nothing can be pruned.
    wanted = max(order.lanes // 1024, order.plan.min_refined_cells // (order.positions * len(bounds)))
    batch = max(1, min(wanted, order.lanes, order.plan.tile_sums // (order.positions * total.size)))

    def unsettled(state: tuple[Array, Array]) -> Array:
        bound, best = state[0].max(1), state[1].max(1)
        return jnp.any((bound > -jnp.inf) & (bound >= best - 2 * tolerance))

    def scan_best(state: tuple[Array, Array]) -> tuple[Array, Array]:
        bounds, gains = state
        highest, lanes = lax.top_k(bounds, batch)
        exact = _scan_lanes(objective, order, table, total, lanes)[2].max(0)
        exact = jnp.where(highest > -jnp.inf, exact, -jnp.inf)
        return bounds.at[problems, lanes].set(-jnp.inf), gains.at[problems, lanes].max(exact)

    return lax.while_loop(unsettled, scan_best, (bounds, jnp.full_like(bounds, -jnp.inf)))[1]
