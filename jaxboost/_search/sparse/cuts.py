"""Scoring every cut among some slots, and choosing the best."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend import Tuning
from jaxboost._backend.arrays import take
from jaxboost._search.index import Candidate, Level
from jaxboost._search.sparse.columns import Slots, SparseColumns


class SparseCut(Candidate):
    """A candidate split that parts the values from `edge` outwards, away from zero, from all others."""

    edge: Array  # infinite if only the missing values are parted
    missing_first: Array
    heavier_left: Array


def sum_along_runs(steps: Array, opens: Array, tuning: Tuning) -> Array:
    """The running sum of `[n, ..., channels]` steps, which restarts where `[n, ...]` `opens` is set."""
    if tuning.is_cpu:

        def add(total: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
            return (jnp.where(item[1][..., None], 0, total) + item[0],) * 2

        return lax.scan(add, jnp.zeros_like(steps[0]), (steps, opens))[1]
    # Integers wrap around, so the difference from the sum at a run's start is exact.
    sums = jnp.cumsum(steps, axis=0, dtype=steps.dtype)
    first = lax.cummax(jnp.where(opens, lax.broadcasted_iota(jnp.int32, opens.shape, 0), 0))
    return sums - jnp.take_along_axis(sums - steps, first[..., None], axis=0)


def best_among(
    index: SparseColumns, level: Level, table: Array, totals: Array, slots: Slots, node: Array
) -> SparseCut:
    """The best cut of each node, among `[n]` slots of whole columns.

    Args:
        table: the `[rows + 1, channels]` row statistics.
        totals: their `[nodes, channels]` sums.
        node: `[n]`, with one node in each run. It is `level.width` for slots to leave out.
    """
    scorer, count, own = level.scorer, len(node), jnp.minimum(node, level.width - 1)

    def by_slot(values: Array) -> Array:
        return values if level.width == 1 else take(values, own)

    def highest(values: Array) -> Array:
        if level.width == 1:
            return values.max(keepdims=True)
        return jax.ops.segment_max(values, own, level.width)

    outer = sum_along_runs(take(table, slots.row), slots.opens, index.tuning)  # the side without the zeros
    feature, tolerance = take(index.feature, slots.column), scorer.tolerance(totals.T)
    can_cut = slots.can_cut & (node < level.width)
    if level.draw is not None:
        can_cut &= level.draw.allows_each(own, feature)
    gains = jnp.where(can_cut, scorer.gain(outer.T, by_slot(totals).T), -jnp.inf)

    def first_tied(gains: Array, *preferences: Array) -> Array:
        """Which slots tie for their node's best gain, and are then highest in each of `preferences`."""
        tied = gains >= by_slot(highest(gains) - tolerance)
        for preference in preferences:
            tied &= preference == by_slot(
                highest(jnp.where(tied, preference, jnp.iinfo(preference.dtype).min))
            )
        return tied

    tied = first_tied(gains, ~level.ranks(feature), -slots.column)
    column = highest(jnp.where(tied, slots.column, 0))
    gains = jnp.where(slots.column == by_slot(column), gains, -jnp.inf)
    # The lowest threshold is the first of a negative run, or else the last of a positive one.
    places = jnp.arange(count, dtype=jnp.int32)
    tied = first_tied(gains, jnp.where(slots.value < 0, 2 * count - places, places))
    place = jnp.maximum(highest(jnp.where(tied, places, 0)), 0)

    edge, weight = slots.value[place], scorer.weight(outer[place].T)
    rest, column = scorer.weight(totals.T) - weight, jnp.maximum(column, 0)
    return SparseCut(
        gain=highest(gains),
        tolerance=tolerance,
        feature=index.feature[column],
        edge=edge,
        missing_first=index.missing_first[column],
        heavier_left=jnp.where(edge < 0, weight >= rest, rest >= weight),
    )
