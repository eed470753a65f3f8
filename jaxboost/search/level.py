"""What a tree asks of an index, and what it gets back."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost.pytree import PyTree, static
from jaxboost.search.criteria import CRITERIA, Sums, add_up

T = TypeVar("T")
Found = TypeVar("Found", bound="Candidate")

FEW_NODES = 4
"""The widest level whose nodes are simply one more axis of the search."""


@dataclasses.dataclass(frozen=True)
class Objective:
    """Scores sums whose first axis is `classes * outputs` masses, then one size for each of `least`."""

    criterion: str
    classes: int
    outputs: int
    least: tuple[int, ...]  # the least that a leaf may have of each size, such as its count of rows
    exclusive: bool  # whether each row adds to one channel only

    def _masses(self, sums: Any) -> Array:
        return sums[: self.classes * self.outputs].reshape(self.classes, self.outputs, *sums.shape[1:])

    def _large_enough(self, left: Sums, right_from: Sums, total: Array) -> Array | bool:
        """Whether `left`, and what follows `right_from`, may both be leaves."""
        enough: Array | bool = True
        for i, least in enumerate(self.least, self.classes * self.outputs):
            enough &= (left[i] >= least) & (total[i] - right_from[i] >= least)
        return enough

    @property
    def is_pair(self) -> bool:
        """Whether there are just two masses. Their sums may then come as a tuple."""
        return self.classes * self.outputs == 2

    def weight(self, sums: Sums) -> Array:
        """All the mass in `sums`."""
        return add_up(sums[: self.classes * self.outputs])

    def gain(self, left: Sums, total: Array) -> Array:
        """The gain of a cut, or -inf if it leaves too little on a side."""
        criterion, weight = CRITERIA[self.criterion], self.weight(left)
        if self.is_pair:
            gain = criterion.pair_gain(left[0], left[1], total)
        else:
            gain = add_up(criterion.gain(self._masses(left), self._masses(total)))
        possible = (weight > 0) & (weight < self.weight(total)) & self._large_enough(left, left, total)
        return jnp.where(possible, gain, -jnp.inf)

    def bound(self, before: Sums, after: Sums, total: Array) -> Array:
        """An upper bound on `gain` for the cuts from `before` to `after`."""
        criterion = CRITERIA[self.criterion]
        if self.is_pair:
            bound = criterion.pair_bound(before, after, total)
        else:
            bound = add_up(criterion.bound(*map(self._masses, (before, after, total))))
        return jnp.where(self._large_enough(after, before, total), bound, -jnp.inf)

    def tolerance(self, total: Array, variance: Array | None) -> Array:
        """Gains this close are tied: a millionth of the node's weight, or less if it is nearly pure.

        For regression, the weight counts in proportion to `variance`. It is 0 only for a pure node.
        """
        impurity = add_up(CRITERIA[self.criterion].impurity(self._masses(total)))
        share = 1e-6 if variance is None else 4e-6 * jnp.maximum(variance, 1e-20)
        return jnp.minimum(share * self.weight(total).astype(float), 1e-4 * impurity)


class Deposit(PyTree):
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
    deposits: tuple[Deposit, ...]  # zero for a row in no open node
    draw: FeatureDraw | None
    variance: Array | None  # [width]: for regression, that of the targets scaled to [0, 1]
    count: Array
    width: int = static()
    objective: Objective = static()

    @property
    def channels(self) -> int:
        return sum(deposit.groups * deposit.amounts.shape[1] for deposit in self.deposits)

    def spread(self) -> Array:
        """The deposits as one `[rows, channels]` table."""
        tables = [
            jnp.where(d.group[:, None, None] == jnp.arange(d.groups)[None, :, None], d.amounts[:, None], 0)
            for d in self.deposits
        ]
        return jnp.concatenate([table.reshape(len(self.node), -1) for table in tables], axis=1)

    def allows(self, features: Array) -> Array | None:
        return None if self.draw is None else self.draw.allows(features)

    def window(self, first: Array, width: int) -> Self:
        """The level made of `width` nodes from `first` on."""
        inside = (self.node >= first) & (self.node < jnp.minimum(first + width, self.width))
        nodes = jnp.minimum(first + jnp.arange(width), self.width - 1)
        return self.replace(
            node=jnp.where(inside, self.node - first, width),
            deposits=tuple(
                d.replace(amounts=jnp.where(inside[:, None], d.amounts, 0)) for d in self.deposits
            ),
            draw=self.draw and self.draw.replace(start=self.draw.start[nodes]),
            variance=None if self.variance is None else self.variance[nodes],
            count=jnp.minimum(self.count - first, width),
            width=width,
        )


class Candidate(PyTree):
    """The best way found to divide each node of a level. All fields have the node axis first."""

    gain: Array  # -inf where there is none
    tolerance: Array  # how close another gain must be to tie


class Split(Candidate):
    """A candidate as a test on a feature's value."""

    feature: Array
    threshold: Array
    missing_left: Array
    categories: Array  # [nodes, words]: bit c is set if category c goes left


def first_best(gains: Array, tolerance: Array, axis: int = 0) -> Array:
    """The lowest position along `axis` whose gain is within `tolerance` of the highest."""
    tied = gains >= gains.max(axis, keepdims=True) - jnp.expand_dims(tolerance, axis)
    return jnp.where(tied, lax.broadcasted_iota(jnp.int32, gains.shape, axis), gains.shape[axis] - 1).min(
        axis
    )


def choose(condition: Array, this: T, other: T) -> T:
    """`where` over two pytrees whose first axis matches `condition`."""
    return jax.tree.map(lambda a, b: jnp.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b), this, other)


def better(this: Split, other: Split) -> Split:
    """For each node the split of higher gain, or on a tie the one on the lower feature."""
    tolerance = jnp.maximum(this.tolerance, other.tolerance)
    clear = other.gain > this.gain + tolerance
    tied = (other.gain >= this.gain - tolerance) & (other.feature < this.feature)
    return choose(clear | tied, other, this)


def midpoint(low: Array, high: Array) -> Array:
    """The midpoint of neighbouring values, rounded down, so that `low <= midpoint < high`.

    NaN stands for the missing values, which a search places below or above all others.
    """
    nearest = low / 2 + high / 2
    rounded_up = nearest - low > high - nearest
    middle = jnp.where(rounded_up, jnp.nextafter(nearest, low), nearest)
    middle = jnp.where((middle >= low) & (middle < high), middle, low)
    largest = jnp.finfo(low.dtype).max
    return jnp.where(jnp.isnan(low), -largest, jnp.where(jnp.isnan(high), largest, middle))


def no_split(like: Callable[[], Found]) -> Found:
    """Splits that lose to any other, with the shapes of `like()`, which is not run."""
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(like))
    return blank.replace(gain=blank.gain - jnp.inf)


def by_windows(search: Callable[[Level], Found], level: Level, width: int) -> Found:
    """Search a wide level `width` nodes at a time, so that time follows the nodes that are open."""
    search = jax.jit(search)  # traced once, for the shapes and for the loop
    windows = -(-level.width // width)
    blank = no_split(lambda: search(level.window(jnp.int32(0), width)))

    def fill(i: Array, found: Found) -> Found:
        return jax.tree.map(
            lambda whole, part: whole.at[i].set(part), found, search(level.window(i * width, width))
        )

    found = jax.tree.map(lambda part: jnp.broadcast_to(part, (windows, *part.shape)), blank)
    found = lax.fori_loop(jnp.int32(0), -(-level.count // width), fill, found)
    return jax.tree.map(lambda whole: whole.reshape(windows * width, *whole.shape[2:])[: level.width], found)
