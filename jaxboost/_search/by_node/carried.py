"""The root's histograms, carried from round to round.

Under the exponential loss, a tree multiplies the weights of one class in one leaf by one number. So each
class's weights are held in a scale of its own, which takes up the factor that most of its rows share. Those
rows then keep their quantized weights, and only the others are added to the histograms again.

Nothing here knows the rule: it finds the shared factor by looking. The scaled weights depend on earlier
rounds in their last few bits, so a resumed fit replays them. The histograms are exactly those of the scaled
weights, however they were reached.
"""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend import ceil_div
from jaxboost._backend.arrays import look_up
from jaxboost._backend.loops import Buffer, Span, at, index, kernel, loop, tight_loop
from jaxboost._core import PyTree, Task
from jaxboost._search.by_node.histograms import TILE, Coded, RowLister, RowTable, blank_lanes, blank_list
from jaxboost._search.index import full_scale, run_by_run

_SAMPLED_ROWS = 64
_ROUNDING = 96  # floats that are this few steps apart are taken to be the same
_SCALE_RANGE = 1 / 4, 3  # around half the full scale: below it precision suffers, and above it sums overflow


class ScaledWeights(PyTree):
    """A classification task's weights, each times the scale of its class in its output."""

    values: Array  # shaped like the task's weights
    scale: Array  # [classes, outputs]

    @classmethod
    def blank(cls, task: Task) -> Self:
        outputs = task.y.size // len(task.y)
        return cls(jnp.zeros(task.weights.shape, float), jnp.ones((task.num_classes or 1, outputs), float))

    def following(self, task: Task, is_running: Array) -> Self:
        """The weights of `task`, in the scales that change the fewest. Once a fit has stopped, these."""
        weights = lax.optimization_barrier(lax.stop_gradient(task.weights))  # as a replay would fuse them
        weights, y = (x.reshape(len(x), -1) for x in (weights, task.y))
        old, usual = self.values.reshape(weights.shape), full_scale() / 2
        sample = slice(None, None, ceil_div(len(y), _SAMPLED_ROWS))
        scale = _commonest_ratio(old[sample], weights[sample], y[sample], len(self.scale))
        strayed = (scale > 0) & ((scale < _SCALE_RANGE[0] * usual) | (scale > _SCALE_RANGE[1] * usual))
        if y.shape[1] > 1:  # a new scale in one output changes the whole row, so all start afresh together
            strayed = strayed.any(keepdims=True)
        scale = jnp.where(strayed | (scale == 0), usual, scale)
        new = weights * jax.vmap(look_up, 1, 1)(scale, y)
        values = jnp.where(is_running & ~_are_alike(new, old), new, old)
        return self.replace(
            values=values.reshape(self.values.shape), scale=jnp.where(is_running, scale, self.scale)
        )


def _are_alike(this: Array, other: Array) -> Array:
    """Compared by their bits, as a float subtraction may be fused with a product in one program and not another."""
    return jnp.abs(lax.bitcast_convert_type(this, int) - lax.bitcast_convert_type(other, int)) < _ROUNDING


def _commonest_ratio(old: Array, weights: Array, y: Array, classes: int) -> Array:
    """`[classes, outputs]`: the `old / weights` that the most of some `[rows, outputs]` share, or 0."""
    counted = (old >= 1) & (weights > 0)  # lighter rows are quantized to 1 in any scale
    ratio = jnp.where(counted, old / jnp.where(counted, weights, 1), 0)
    alike = (y[:, None] == y[None]) & counted[None] & _are_alike(ratio[:, None], ratio[None])
    support = jnp.where(y[None] == jnp.arange(classes)[:, None, None], alike.sum(0)[None], 0)
    return jnp.where(
        support == support.max(1, keepdims=True), (support > 0).astype(float) * ratio[None], 0
    ).max(1)


class RootSums(PyTree):
    """A table of row statistics, and its histograms in each index."""

    table: RowTable
    histograms: tuple[Array, ...]  # each [columns, bins, channels]

    @classmethod
    def blank(cls, table: RowTable, coded: Sequence[Coded]) -> Self:
        shapes = [(len(bins.feature), bins.size, table.channels) for bins in coded]
        return cls(
            jax.tree.map(jnp.zeros_like, table),
            tuple(jnp.zeros(shape, table.amounts.dtype) for shape in shapes),
        )

    def following(self, table: RowTable, coded: Sequence[Coded]) -> "RootSums":
        """The sums of `table`, from the rows in which it differs from this one."""
        changed, present = (table.amounts != self.table.amounts).any(1), table.amounts.any(1)
        # A row that moves to another class has two changes to make, so it counts as much as all rows.
        regrouped = (table.group != self.table.group).any()
        afresh = regrouped | (changed.sum() >= present.sum())
        changes = table.replace(amounts=table.amounts - jnp.where(afresh, 0, self.table.amounts))
        codes = [bins.codes for bins in coded]
        return RootSums(table, run_by_run(_add_changes)(self.histograms, changes, afresh, codes))


@kernel
def _add_changes(
    histograms: tuple[Array, ...], changes: RowTable, afresh: Array, codes: list[Array]
) -> tuple[Array, ...]:
    lister, wholes = RowLister(blank_list(changes)), [Buffer(whole) for whole in histograms]
    tiles = [blank_lanes(TILE, whole) for whole in histograms]

    def list_row(row: Array, end: Array) -> Array:
        return lister.append(end, row, at(changes.group, row), at(changes.amounts, row))

    count = tight_loop(0, len(changes.group), list_row, index(0))
    listed = lister.written

    def update(whole: Buffer, tile: Buffer, codes: Array) -> None:
        bins = Span(0, whole.array.shape[1])

        def update_tile(i: Array) -> None:
            tile[:, bins] = 0
            listed.add_to(tile, range(TILE), codes, [i * TILE + lane for lane in range(TILE)], 0, count)

            def store(lane: Array) -> None:
                whole[i * TILE + lane] = (
                    jnp.where(afresh, 0, at(whole.array, i * TILE + lane)) + tile[lane, bins]
                )

            tight_loop(0, jnp.minimum(len(codes) - i * TILE, TILE), store)

        loop(0, ceil_div(len(codes), TILE), update_tile)

    for parts in zip(wholes, tiles, codes, strict=True):
        update(*parts)
    return tuple(whole.array for whole in wholes)
