"""The pruned search on an accelerator: bound every lane, and scan piles of those that can still win."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend.arrays import Sums, add_up, take
from jaxboost._backend.sizes import tile_size
from jaxboost._backend.sums import Swept, class_masses, empty_sweep, sweep
from jaxboost._backend.tuning import Tuning
from jaxboost._search import trial
from jaxboost._search.criteria import CRITERIA
from jaxboost._search.exact.index import SEGMENT, Order
from jaxboost._search.exact.scan import scan_lanes
from jaxboost._search.level import Objective

_WORDS_A_LOAD = 4  # the most that a GPU thread fetches at once


def piled_gains(
    objective: Objective, order: Order, table: Array, total: Array, tolerance: Array, is_open: Array
) -> Array:
    """The exact gain of each open lane that might win or tie, and less for others: `[problems, lanes]`."""
    in_kernel = _fits_kernel(objective, order, table) and trial.passes(_bounds_trial)
    bounds = jnp.where(
        is_open, (_kernel_bounds if in_kernel else _bounds)(objective, order, table, total), -jnp.inf
    )
    return _refine(objective, order, table, total, bounds, tolerance)


def _bounds(objective: Objective, order: Order, table: Array, total: Array) -> Array:
    """An upper bound on the best gain of every lane, `[problems, lanes]`."""
    tuning, segments = order.tuning, len(order.cuts)
    signed = table[:, 0, 0] - table[:, 1, 0] if objective.exclusive and total.shape == (2, 1) else None
    size = tile_size(segments, tuning.tile_sums // (order.lanes * total.size))
    add_segments = (
        _grouped_adder(order, table) if signed is None else functools.partial(_signed_sums, order, signed)
    )

    bound = objective.bounder(table, total)

    def fetch(item: tuple[Any, Array, Array]) -> Sums:
        step = item[0] if signed is None else tuple(mass[None] for mass in class_masses(*item[0]))
        return jax.tree.map(lambda sums: jnp.where(item[2], sums, 0), step) if segments % size else step

    def score(item: tuple[Any, Array, Array], before: Sums, after: Sums) -> Array:
        # Inside a run of equal values there is no cut, however well one would do.
        has_cut = (item[1] != 0) & (item[2] if segments % size else True)
        return jnp.where(has_cut[None], bound(before, after), -jnp.inf)

    def add_tile(tile: Any, swept: Swept) -> Swept:
        first = jnp.minimum(tile * size, segments - size).astype(jnp.int32)
        is_new = first + jnp.arange(size) >= tile * size  # the last tile may overlap the one before
        items = add_segments(first, size), lax.dynamic_slice_in_dim(order.cuts, first, size), is_new
        return sweep(items, fetch, score, swept, tuning)

    start = empty_sweep((*total.shape, order.lanes), table.dtype, apart=signed is not None)
    return (
        add_tile(0, start) if size == segments else lax.fori_loop(0, -(-segments // size), add_tile, start)
    ).best


def _fits_kernel(objective: Objective, order: Order, table: Array) -> bool:
    """Whether one problem's weights fit in shared memory, and there are enough lanes to fill a GPU."""
    sized = len(table) <= 2**15 and order.lanes >= 2**15 and order.lanes % 2 == 0
    signed = objective.exclusive and table.shape[1:] == (2, 1) and table.dtype == jnp.int32
    return order.tuning.kernels and sized and signed and objective.criterion != "entropy"


def _kernel_bounds(objective: Objective, order: Order, table: Array, total: Array) -> Array:
    from jaxboost._search.mosaic import two_class_bounds

    signed = table[:, 0, 0] - table[:, 1, 0]
    return two_class_bounds(CRITERIA[objective.criterion], order, signed, total[:, 0])[None]


def _bounds_trial(tuning: Tuning) -> Array:
    """The bounds of a small random index."""
    rng, rows, lanes = np.random.default_rng(0), 2 * SEGMENT, 300
    shuffled = rng.random((rows, lanes)).argsort(0).astype(np.uint16).reshape(-1, SEGMENT, lanes)
    cuts = np.ones((len(shuffled), lanes), np.uint32)
    table = (rng.integers(2**20, size=(rows, 1)) * np.eye(2)[rng.integers(2, size=rows)]).astype(np.int32)
    order = jax.device_put(Order(shuffled, cuts, None, None, False, tuning))  # type: ignore[arg-type]
    bounds = functools.partial(
        _kernel_bounds if tuning.kernels else _bounds, Objective("gini", 2, 1, (), True)
    )
    return jax.jit(bounds)(order, table[..., None], table.sum(0)[:, None])


def _refine(
    objective: Objective, order: Order, table: Array, total: Array, bounds: Array, tolerance: Array
) -> Array:
    """Deal the lanes into piles, and at each step scan the lane of the highest bound in every pile."""
    problems = len(bounds)
    # Growing with the lanes, the piles cap the number of steps even if nothing can be pruned.
    wanted = max(order.lanes // 1024, order.tuning.min_refined_cells // (order.positions * problems))
    piles = max(1, min(wanted, order.lanes, order.tuning.tile_sums // (order.positions * total.size)))
    bounds = jnp.pad(bounds, ((0, 0), (0, -order.lanes % piles)), constant_values=-jnp.inf)
    bounds = bounds.reshape(problems, -1, piles)

    def scan_best(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        bounds, gains, _ = state
        place = bounds.argmax(1).astype(jnp.int32)
        lanes = jnp.minimum(place * piles + jnp.arange(piles, dtype=jnp.int32)[None], order.lanes - 1)
        exact = scan_lanes(objective, order, table, total, lanes)[2].max(0)
        scanned = (jnp.arange(bounds.shape[1])[None, :, None] == place[:, None]) & (bounds > -jnp.inf)
        bounds, gains = jnp.where(scanned, -jnp.inf, bounds), jnp.where(scanned, exact[:, None], gains)
        bound = bounds.max((1, 2))
        return bounds, gains, jnp.any((bound > -jnp.inf) & (bound >= gains.max((1, 2)) - 2 * tolerance))

    start = bounds, jnp.full_like(bounds, -jnp.inf), jnp.bool(True)
    return lax.while_loop(lambda state: state[2], scan_best, start)[1].reshape(problems, -1)[:, : order.lanes]


def _signed_sums(order: Order, signed: Array, first: Array, size: int) -> tuple[Array, Array]:
    """The `[size, lanes]` sums of signed masses and of their sizes, in `size` segments from `first` on."""

    def read(rows: Array) -> tuple[Array, Array]:
        values = take(signed, rows)
        return values, jnp.abs(values)

    return _add_slots(order, read, first, size)


def _grouped_adder(order: Order, table: Array) -> Callable[[Array, int], Array]:
    """A function from `first` and `size` to the `[size, channels, problems, lanes]` sums of any table."""
    length, entries = len(table), table[0].size
    width = min(entries, _WORDS_A_LOAD)
    groups = jnp.pad(table.reshape(length, -1), ((0, 0), (0, -entries % width)))
    groups = groups.reshape(length, -1, width).swapaxes(0, 1)

    def read(rows: Array) -> Array:
        starts = np.arange(len(groups), dtype=np.int32).reshape(-1, *[1] * rows.ndim) * length
        return take(groups.reshape(-1, width), rows[None] if len(groups) == 1 else rows[None] + starts)

    def add(first: Array, size: int) -> Array:
        sums = lax.optimization_barrier(_add_slots(order, read, first, size))
        sums = sums.transpose(1, 0, 3, 2).reshape(size, -1, order.lanes)[:, :entries]
        return sums.reshape(size, *table.shape[1:], order.lanes)

    return add


def _add_slots(order: Order, read: Callable[[Array], Any], first: Array, size: int) -> Any:
    """Sum `read(rows)` over each segment. Written out, the additions are one pass however many it gives."""
    rows = lax.dynamic_slice_in_dim(order.rows, first, size)
    return jax.tree.map(lambda *terms: add_up(terms), *(read(rows[:, i]) for i in range(SEGMENT)))
