"""Scans that try every cut of a lane, on a `[rows + 1, channels, problems]` table of masses."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost.search.criteria import Sums, add_up
from jaxboost.search.level import Objective
from jaxboost.search.order import SEGMENT, Order
from jaxboost.search.sums import empty_sweep, running_sum, sweep, take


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
