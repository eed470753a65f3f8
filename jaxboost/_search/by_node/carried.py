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
from jaxboost._core import PyTree, Task, any_true
from jaxboost._search.by_node.histograms import TILE, Coded, RowLister, RowTable, blank_lanes, blank_list
from jaxboost._search.index import full_scale, run_by_run

_SAMPLED_ROWS = 64
_LISTED_ROWS = 2**16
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
    """Compared by their bits, as only some programs would fuse a subtraction with the product before it."""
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
        # If any row has moved to another class, all are added afresh.
        afresh = any_true(table.group != self.table.group)
        return RootSums(table, run_by_run(_add_changes)(self, table, afresh, list(coded)))


@kernel
def _add_changes(old: RootSums, new: RowTable, afresh: Array, coded: list[Coded]) -> tuple[Array, ...]:
    rows, wholes = len(new.group), [Buffer(whole) for whole in old.histograms]
    lister, tiles = (
        RowLister(blank_list(new, min(rows, _LISTED_ROWS))),
        [blank_lanes(TILE, x) for x in old.histograms],
    )

    def list_row(row: Array, end: Array) -> Array:
        change = at(new.amounts, row) - jnp.where(afresh, 0, at(old.table.amounts, row))
        return lister.append(end, row, at(new.group, row), change)

    def add_listed(count: Array, is_cleared: Array, whole: Buffer, tile: Buffer, bins: Coded) -> None:
        width, places = len(bins.feature), Span(0, bins.size)

        def add_tile(i: Array) -> None:
            def store(lane: Array) -> None:
                column = i * TILE + lane
                whole[column] = jnp.where(is_cleared, 0, at(whole.array, column)) + tile[lane, places]

            tile[:, places] = 0
            lister.written.add_to(
                tile, range(TILE), bins, [i * TILE + lane for lane in range(TILE)], 0, count
            )
            tight_loop(0, jnp.minimum(width - i * TILE, TILE), store)

        loop(0, ceil_div(width, TILE), add_tile)

    def add_block(block: Array) -> None:
        first = block * _LISTED_ROWS
        count = tight_loop(first, jnp.minimum(first + _LISTED_ROWS, rows), list_row, index(0))
        for whole, tile, bins in zip(wholes, tiles, coded, strict=True):
            add_listed(count, afresh & (block == 0), whole, tile, bins)

    loop(0, ceil_div(rows, _LISTED_ROWS), add_block)
    return tuple(whole.array for whole in wholes)
