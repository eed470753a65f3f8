"""What a tree asks of an index, and what it gets back."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.arrays import Sums, add_up, scramble
from jaxboost._core.pytree import PyTree, static
from jaxboost._search.criteria import CRITERIA, squared_error_bound, squared_error_gain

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

    def means(self, sums: Array) -> Array:
        """`[k, ...]`: the share of each class, or for two classes the second's share in each output."""
        masses = self._masses(sums).astype(float)
        shares = masses / jnp.maximum(masses.sum(0, keepdims=True), 1)
        return shares[1] if self.classes == 2 else shares[:, 0]

    def gain(self, left: Sums, total: Array) -> Array:
        """The gain of a cut, or -inf if it leaves too little on a side."""
        weight = self.weight(left)
        possible = (weight > 0) & (weight < self.weight(total)) & self._large_enough(left, left, total)
        return jnp.where(possible, self._gain(left, total), -jnp.inf)

    def _gain(self, left: Sums, total: Array) -> Array:
        criterion = CRITERIA[self.criterion]
        if self.is_pair:
            return criterion.pair_gain(left[0], left[1], total)
        return add_up(criterion.gain(self._masses(left), self._masses(total)))

    def bounder(self, table: Array, total: Array) -> Callable[[Sums, Sums], Array]:
        """For a `[rows, channels, problems]` table, a function that bounds `gain` from above.

        It takes the `[channels, ..., problems, lanes]` sums before and after a run of rows.
        """
        unlimited = self._bounder(table)

        def bound(before: Sums, after: Sums) -> Array:
            whole = _across_lanes(total, before[0])
            enough = self._large_enough(after, before, whole)
            return jnp.where(enough, unlimited(before, after, whole), -jnp.inf)

        return bound

    def _bounder(self, table: Array) -> Callable[[Sums, Sums, Array], Array]:
        criterion = CRITERIA[self.criterion]
        if self.is_pair:
            return criterion.pair_bound
        return lambda *sums: add_up(criterion.bound(*map(self._masses, sums)))

    def tolerance(self, total: Array) -> Array:
        """Gains this close are tied: a millionth of the node's weight, or less if it is nearly pure.

        It is 0 only for a pure node.
        """
        impurity = add_up(CRITERIA[self.criterion].impurity(self._masses(total)))
        return jnp.minimum(1e-6 * self.weight(total).astype(float), 1e-4 * impurity)


class SquaredError(Objective):
    """Scores each output's weights, and then its weighted residuals, which are signed.

    Residuals are in units of the node's mean absolute one. Unlike its range or its variance, that
    leaves the ordinary rows their precision beside a far target. A pure node has no weight.
    """

    def weight(self, sums: Sums) -> Array:
        return add_up(sums[: self.outputs])

    def means(self, sums: Array) -> Array:
        weight, residual = self._masses(sums).astype(float)
        return residual / jnp.maximum(weight, 1)

    def _gain(self, left: Sums, total: Array) -> Array:
        left = self._masses(left)
        return add_up(squared_error_gain(left.astype(float), (self._masses(total) - left).astype(float)))

    def _bounder(self, table: Array) -> Callable[[Sums, Sums, Array], Array]:
        weight, residual = self._masses(jnp.moveaxis(table, 1, 0)).astype(float)
        targets = residual / jnp.maximum(weight, 1)
        extremes = targets.min(1), targets.max(1)

        def bound(*sums: Any) -> Array:
            low, high = (_across_lanes(extreme, sums[0][0]) for extreme in extremes)
            return add_up(squared_error_bound(low, high, *map(self._masses, sums)))

        return bound

    def tolerance(self, total: Array) -> Array:
        return 2e-6 * self.weight(total).astype(float)


def _across_lanes(values: Array, like: Array) -> Array:
    """`[k, problems]` values with the axes to broadcast against `k` arrays `[..., problems, lanes]`."""
    return jnp.expand_dims(values, (*range(1, like.ndim - 1), -1))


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
    tie_seed: Array  # draws the order in which tied features are preferred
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
            deposits=tuple(
                d.replace(amounts=jnp.where(inside[:, None], d.amounts, 0)) for d in self.deposits
            ),
            draw=self.draw and self.draw.replace(start=self.draw.start[nodes]),
            count=jnp.minimum(self.count - first, width),
            width=width,
        )


class Candidate(PyTree):
    """The best way found to divide each node of a level. All fields have the node axis first."""

    gain: Array  # -inf where there is none
    tolerance: Array  # how close another gain must be to tie
    feature: Array


class Split(Candidate):
    """A candidate as a test on a feature's value."""

    threshold: Array
    missing_left: Array
    categories: Array  # [nodes, words]: bit c is set if category c goes left


def first_best(gains: Array, tolerance: Array, axis: int = 0, ranks: Array | None = None) -> Array:
    """Of the positions along `axis` whose gain is within `tolerance` of the highest, the first.

    With `ranks`, it is the first of those that have the lowest rank.
    """
    tied = gains >= gains.max(axis, keepdims=True) - jnp.expand_dims(tolerance, axis)
    if ranks is not None:
        tied &= ranks == jnp.where(tied, ranks, jnp.uint32(2**32 - 1)).min(axis, keepdims=True)
    positions = lax.broadcasted_iota(jnp.int32, gains.shape, axis)
    return jnp.where(tied, positions, gains.shape[axis] - 1).min(axis)


def choose(condition: Array, this: T, other: T) -> T:
    """`where` over two pytrees whose first axis matches `condition`."""
    return jax.tree.map(lambda a, b: jnp.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b), this, other)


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
