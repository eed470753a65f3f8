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

from jaxboost.search.criteria import CRITERIA, Sums, add_up
from jaxboost.search.level import Candidate, Level, Objective, first_best
from jaxboost.search.order import SEGMENT, Order
from jaxboost.search.segments import class_masses, grouped_adder, signed_sums
from jaxboost.search.sums import Swept, empty_sweep, running_sum, sum_together, sweep, take, tile_size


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
    return _batchable_search(level.objective)(order, table, level.allows(order.feature), level.variance)


@functools.cache
def _batchable_search(objective: Objective) -> Callable[..., Cut]:
    """`_search`, with a `vmap` rule that turns runs into more problems. That is several times faster."""
    search = jax.custom_batching.custom_vmap(functools.partial(_search, objective))

    def without_kernels(order: Order, *rest: Any) -> Cut:
        return _search(objective, order.replace(plan=order.plan.portable()), *rest)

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


def _search(
    objective: Objective, order: Order, table: Array, allowed: Array | None, variance: Array | None
) -> Cut:
    total = table.sum(0, dtype=table.dtype)
    if total.shape == (2, 1):  # a reduction down so narrow a table is slow on a GPU
        total = jnp.stack([table[:, channel].sum(0, dtype=table.dtype) for channel in range(2)])
    tolerance = objective.tolerance(total, variance)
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
    lighter = [(weight < limit[None]).astype(jnp.int32) for limit in (left, left + 1, whole)]
    low, high, last = sum_together(lighter, 0)
    return Cut(
        gain=gains[problems, lane],
        tolerance=tolerance,
        lane=lane,
        low=rows[low, problems],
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
    plan, problems = order.plan, total.shape[1]
    # If that leaves an accelerator idle, each segment is a part with its own running sum.
    parts = 1 if plan.serial or order.lanes * problems > 2**17 else len(order.cuts)
    length = min(len(table) - 1, order.positions // parts)
    rows = order.rows.reshape(parts, -1, order.lanes).swapaxes(0, 1)[:length]
    cuts = order.cuts.reshape(parts, -1, order.lanes).swapaxes(0, 1)
    signed = objective.exclusive and objective.is_pair and not plan.serial
    weights = table[:, 0] - table[:, 1] if signed else jnp.moveaxis(table, 1, 0)
    if not plan.serial:  # or XLA keeps a batch's own layout, in which neighbouring problems lie far apart
        weights = lax.optimization_barrier(weights.ravel()).reshape(weights.shape)

    def fetch(item: tuple[Array, Any]) -> Sums:
        if not signed:
            return take(weights, np.s_[:, item[0]])
        values = take(weights, item[0])
        return jnp.maximum(values, 0), jnp.maximum(-values, 0)

    def score(item: tuple[Array, Array], _: Sums, left: Sums) -> Array:
        can_cut = (take(cuts, item[1] // SEGMENT) >> (item[1] % SEGMENT)) & 1
        return jnp.where(can_cut[..., None] == 1, objective.gain(left, total[:, None, None]), -jnp.inf)

    start = empty_sweep((len(total), parts, order.lanes, problems), table.dtype, apart=signed)
    if parts > 1:
        sums = jax.tree.map(lambda *steps: add_up(steps), *(fetch((rows[i], i)) for i in range(length)))
        start = start._replace(left=jax.tree.map(lambda x: jnp.cumsum(x, axis=-3, dtype=x.dtype) - x, sums))
        rows = lax.optimization_barrier((rows, start))[0]  # or every gathered value is stored for reuse
    return sweep((rows, np.arange(length, dtype=np.uint32)), fetch, score, start, plan).best.max(0).T


def _bounds(objective: Objective, order: Order, table: Array, total: Array) -> Array:
    """An upper bound on the best gain of every lane, `[problems, lanes]`."""
    plan, segments = order.plan, len(order.cuts)
    signed = table[:, 0, 0] - table[:, 1, 0] if objective.exclusive and total.shape == (2, 1) else None
    if signed is not None and _fits_kernel(objective, order, signed):
        from jaxboost.search.hopper import two_class_bounds

        return two_class_bounds(CRITERIA[objective.criterion], order, signed, total[:, 0])[None]
    size = tile_size(segments, plan.tile_sums // (order.lanes * total.size))
    add_segments = (
        grouped_adder(order, table) if signed is None else functools.partial(signed_sums, order, signed)
    )

    def fetch(item: tuple[Any, Array, Array]) -> Sums:
        step = item[0] if signed is None else tuple(mass[None] for mass in class_masses(*item[0]))
        return jax.tree.map(lambda sums: jnp.where(item[2], sums, 0), step) if segments % size else step

    def score(item: tuple[Any, Array, Array], before: Sums, after: Sums) -> Array:
        # Inside a run of equal values there is no cut, however well one would do.
        has_cut = (item[1] != 0) & (item[2] if segments % size else True)
        return jnp.where(has_cut[None], objective.bound(before, after, total[..., None]), -jnp.inf)

    def add_tile(tile: Any, swept: Swept) -> Swept:
        first = jnp.minimum(tile * size, segments - size).astype(jnp.int32)
        is_new = first + jnp.arange(size) >= tile * size  # the last tile may overlap the one before
        items = add_segments(first, size), lax.dynamic_slice_in_dim(order.cuts, first, size), is_new
        return sweep(items, fetch, score, swept, plan)

    start = empty_sweep((*total.shape, order.lanes), table.dtype, apart=signed is not None)
    return (
        add_tile(0, start) if size == segments else lax.fori_loop(0, -(-segments // size), add_tile, start)
    ).best


def _fits_kernel(objective: Objective, order: Order, signed: Array) -> bool:
    """Whether the weights fit in shared memory, and there are enough lanes to fill a GPU."""
    sized = len(signed) <= 2**15 and order.lanes >= 2**15 and order.lanes % 2 == 0
    return order.plan.kernels and sized and signed.dtype == jnp.int32 and objective.criterion != "entropy"


def _refine(
    objective: Objective, order: Order, table: Array, total: Array, bounds: Array, tolerance: Array
) -> Array:
    """The exact gain of each lane that might win or tie, and -inf for most others: `[problems, lanes]`.

    The lanes are dealt into piles, and each step scans the lane of the highest bound in every pile.
    """
    problems = len(bounds)
    # Growing with the lanes, the piles cap the number of steps even if nothing can be pruned.
    wanted = max(order.lanes // 1024, order.plan.min_refined_cells // (order.positions * problems))
    piles = max(1, min(wanted, order.lanes, order.plan.tile_sums // (order.positions * total.size)))
    bounds = jnp.pad(bounds, ((0, 0), (0, -order.lanes % piles)), constant_values=-jnp.inf)
    bounds = bounds.reshape(problems, -1, piles)

    def scan_best(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        bounds, gains, _ = state
        place = bounds.argmax(1).astype(jnp.int32)
        lanes = jnp.minimum(place * piles + jnp.arange(piles, dtype=jnp.int32)[None], order.lanes - 1)
        exact = _scan_lanes(objective, order, table, total, lanes)[2].max(0)
        scanned = (jnp.arange(bounds.shape[1])[None, :, None] == place[:, None]) & (bounds > -jnp.inf)
        bounds, gains = jnp.where(scanned, -jnp.inf, bounds), jnp.where(scanned, exact[:, None], gains)
        bound = bounds.max((1, 2))
        return bounds, gains, jnp.any((bound > -jnp.inf) & (bound >= gains.max((1, 2)) - 2 * tolerance))

    start = bounds, jnp.full_like(bounds, -jnp.inf), jnp.bool(True)
    return lax.while_loop(lambda state: state[2], scan_best, start)[1].reshape(problems, -1)[:, : order.lanes]
