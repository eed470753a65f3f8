"""Scans that try every cut of a lane, on a `[rows + 1, channels, problems]` table of masses."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend.arrays import Sums, add_up, in_row_major, take
from jaxboost._backend.sums import Swept, empty_sweep, running_sum, sweep
from jaxboost._search.exact.boundaries import MIN_PROBLEMS, scan_boundaries
from jaxboost._search.exact.index import SEGMENT, Order
from jaxboost._search.level import Objective

_VECTOR = 8
_LEAST_LOOP = 64  # LLVM unrolls a shorter loop before it can vectorise it, and that takes twice as long


def scan_lanes(
    objective: Objective, order: Order, table: Array, total: Array, lanes: Array
) -> tuple[Array, Array, Array]:
    """Scan `[problems, k]` lanes in full. Gives rows, running weight and gain: `[positions, problems, k]`."""
    rows, can_cut = (x.reshape(-1, *lanes.shape) for x in order.read(lanes.ravel()))
    channels, problems = jnp.arange(len(total))[:, None, None], jnp.arange(len(lanes))[:, None]
    steps = take(table, (rows[:, None], channels[None], problems[None, None]))
    left = jnp.moveaxis(running_sum(steps, order.tuning), 1, 0)
    gains = objective.gain(left, total[:, None, :, None])
    return rows, objective.weight(left), jnp.where(can_cut, gains, -jnp.inf)


def scan_all(objective: Objective, order: Order, table: Array, total: Array) -> Array:
    """The best gain of every lane, `[problems, lanes]`, with all lanes advancing side by side."""
    if not order.tuning.is_cpu:
        return _in_parts(objective, order, table, total)
    if order.tuning.fuses_loops and objective.exclusive and total.shape[1] >= MIN_PROBLEMS:
        return scan_boundaries(objective, order, table, total)
    scan = _across_lanes if total.shape[1] < _VECTOR else _across_problems
    return scan(objective, order, table, total)[: total.shape[1], : order.lanes]


def _across_lanes(objective: Objective, order: Order, table: Array, total: Array) -> Array:
    """For a CPU and few problems: neighbouring lanes fill its vectors."""
    lanes = _whole_vectors(order.lanes)
    rows, cuts = (_padded(x, lanes).reshape(-1, lanes) for x in (order.rows, order.cuts))
    weights = in_row_major(jnp.moveaxis(table, 0, 2))

    def gain(left: Array, can_cut: Array) -> Array:
        return jnp.where(can_cut[None], objective.gain(left, total[..., None]), -jnp.inf)

    start = empty_sweep((*total.shape, lanes), table.dtype)
    rows = rows[: len(table) - 1]
    return _sweep_rows(rows, cuts, lambda at: take(weights, np.s_[..., at]), gain, start, order)


def _across_problems(objective: Objective, order: Order, table: Array, total: Array) -> Array:
    """For a CPU and many problems: those fill its vectors, a tile that stays in the cache at a time."""
    (channels, problems), rows = total.shape, order.rows.reshape(-1, order.lanes)[: len(table) - 1]
    enough = _whole_vectors(-(-_LEAST_LOOP // channels))
    tiles = max(problems // enough, 1) if order.tuning.fuses_loops else 1
    size = _whole_vectors(-(-problems // tiles))
    size = max(size, enough) if 2 * size >= enough else size  # padding pays if it less than doubles

    def in_tiles(array: Array) -> Array:
        array = _padded(array, problems + -problems % size)
        return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, size), -2, 0)

    def scan(tile: tuple[Array, Array]) -> Array:
        def gain(left: Array, can_cut: Array) -> Array:
            left = left.reshape(order.lanes, channels, size).swapaxes(0, 1)
            return jnp.where(can_cut[:, None], objective.gain(left, tile[1][:, None]), -jnp.inf)

        start = empty_sweep((channels, order.lanes, size), table.dtype)
        start = start._replace(left=start.left.reshape(order.lanes, -1))
        weights = in_row_major(tile[0].reshape(len(table), -1))
        return _sweep_rows(rows, order.cuts, functools.partial(take, weights), gain, start, order).T

    return lax.map(scan, (in_tiles(table), in_tiles(total))).reshape(-1, order.lanes)


def _in_parts(objective: Objective, order: Order, table: Array, total: Array) -> Array:
    """For an accelerator. If it would be idle, each segment is a part with its own running sum."""
    problems = total.shape[1]
    parts = 1 if order.lanes * problems > 2**17 else len(order.cuts)
    rows, cuts = (x.reshape(parts, -1, order.lanes).swapaxes(0, 1) for x in (order.rows, order.cuts))
    rows, signed = rows[: len(table) - 1], objective.exclusive and objective.is_pair
    # Left alone, XLA keeps a batch's own layout, in which neighbouring problems lie far apart.
    weights = in_row_major(table[:, 0] - table[:, 1] if signed else jnp.moveaxis(table, 1, 0))

    def fetch(at: Array) -> Sums:
        values = take(weights, np.s_[..., at, :])
        return (jnp.maximum(values, 0), jnp.maximum(-values, 0)) if signed else values

    def gain(left: Sums, can_cut: Array) -> Array:
        return jnp.where(can_cut[..., None], objective.gain(left, total[:, None, None]), -jnp.inf)

    start = empty_sweep((len(total), parts, order.lanes, problems), table.dtype, apart=signed)
    if parts > 1:
        sums = jax.tree.map(lambda *steps: add_up(steps), *(fetch(rows[i]) for i in range(len(rows))))
        start = start._replace(left=jax.tree.map(lambda x: jnp.cumsum(x, axis=-3, dtype=x.dtype) - x, sums))
        rows = lax.optimization_barrier((rows, start))[0]  # or every gathered value is stored for reuse
    return _sweep_rows(rows, cuts, fetch, gain, start, order).max(0).T


def _sweep_rows(
    rows: Array,
    cuts: Array,
    fetch: Callable[[Array], Sums],
    gain: Callable[[Any, Array], Array],
    start: Swept,
    order: Order,
) -> Array:
    """The best `gain(sums so far, whether a cut may follow)` along the first axis of `rows`."""

    def score(item: tuple[Array, Array], _: Sums, left: Sums) -> Array:
        return gain(left, (take(cuts, item[1] // SEGMENT) >> (item[1] % SEGMENT)) & 1 == 1)

    items = rows, np.arange(len(rows), dtype=np.uint32)
    return sweep(items, lambda item: fetch(item[0]), score, start, order.tuning).best


def _whole_vectors(size: int) -> int:
    return size + -size % _VECTOR


def _padded(array: Array, size: int) -> Array:
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, size - array.shape[-1])])
