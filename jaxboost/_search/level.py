"""What a tree asks of an index: the open nodes of one level, and the statistics of their rows."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.arrays import scramble
from jaxboost._backend.sizes import ceil_div
from jaxboost._core.pytree import PyTree, static
from jaxboost._search.scorer import SplitScorer
from jaxboost._search.split import Found, choose, no_split

FEW_NODES = 4
"""The widest level whose nodes are simply one more axis of the search."""


class RowStatistics(PyTree):
    """Integers that each row adds to one of `groups` runs of adjacent channels.

    A labelled row adds its weight to its own class only, whatever the number of classes.
    """

    group: Array  # [rows]
    amounts: Array  # [rows, channels in a group]
    groups: int = static()


class FeatureDraw(PyTree):
    """A random subset of features for each node: a window on one shuffled ring of them."""

    place: Array  # [features]: each feature's place on the ring
    start: Array  # [nodes]: where each node's window starts
    size: int = static()

    def allows(self, features: Array) -> Array:
        """`[nodes, len(features)]`: which of `features` each node may split on."""
        return (self.place[features][None] + self.start[:, None]) % len(self.place) < self.size


class Level(PyTree):
    """The open nodes of one level of a tree, and the rows in them."""

    node: Array  # [rows]: from 0 to `count - 1`, or `width` for a row in no open node
    statistics: tuple[RowStatistics, ...]  # zero for a row in no open node
    draw: FeatureDraw | None
    tie_seed: Array  # draws the order in which tied features are preferred
    count: Array
    width: int = static()
    scorer: SplitScorer = static()
    row_axes: tuple[str, ...] = static(default=())  # the axes of a mesh over which the rows are divided

    @property
    def channels(self) -> int:
        return sum(statistic.groups * statistic.amounts.shape[1] for statistic in self.statistics)

    def table(self) -> Array:
        """The statistics as one `[rows, channels]` table."""
        tables = [
            jnp.where(d.group[:, None, None] == jnp.arange(d.groups)[None, :, None], d.amounts[:, None], 0)
            for d in self.statistics
        ]
        return jnp.concatenate([table.reshape(len(self.node), -1) for table in tables], axis=1)

    def allows(self, features: Array) -> Array | None:
        return None if self.draw is None else self.draw.allows(features)

    def ranks(self, features: Array) -> Array:
        """Each feature's place in the order of preference. No two are alike, and the lowest wins a tie."""
        return scramble(features.astype(jnp.uint32) + self.tie_seed)

    def better(self, this: Found, other: Found) -> Found:
        """For each node the candidate of higher gain, or on a tie the one on the preferred feature."""
        tolerance = jnp.maximum(this.tolerance, other.tolerance)
        clear = other.gain > this.gain + tolerance
        tied = (other.gain >= this.gain - tolerance) & (self.ranks(other.feature) < self.ranks(this.feature))
        return choose(clear | tied, other, this).replace(tolerance=tolerance)

    def window(self, first: Array, width: int) -> Self:
        """The level made of `width` nodes from `first` on."""
        inside = (self.node >= first) & (self.node < jnp.minimum(first + width, self.width))
        nodes = jnp.minimum(first + jnp.arange(width), self.width - 1)
        return self.replace(
            node=jnp.where(inside, self.node - first, width),
            statistics=tuple(
                d.replace(amounts=jnp.where(inside[:, None], d.amounts, 0)) for d in self.statistics
            ),
            draw=self.draw and self.draw.replace(start=self.draw.start[nodes]),
            count=jnp.minimum(self.count - first, width),
            width=width,
        )


def run_by_run(search: Callable[..., Found]) -> Callable[..., Found]:
    """Under `vmap`, search for one run after another: side by side, each would copy the index."""
    return jax.custom_batching.sequential_vmap(search)


def by_windows(search: Callable[[Level], Found], level: Level, width: int) -> Found:
    """Search a wide level `width` nodes at a time, so that time follows the nodes that are open."""
    search = jax.jit(search)  # traced once, for the shapes and for the loop
    windows = ceil_div(level.width, width)
    blank = no_split(lambda: search(level.window(jnp.int32(0), width)))

    def fill(i: Array, found: Found) -> Found:
        return jax.tree.map(
            lambda whole, part: whole.at[i].set(part), found, search(level.window(i * width, width))
        )

    found = jax.tree.map(lambda part: jnp.broadcast_to(part, (windows, *part.shape)), blank)
    found = lax.fori_loop(jnp.int32(0), ceil_div(level.count, width), fill, found)
    return jax.tree.map(lambda whole: whole.reshape(windows * width, *whole.shape[2:])[: level.width], found)
