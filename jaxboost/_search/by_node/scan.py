"""Finding the best cut in one column's histogram, in a kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend import ceil_div
from jaxboost._backend.loops import Buffer, Span, at, first_where, index, loop, pack, tight_loop, when
from jaxboost._search.by_node.coarse import CoarseBins
from jaxboost._search.by_node.histograms import Coded
from jaxboost._search.by_node.level import NONE, Best, Choice, NodeLevel
from jaxboost._search.exact.columns import SortedColumns
from jaxboost._search.index import tie_ranks

ALL_BINS, OCCUPIED, _RANKED = range(3)
"""The rows of `ColumnScanner.orders`."""

_VECTOR = 16  # cuts that are scored at once; LLVM does not vectorise a shorter run


class _Scan(NamedTuple):
    """One order of the bins of one column, in one node."""

    node: Array
    column: Array
    lane: Array
    order: Array
    count: Array
    total: Array  # [channels], in one scale


class ColumnScanner:
    """Scores the cuts of a histogram, and keeps each node's best.

    A step is a candidate cut. There is one after each bin. For coarse bins, those that could hold a better
    cut are then taken row by row, as further steps.

    Attributes:
        sums: `[lanes, bins, channels]` histograms.
        orders: lists of bins.
    """

    def __init__(
        self, level: NodeLevel, bins: Coded, columns: SortedColumns | None, best: Best, sums: Buffer
    ) -> None:
        self._level, self._scorer, self._bins, self._columns = level, level.scorer, bins, columns
        self.sums, self.orders = sums, Buffer(jnp.tile(jnp.arange(bins.size, dtype=jnp.uint32), (3, 1)))
        self._best = {name: Buffer(field) for name, field in vars(best).items() if field.size}
        self._blank_best, self._fine = best, bins.size + 2 * _VECTOR  # where the further steps begin
        steps = self._fine + (0 if columns is None else len(level.node) + _VECTOR + 1)
        self._left = Buffer.zeros((level.table.channels, steps + 1), sums.array.dtype)  # step i is at i + 1
        self._gains = Buffer.zeros(steps, float)
        self._keys = Buffer.zeros(self._fine, float)  # by which bins are ranked, or their bounds
        self._members = Buffer.zeros(steps - self._fine + 1)  # the positions of a node's rows in one bin
        self._places = Buffer.zeros((steps, 2))  # of each further step, the place of its bin in the order, and its row

    @property
    def best(self) -> Best:
        return self._blank_best.replace(**{name: buffer.array for name, buffer in self._best.items()})

    def _needed(self, node: Array, column: Array) -> Array:
        """The gain with which a column would displace the node's best."""
        seed, tolerance = self._level.tie_seed, at(self._level.sums.tolerance, node)
        preferred = tie_ranks(at(self._bins.feature, column), seed) < tie_ranks(
            self._best["choice"][node, 0], seed
        )
        return self._best["gain"][node] + jnp.where(preferred, -tolerance, tolerance)

    def may_win(self, node: Array, column: Array) -> Array:
        """False if the node may not use the column, or has a perfect cut on one that it prefers."""
        sums, draw = self._level.sums, self._level.draw
        may_win = self._needed(node, column) <= at(sums.most_gain, node)
        if draw is None:
            return may_win
        return may_win & draw.in_window(at(draw.place, at(self._bins.feature, column)), at(draw.start, node))

    def scan(self, node: Array, column: Array, lane: Array, order: Array, count: Array) -> None:
        """Try the cuts of the histogram in `lane`, whose rows are in the first `count` bins of `order`."""
        scan = _Scan(
            node, column, lane, order, count, self._level.in_one_scale(at(self._level.sums.total, node))
        )
        if self._bins.categorical:
            self._scan_categories(scan)
        elif self._bins.has_missing:
            missing = self.sums[lane, self._bins.size - 1]
            any_missing = self._scorer.weight(missing) > 0
            scan = scan._replace(count=count - index(any_missing & (order == OCCUPIED)))
            loop(0, 1 + index(any_missing), lambda i: self._scan_values(scan, missing, any_missing, i == 1))
        else:
            self._scan_values(scan, jnp.zeros_like(scan.total), np.False_, np.False_)

    def _add_up(self, scan: _Scan, start: Array) -> None:
        """Write the running sums of the bins."""

        def add_bin(i: Array, left: Array) -> Array:
            left += self.sums[scan.lane, self.orders[scan.order, i]]
            self._left[:, i + 1] = left
            return left

        self._left[:, 0] = start
        tight_loop(0, scan.count, add_bin, start)

    def _sums_after(self, step: Array) -> Array:
        """`[channels, vector]` sums, in one scale, on the left of the steps from `step` on."""
        return self._level.in_one_scale(self._left[:, Span(step + 1, _VECTOR)])

    def _highest(self, score: Callable[[Array], Array], scores: Buffer, first: Any, count: Array) -> Array:
        """Write `score` of `count` steps, a vector of them at a time. Gives the highest."""

        def add_vector(i: Array, top: Array) -> Array:
            is_real = i * _VECTOR + jnp.arange(_VECTOR, dtype=jnp.uint32) < count
            found = lax.optimization_barrier(jnp.where(is_real, score(first + i * _VECTOR), -jnp.inf))
            scores[Span(first + i * _VECTOR, _VECTOR)] = found
            return _higher(found, top)

        return tight_loop(0, ceil_div(count, _VECTOR), add_vector, jnp.full(_VECTOR, -jnp.inf, float)).max()

    def _score(self, scan: _Scan, first: Any, count: Array) -> Array:
        """Write the gains of `count` steps. Gives the highest."""

        def gain(step: Array) -> Array:
            return self._scorer.gain(self._sums_after(step), scan.total[:, None])

        return self._highest(gain, self._gains, first, count)

    def _settle(self, scan: _Scan, first: int, top: Array, choose: Any) -> None:
        """If the gain `top` wins, keep the first step that ties with it, and what `choose` makes of it."""

        def keep() -> None:
            enough = top - at(self._level.sums.tolerance, scan.node)
            step = first_where(first, lambda step: self._gains[step] >= enough)
            left = self._left[:, step + 1]
            weight = self._scorer.weight(self._level.in_one_scale(left))
            place = choose(step, weight >= self._scorer.weight(scan.total) - weight)
            self._best["choice"][scan.node] = pack(
                Choice(at(self._bins.feature, scan.column), scan.column, *place)
            )
            self._best["gain"][scan.node], self._best["left"][scan.node] = top, left

        when((top > -jnp.inf) & (top >= self._needed(scan.node, scan.column)), keep)

    def _scan_values(self, scan: _Scan, missing: Array, any_missing: Any, missing_first: Any) -> None:
        def choose(step: Array, heavier_left: Array) -> tuple[Array, ...]:
            def is_occupied(i: Array) -> Array:
                return (i >= scan.count) | (self._scorer.weight(self.sums[scan.lane, self.orders[scan.order, i]]) > 0)

            place, row = (step, NONE) if self._columns is None else self._places[step]
            following = first_where(place + 1, is_occupied)
            following = jnp.where(following < scan.count, self.orders[scan.order, following], self._bins.size - 1)
            return self.orders[scan.order, place], following, row, jnp.where(any_missing, missing_first, heavier_left)

        self._add_up(scan, jnp.where(missing_first, missing, 0))
        if self._columns is None:
            self._settle(scan, 0, self._score(scan, 0, scan.count), choose)
            return
        sums, needed = self._level.sums, self._needed(scan.node, scan.column)
        bound = self._scorer.bounder(at(sums.extremes, scan.node)[..., None], scan.total[:, None])

        def bound_bins(step: Array) -> Array:
            return bound(*(self._sums_after(i)[:, None] for i in (step - 1, step)))[0]

        def refine() -> None:
            reached = jnp.maximum(needed, self._score(scan, 0, scan.count))
            enough = jnp.maximum(reached - at(sums.tolerance, scan.node), jnp.finfo(float).min)
            end = loop(
                0, scan.count, lambda i, end: self._refine_bin(scan, i, enough, end), index(self._fine)
            )
            self._settle(scan, self._fine, self._score(scan, self._fine, end - self._fine), choose)

        # Rounding can leave a bound just below a gain.
        when(
            self._highest(bound_bins, self._keys, 0, scan.count) + at(sums.tolerance, scan.node) / 2
            >= needed,
            refine,
        )

    def _refine_bin(self, scan: _Scan, i: Array, enough: Array, end: Array) -> Array:
        """Append the steps of the `i`th bin if one of them could have `enough` gain. Gives their end."""
        level, bins, columns = self._level, self._bins, self._columns
        assert isinstance(bins, CoarseBins)
        assert columns is not None
        code, column = self.orders[scan.order, i], at(bins.column, scan.column)
        is_mixed = at(bins.mixed, scan.column, code)

        def write(end: Array, left: Array, row: Array) -> None:
            self._left[:, end + 1], self._places[end] = left, pack((i, row))

        def list_member(position: Array, count: Array) -> Array:
            self._members[count] = position
            return count + index(at(level.node, columns.row(column, position)) == scan.node)

        def add_member(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            end, left, low = state
            position, following = self._members[i], self._members[i + 1]
            row = columns.row(column, position)
            added = level.table.row(row)
            low = jnp.where(self._scorer.weight(added) > 0, row, low)
            write(end, left + added, low)
            can_cut = (low != NONE) & (columns.next_cut(column, position, following) < following)
            return end + index(can_cut), left + added, jnp.where(can_cut, NONE, low)

        def append() -> Array:
            before, after = self._left[:, i], self._left[:, i + 1]
            is_occupied = self._scorer.weight(after) > self._scorer.weight(before)
            write(end, after, NONE)
            start, stop = (at(bins.starts, scan.column, code + k) for k in range(2))
            count = tight_loop(start, jnp.where(is_mixed & is_occupied, stop, start), list_member, index(0))
            self._members[count] = stop
            return loop(0, count, add_member, (end + index(is_occupied & ~is_mixed), before, NONE))[0]

        edge = self._gains[i]
        return when(jnp.where(is_mixed, _higher(self._keys[i], edge), edge) >= enough, append, end)

    def _scan_categories(self, scan: _Scan) -> None:
        """For two classes or a mean, the best subset is a prefix of the categories in order of their class
        share (Breiman et al., 1984). With more classes or outputs, each one's order is tried."""
        scorer, orders, last = self._scorer, self.orders, self._bins.size - 1

        def list_bin(code: Array, count: Array) -> Array:
            orders[OCCUPIED, count] = code
            return count + index(scorer.weight(self.sums[scan.lane, code]) > 0)

        count = tight_loop(
            0,
            jnp.where(scan.order == OCCUPIED, 0, last + 1),
            list_bin,
            jnp.where(scan.order == OCCUPIED, scan.count, 0),
        )
        scan = scan._replace(order=index(_RANKED), count=count)

        def choose(step: Array, heavier_left: Array) -> tuple[Any, ...]:
            missing = first_where(0, lambda i: (i >= count) | (orders[_RANKED, i] == last))
            missing_left = jnp.where(missing < count, missing <= step, heavier_left)
            words = self._best["categories"]
            words[scan.node] = jnp.where(missing_left, NONE, 0)  # as for every category that the node lacks

            def flip(i: Array) -> None:
                code = orders[_RANKED, i]
                words[scan.node, code >> 5] = at(words.array, scan.node, code >> 5) ^ (1 << (code & 31))

            loop(jnp.where(missing_left, step + 1, 0), jnp.where(missing_left, count, step + 1), flip)
            return 0, 0, 0, missing_left

        def try_order(k: Array) -> None:
            def mean(i: Array) -> Array:
                return at(
                    scorer.means(self._level.in_one_scale(self.sums[scan.lane, orders[OCCUPIED, i]])), k
                )

            loop(0, count, lambda i: self._keys.set(i, mean(i)))
            self._keys[Span(count, _VECTOR)] = jnp.inf
            loop(0, count, lambda i: orders.set((_RANKED, self._rank(i, count)), orders[OCCUPIED, i]))
            self._add_up(scan, jnp.zeros_like(scan.total))
            self._settle(scan, 0, self._score(scan, 0, count), choose)

        loop(0, scorer.means_count, try_order)

    def _rank(self, i: Array, count: Array) -> Array:
        """The place of the `i`th key in their stable order."""
        key = self._keys[i]

        def count_before(block: Array, counts: Array) -> Array:
            others, places = (
                self._keys[Span(block * _VECTOR, _VECTOR)],
                block * _VECTOR + jnp.arange(_VECTOR, dtype=jnp.uint32),
            )
            return counts + index((others < key) | ((others == key) & (places < i)))

        return tight_loop(0, ceil_div(count, _VECTOR), count_before, jnp.zeros(_VECTOR, jnp.uint32)).sum(
            dtype=jnp.uint32
        )


def _higher(this: Array, other: Array) -> Array:
    """`maximum` without its care for NaN, which takes several instructions."""
    return jnp.where(this > other, this, other)
