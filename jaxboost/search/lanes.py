"""Scans that try every cut of a lane, on a `[rows + 1, channels, problems]` table of masses."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost.search.criteria import Sums, add_up
from jaxboost.search.level import Objective
from jaxboost.search.order import SEGMENT, Order
from jaxboost.search.plan import Plan
from jaxboost.search.sums import empty_sweep, in_row_major, running_sum, sweep, take

_VECTOR = 8
_LEAST_LOOP = 56  # LLVM unrolls a shorter loop before it can vectorise it, and that takes twice as long


def scan_lanes(
    objective: Objective, order: Order, table: Array, total: Array, lanes: Array
) -> tuple[Array, Array, Array]:
    """Scan `[problems, k]` lanes in full. Gives rows, running weight and gain: `[positions, problems, k]`."""
    rows, can_cut = (x.reshape(-1, *lanes.shape) for x in order.read(lanes.ravel()))
    channels, problems = jnp.arange(len(total))[:, None, None], jnp.arange(len(lanes))[:, None]
    steps = take(table, (rows[:, None], channels[None], problems[None, None]))
    left = jnp.moveaxis(running_sum(steps, order.plan), 1, 0)
    gains = objective.gain(left, total[:, None, :, None])
    return rows, objective.weight(left), jnp.where(can_cut, gains, -jnp.inf)


def scan_all(objective: Objective, order: Order, table: Array, total: Array) -> Array:
    """The best gain of every lane, `[problems, lanes]`, with all lanes advancing side by side.

    The running sums are `[channels, outer, parts, lanes, inner]`. The problems lie on one of the
    two ends, and on an idle accelerator each segment is a part with its own running sum.
    """
    plan, (channels, problems) = order.plan, total.shape
    outer, lanes, inner = _layout(plan, problems, order.lanes)
    parts = 1 if plan.serial or lanes * problems > 2**17 else len(order.cuts)
    length = min(len(table) - 1, order.positions // parts)
    rows, cuts = (
        _padded(x, lanes).reshape(parts, -1, lanes).swapaxes(0, 1) for x in (order.rows, order.cuts)
    )
    total = _padded(total, outer * inner).reshape(channels, outer, 1, 1, inner)
    table = jnp.moveaxis(_padded(table, outer * inner).reshape(len(table), channels, outer, inner), 0, 2)
    signed = objective.exclusive and objective.is_pair and not plan.serial
    # Left alone, XLA keeps a batch's own layout, in which neighbouring problems lie far apart.
    weights = in_row_major(table[0] - table[1] if signed else table)

    def fetch(item: tuple[Array, Any]) -> Sums:
        values = take(weights, np.s_[..., item[0], :])
        return (jnp.maximum(values, 0), jnp.maximum(-values, 0)) if signed else values

    def score(item: tuple[Array, Array], _: Sums, left: Sums) -> Array:
        can_cut = (take(cuts, item[1] // SEGMENT) >> (item[1] % SEGMENT)) & 1
        return jnp.where(can_cut[None, ..., None] == 1, objective.gain(left, total), -jnp.inf)

    start = empty_sweep((channels, outer, parts, lanes, inner), table.dtype, apart=signed)
    if parts > 1:
        sums = jax.tree.map(lambda *steps: add_up(steps), *(fetch((rows[i], i)) for i in range(length)))
        start = start._replace(left=jax.tree.map(lambda x: jnp.cumsum(x, axis=-3, dtype=x.dtype) - x, sums))
        rows = lax.optimization_barrier((rows, start))[0]  # or every gathered value is stored for reuse
    best = sweep((rows[:length], np.arange(length, dtype=np.uint32)), fetch, score, start, plan).best
    return best.max(1).swapaxes(1, 2).reshape(-1, lanes)[:problems, : order.lanes]


def _layout(plan: Plan, problems: int, lanes: int) -> tuple[int, int, int]:
    """The `outer`, `lanes` and `inner` sizes. On a CPU, the last that is above 1 fills whole vectors."""
    if not plan.serial:
        return 1, lanes, problems
    if problems < _VECTOR:
        return problems, lanes + -lanes % _VECTOR, 1
    inner = problems + -problems % _VECTOR
    return 1, lanes, inner if 2 * inner < _LEAST_LOOP else max(inner, _LEAST_LOOP)


def _padded(array: Array, size: int) -> Array:
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, size - array.shape[-1])])
