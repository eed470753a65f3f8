"""Search of a binned index: add the rows into histograms, then try every cut between bins."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost.search.bins import Bins
from jaxboost.search.level import (
    FEW_NODES,
    Deposit,
    Level,
    Split,
    better,
    by_windows,
    first_best,
    midpoint,
    no_split,
)
from jaxboost.search.plan import Plan
from jaxboost.search.sums import UNCHECKED, running_sum, sweep, take, tile_size

_STREAMS = 4
_COPIES = 32


def binned_split(bins: Bins, level: Level, words: int, combine: Callable[[Array], Array]) -> Split:
    """The best split of each node.

    Args:
        words: the width of `Split.categories`.
        combine: adds up the histograms of devices that hold different rows.
    """
    per_node = bins.size * level.channels * _orderings(bins, level)
    search = functools.partial(_search_nodes, bins, words, combine, per_node)
    if level.width <= FEW_NODES:
        return search(False, level)
    # Picking out a window's rows takes a pass over all rows, so a window holds at least as much work.
    wanted = max(bins.plan.tile_sums // 8, len(level.node) * 16) // (per_node * len(bins.feature))
    return by_windows(functools.partial(search, True), level, min(max(wanted, FEW_NODES), level.width))


def _orderings(bins: Bins, level: Level) -> int:
    """The number of orders in which each column's bins are tried."""
    objective = level.objective
    if bins.categorical:
        return objective.outputs if objective.classes == 2 else objective.classes
    return 1 + bins.has_missing


def _search_nodes(
    bins: Bins, words: int, combine: Callable[[Array], Array], per_node: int, compact: bool, level: Level
) -> Split:
    columns = len(bins.feature)
    size = tile_size(columns, bins.plan.tile_sums // (per_node * level.width))
    chosen = _rows_in_play(level, bins.plan) if compact else None

    @jax.jit  # traced once, for the shapes and for the loop
    def search_tile(start: Array) -> Split:
        sums = combine(_histograms(bins, level, start, size, chosen))
        return _best_in_histograms(bins, level, sums, start, words)

    if size == columns:
        return search_tile(jnp.int32(0))

    def keep_better(tile: Array, best: Split) -> Split:
        return better(best, search_tile(jnp.minimum(tile * size, columns - size).astype(jnp.int32)))

    return lax.fori_loop(0, -(-columns // size), keep_better, no_split(lambda: search_tile(jnp.int32(0))))


def _rows_in_play(level: Level, plan: Plan) -> tuple[Array, Array]:
    """The numbers of the rows that are in a node, packed at the front, and their count."""
    inside, rows = level.node < level.width, len(level.node)
    place = running_sum(inside.astype(jnp.int32), plan)
    packed = jnp.zeros(rows, jnp.int32).at[jnp.where(inside, place - 1, rows)]
    return packed.set(jnp.arange(rows, dtype=jnp.int32), mode="drop"), place[-1]


def _histograms(
    bins: Bins, level: Level, start: Array, size: int, chosen: tuple[Array, Array] | None
) -> Array:
    """`[bins, channels, nodes, size]` sums for a tile of columns, over all rows or the `chosen` ones."""
    plan, rows = bins.plan, len(level.node)
    block = tile_size(rows, plan.block_rows if chosen is None else min(plan.block_rows, max(rows // 16, 256)))
    count = rows if chosen is None else chosen[1]

    def add_block(i: Array, sums: list[Array]) -> list[Array]:
        first = jnp.minimum(i * block, rows - block).astype(jnp.int32)
        place = first + jnp.arange(block, dtype=jnp.int32)
        fresh = (place >= i * block) & (place < count)  # the last block overlaps, or runs past the end
        part = functools.partial(lax.dynamic_slice_in_dim, start_index=first, slice_size=block)
        if chosen is None:
            codes = lax.dynamic_slice(bins.codes, (start, first), (size, block))
        else:
            picked = part(chosen[0])
            part = functools.partial(take, index=picked)
            codes = take(bins.codes, (start + jnp.arange(size, dtype=jnp.int32)[:, None], picked[None]))
        node = jnp.minimum(part(level.node), level.width - 1)
        return [
            _scatter(
                total,
                codes,
                (part(d.group) * level.width + node) * bins.size,
                part(d.amounts) * fresh[:, None],
                plan,
            )
            for total, d in zip(sums, level.deposits, strict=True)
        ]

    def blank(deposit: Deposit) -> Array:
        places = deposit.groups * level.width * bins.size
        return jnp.zeros((size, places, deposit.amounts.shape[1]), deposit.amounts.dtype)

    sums = lax.fori_loop(0, -(-count // block), add_block, [blank(deposit) for deposit in level.deposits])
    by_bin = [s.reshape(size, -1, level.width, bins.size, s.shape[-1]).transpose(3, 1, 4, 2, 0) for s in sums]
    return jnp.concatenate([s.reshape(bins.size, -1, level.width, size) for s in by_bin], axis=1)


def _scatter(sums: Array, codes: Array, offset: Array, amounts: Array, plan: Plan) -> Array:
    """Add `[rows, k]` amounts to `sums[column, offset + code]`, for `[columns, rows]` codes."""
    columns, rows = codes.shape
    if plan.serial:
        # A CPU scatter is fast only in one dimension, and uses one core. Independent ones run side by side.
        def add_column(column: tuple[Array, Array]) -> Array:
            return column[0].at[offset + column[1]].add(amounts, **UNCHECKED)

        step = tile_size(columns, -(-columns // _STREAMS))
        streams = [(sums[i : i + step], codes[i : i + step]) for i in range(0, columns, step)]
        return jnp.concatenate([lax.map(add_column, stream) for stream in streams])
    # Atomic additions to one address queue up, so neighbouring rows add to separate copies.
    copies = max(1, min(_COPIES, rows // (4 * sums.shape[1])))
    copy = jnp.arange(rows, dtype=jnp.int32) % copies
    index = jnp.arange(columns, dtype=jnp.int32)[:, None], offset[None] + codes, copy[None]
    spread = jnp.zeros((*sums.shape[:2], copies, sums.shape[2]), sums.dtype)
    return sums + spread.at[index].add(amounts[None], **UNCHECKED).sum(2, dtype=sums.dtype)


def _bin_orders(bins: Bins, level: Level, sums: Array) -> Array:
    """The orders in which to try the bins: `[bins, nodes or 1, columns or 1, orderings]`."""
    if not bins.categorical:
        ascending = jnp.arange(bins.size, dtype=jnp.int32)
        orders = [ascending, jnp.roll(ascending, 1)][: _orderings(bins, level)]
        return jnp.stack(orders, axis=-1)[:, None, None]
    # For two classes or a mean, the best subset is a prefix of the categories in order of their
    # class share (Breiman et al., 1984). With more classes or outputs, each one's order is tried.
    objective = level.objective
    masses = sums[:, : objective.classes * objective.outputs].astype(float)
    masses = masses.reshape(bins.size, objective.classes, objective.outputs, *sums.shape[2:])
    shares = (masses / jnp.maximum(masses.sum(1, keepdims=True), 1)).reshape(bins.size, -1, *sums.shape[2:])
    return jnp.argsort(jnp.moveaxis(shares[:, -_orderings(bins, level) :], 1, -1), axis=0).astype(jnp.int32)


def _best_in_histograms(bins: Bins, level: Level, sums: Array, start: Array, words: int) -> Split:
    objective, nodes, size = level.objective, jnp.arange(level.width), sums.shape[-1]
    total = sums[..., 0].sum(0, dtype=sums.dtype)
    tolerance = objective.tolerance(total)
    orders = _bin_orders(bins, level, sums)
    orderings = orders.shape[-1]
    if bins.categorical or bins.has_missing:
        sums = jnp.take_along_axis(sums[..., None], orders[:, None], axis=0).reshape(*sums.shape[:-1], -1)

    gains = sweep(
        functools.partial(take, sums),
        lambda _, left, __: objective.gain(left, total[..., None]),
        bins.size,
        bins.plan,
    )
    allowed = level.allows(lax.dynamic_slice_in_dim(bins.feature, start, size))
    if allowed is not None:
        gains = jnp.where(jnp.repeat(allowed, orderings, axis=1), gains, -jnp.inf)
    lane = first_best(gains, tolerance, axis=1)
    column = start + lane // orderings

    steps = sums[:, :, nodes, lane]
    left = jnp.moveaxis(running_sum(steps, bins.plan), 1, 0)
    cut = first_best(objective.gain(left, total[:, None]), tolerance)
    order = jnp.broadcast_to(orders, (bins.size, level.width, size, orderings))
    order = order[:, nodes, lane // orderings, lane % orderings]
    weight, occupied = objective.weight(left), objective.weight(jnp.moveaxis(steps, 1, 0)) > 0
    left_weight = weight[cut, nodes]
    on_left = weight <= left_weight[None]
    missing_left = left_weight >= objective.weight(total) - left_weight
    if bins.has_missing:
        missing = occupied & (order == bins.size - 1)
        missing_left = jnp.where(missing.any(0), (missing & on_left).any(0), missing_left)

    threshold, categories = jnp.zeros(level.width, float), jnp.zeros((level.width, words), jnp.uint32)
    if bins.categorical:
        goes_left = jnp.where(occupied & (order < bins.size - bins.has_missing), on_left, missing_left[None])
        categories = _pack(
            jnp.broadcast_to(missing_left[:, None], (level.width, 32 * words)), order, goes_left
        )
    else:
        threshold = _threshold(bins, column, order[cut, nodes], order[on_left.sum(0), nodes])
    return Split(gains[nodes, lane], tolerance, bins.feature[column], threshold, missing_left, categories)


def _pack(default: Array, order: Array, goes_left: Array) -> Array:
    """Write `goes_left[i, node]` at `default[node, order[i, node]]`, and pack the bits into words."""
    bits = default.at[jnp.arange(len(default))[None], order].set(goes_left, mode="drop")
    bits = bits.reshape(len(default), -1, 32).astype(jnp.uint32)
    return (bits << jnp.arange(32, dtype=jnp.uint32)[None, None]).sum(2, dtype=jnp.uint32)


def _threshold(bins: Bins, column: Array, low: Array, high: Array) -> Array:
    """A threshold between two occupied bins that divides no bin, so codes and values route alike."""
    middle = midpoint(bins.highest[column, low], bins.lowest[column, high])
    reached = jnp.where(bins.lowest[column] <= middle[:, None], bins.highest[column], -jnp.inf).max(1)
    return jnp.maximum(middle, reached)
