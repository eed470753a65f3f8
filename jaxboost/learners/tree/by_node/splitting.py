"""The kernel that writes a level's splits into the tree, and divides the rows among the children."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from jaxboost._backend.arrays import take
from jaxboost._backend.loops import (
    Buffer,
    at,
    first_where,
    index,
    kernel,
    loop,
    pack,
    repeat,
    tight_loop,
    unpack,
    when,
)
from jaxboost._search.by_node.coarse import CoarseBins
from jaxboost._search.by_node.histograms import Coded
from jaxboost._search.by_node.level import NONE, Choice
from jaxboost._search.exact.columns import SortedColumns
from jaxboost._search.features import Features
from jaxboost._search.histogram.bins import Bins
from jaxboost._search.histogram.index import threshold_between
from jaxboost._search.index import midpoint
from jaxboost.learners.tree.by_node.state import Growth
from jaxboost.sources import Borrowed, Matrix

_FIELDS = "child", "feature", "categorical", "missing_left", "gain"


class _Test(NamedTuple):
    """Which way rows go."""

    by_code: Callable[[Array], Array]  # whether a code goes left for certain
    is_unsure: Callable[[Array], Array] | None = None  # whether it does not tell
    by_value: Any = None  # whether a row goes left


@kernel
def split(growth: Growth, data: Features, values: Array | None) -> Growth:
    """Split the nodes from `first` to `end` at their best cuts.

    Args:
        values: `[rows]` values of the feature on which each row's node is cut. Only coarse bins need them,
            and a stored matrix can do without.
    """
    splitter = _Splitter(growth, data, values)

    def visit(node: Array, end: Array) -> Array:
        return when(at(growth.best.gain, node) > -jnp.inf, lambda: splitter.split(node, end), end)

    end = splitter.split_root() if growth.is_stump else loop(growth.first, growth.end, visit, growth.end)
    return splitter.result.replace(parents=growth.first, first=growth.end, end=end, depth=growth.depth + 1)


class _Splitter:
    def __init__(self, growth: Growth, data: Features, values: Array | None) -> None:
        self._growth, self._data, self._values, level = growth, data, values, growth.level
        self._nodes = {name: Buffer(getattr(growth.nodes, name)) for name in (*_FIELDS, "threshold")}
        self._order, self._unsure, self._extent = map(Buffer, (growth.order, growth.unsure, growth.extent))
        self._label, self._node_label, self._owner = map(
            Buffer, (level.label, level.node_label, growth.owner)
        )
        self._total, self._extremes, self._unit = map(
            Buffer, (level.sums.total, level.sums.extremes, growth.unit)
        )

    @property
    def result(self) -> Growth:
        growth, level = self._growth, self._growth.level
        sums = level.sums.replace(total=self._total.array, extremes=self._extremes.array)
        return growth.replace(
            nodes=growth.nodes.replace(**{name: buffer.array for name, buffer in self._nodes.items()}),
            level=level.replace(label=self._label.array, node_label=self._node_label.array, sums=sums),
            order=self._order.array,
            unsure=self._unsure.array,
            extent=self._extent.array,
            owner=self._owner.array,
            unit=self._unit.array,
        )

    def split(self, node: Array, child: Array) -> Array:
        """Give `node` the children `child` and the one after. Returns the next free number."""
        choice, categorical = self._write(node, child)
        start, stop = self._extent[node, 0], self._extent[node, 1]

        def partition(bins: Coded, otherwise: Array) -> Array:
            return when(
                categorical == bins.categorical,
                lambda: self._partition(bins, node, choice, start, stop),
                otherwise,
            )

        middle = start
        for bins in self._data.coded:
            middle = partition(bins, middle)
        self._extent[child], self._extent[child + 1] = pack((start, middle)), pack((middle, stop))

        # The larger child takes over the node's label, so only the smaller one's rows need a new one.
        is_right = stop - middle < middle - start
        small, large, label = child + index(is_right), child + index(~is_right), self._node_label[node]
        self._node_label[small], self._node_label[large], self._owner[label] = small, label, large
        relabel = lambda i: self._label.set(self._order[i], small)  # noqa: E731
        tight_loop(jnp.where(is_right, middle, start), jnp.where(is_right, stop, middle), relabel)

        left, extremes, unit = at(self._growth.best.left, node), self._extremes[node], self._unit[node]
        for i, total in enumerate((left, self._total[node] - left)):
            self._total[child + i], self._extremes[child + i], self._unit[child + i] = total, extremes, unit
        return child + 2

    def split_root(self) -> Array:
        """`split` for a stump, whose rows are tested all at once and labelled with their leaves."""
        root, is_split = index(0), self._growth.best.gain[0] > -jnp.inf
        choice, categorical = self._write(root, is_split)
        sides = []
        for bins in self._data.coded:
            test = self._test(bins, root, choice)
            codes = index(at(bins.codes, choice.column, slice(None))[: len(self._label.array)])
            sides.append(test.by_code(codes) if test.by_value is None else test.by_value(slice(None)))
        self._label.array = jnp.where(is_split, 2 - index(jnp.where(categorical, sides[-1], sides[0])), 0)
        self._nodes["categorical"][root] = is_split & categorical
        self._nodes["threshold"][root] = jnp.where(is_split & ~categorical, self._nodes["threshold"][root], 0)
        return 1 + 2 * index(is_split)

    def _write(self, node: Any, child: Any) -> tuple[Choice, Array]:
        """Write all of a node but its threshold. Gives its cut, and whether that is on categories."""
        choice, mask = Choice(*unpack(self._growth.best.choice, node)), self._data.is_categorical
        categorical = jnp.bool(False) if mask is None else at(mask, choice.feature)
        gain = jnp.maximum(at(self._growth.best.gain, node), 0) * self._unit[node]
        for name, value in zip(
            _FIELDS, (child, choice.feature, categorical, choice.missing_left, gain), strict=True
        ):
            self._nodes[name][node] = value
        return choice, categorical

    def _partition(self, bins: Coded, node: Array, choice: Choice, start: Array, stop: Array) -> Array:
        """Fill the node's extent with the left child's rows from its start, and the right's from its stop."""
        test = self._test(bins, node, choice)

        def place(
            row: Array, low: Array, high: Array, is_left: Array, is_placed: Any = True
        ) -> tuple[Array, Array]:
            self._order[jnp.where(is_left, low, high)] = row
            return low + index(is_left), high - index(~is_left & is_placed)

        def place_by_code(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            low, high, unsure = state
            row = at(self._growth.order, i)
            code = index(at(bins.codes, choice.column, row))
            if test.is_unsure is None:
                return *place(row, low, high, test.by_code(code)), unsure
            self._unsure[unsure] = row
            return *place(row, low, high, test.by_code(code), ~test.is_unsure(code)), unsure + index(
                test.is_unsure(code)
            )

        def place_by_value(i: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            row = self._unsure[i]
            return place(row, *ends, test.by_value(row))

        low, high, unsure = loop(start, stop, place_by_code, (start, stop - 1, index(0)))
        return low if test.is_unsure is None else loop(0, unsure, place_by_value, (low, high))[0]

    def _test(self, bins: Coded, node: Array, choice: Choice) -> _Test:
        """Write the node's threshold, and give its test."""
        if bins.categorical:
            words = at(self._growth.best.categories, node)
            return _Test(lambda code: (take(words, code >> 5) >> (code & 31)) & 1 == 1)
        missing_left = choice.missing_left != 0
        also_left = jnp.where(missing_left & bins.has_missing, index(bins.size - 1), NONE)

        def by_code(code: Array) -> Array:
            return (code < end) | (code == also_left) if bins.has_missing else code < end

        if isinstance(bins, Bins):
            threshold = threshold_between(
                bins, choice.column[None], choice.code[None], choice.following[None]
            )[0]
            self._nodes["threshold"][node] = threshold
            end = (at(bins.highest, choice.column) <= threshold).sum(dtype=jnp.uint32)
            return _Test(by_code)

        def by_value(row: Any) -> Array:
            value = self._value(row, choice)
            return (value <= threshold) | (missing_left & jnp.isnan(value))

        self._nodes["threshold"][node] = threshold = self._threshold(bins, node, choice)
        # Only the bins beside the cut need values, and not even those if they hold a single one.
        end = choice.code + index(~at(bins.mixed, choice.column, choice.code))
        unsure = choice.following + index(at(bins.mixed, choice.column, choice.following)) - end
        return _Test(by_code, lambda code: code - end < unsure, by_value)

    def _value(self, row: Any, choice: Choice) -> Array:
        if self._values is not None:
            return at(self._values, row)
        return cast(Matrix | Borrowed, self._data.source).cell(row, choice.feature)

    def _threshold(self, bins: CoarseBins, node: Array, choice: Choice) -> Array:
        """The midpoint between the node's values on either side of the cut."""
        columns, order, table = (
            cast(SortedColumns, self._data.numeric),
            self._growth.order,
            self._growth.level.table,
        )
        column, label = at(bins.column, choice.column), self._node_label[node]
        start, stop = self._extent[node, 0], self._extent[node, 1]

        def only_value(code: Array) -> Array:
            is_member = lambda i: (i >= stop) | (at(bins.codes, choice.column, at(order, i)) == code)  # noqa: E731
            return self._value(at(order, first_where(start, is_member)), choice)

        def next_value(code: Array) -> Array:
            """The node's least value above `low` in a bin of several, or NaN."""
            first, end = (at(bins.starts, choice.column, code + i) for i in range(2))

            def try_row(state: tuple[Array, Array]) -> tuple[Array, Array]:
                row = columns.row(column, state[0])
                counts = (self._label[row] == label) & at(table.amounts, row).any()
                value = self._value(jnp.where(counts, row, 0), choice)
                return state[0] + 1, jnp.where(counts & (value > low), value, jnp.nan)

            return repeat(lambda state: (state[0] < end) & jnp.isnan(state[1]), try_row, (first, none))[1]

        def try_bin(i: Array, high: Array) -> Array:
            code = jnp.where(i == 0, choice.code, choice.following)
            return when(jnp.isnan(high) & at(bins.mixed, choice.column, code), lambda: next_value(code), high)

        low = when(choice.row == NONE, lambda: only_value(choice.code), self._value(choice.row, choice))
        none = jnp.full_like(low, jnp.nan)
        high = loop(0, 2, try_bin, none)
        is_single = jnp.isnan(high) & (choice.following < bins.size - 1)
        return midpoint(low, when(is_single, lambda: only_value(choice.following), high))
