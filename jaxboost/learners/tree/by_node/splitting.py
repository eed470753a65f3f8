"""The kernel that writes a level's splits into the tree, and partitions each node's rows between its children."""

from collections.abc import Callable
from typing import Any, cast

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

GoesLeft = Callable[[Any], Array]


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

    if growth.is_stump:
        end = splitter.split_root()
    else:
        end = loop(growth.first, growth.end, visit, growth.end)
    return splitter.result.replace(parents=growth.first, first=growth.end, end=end, depth=growth.depth + 1)


class _Splitter:
    def __init__(self, growth: Growth, data: Features, values: Array | None) -> None:
        self._growth, self._data, self._values = growth, data, values
        self._coded, self._is_categorical = data.coded, data.is_categorical
        sums = growth.level.sums
        self._nodes = {name: Buffer(getattr(growth.nodes, name)) for name in (*_FIELDS, "threshold")}
        self._order, self._extent, self._node, self._unit = map(
            Buffer, (growth.order, growth.extent, growth.level.node, growth.unit)
        )
        self._total, self._extremes = Buffer(sums.total), Buffer(sums.extremes)

    @property
    def result(self) -> Growth:
        growth, level = self._growth, self._growth.level
        sums = level.sums.replace(total=self._total.array, extremes=self._extremes.array)
        return growth.replace(
            nodes=growth.nodes.replace(**{name: buffer.array for name, buffer in self._nodes.items()}),
            level=level.replace(node=self._node.array, sums=sums),
            order=self._order.array,
            extent=self._extent.array,
            unit=self._unit.array,
        )

    def _write(self, node: Any, child: Any) -> tuple[Choice, Array]:
        """Write all of a node but its threshold. Gives its cut, and whether that is on categories."""
        choice = Choice(*unpack(self._growth.best.choice, node))
        categorical = (
            jnp.bool(False) if self._is_categorical is None else at(self._is_categorical, choice.feature)
        )
        gain = jnp.maximum(at(self._growth.best.gain, node), 0) * self._unit[node]
        for name, value in zip(
            _FIELDS, (child, choice.feature, categorical, choice.missing_left, gain), strict=True
        ):
            self._nodes[name][node] = value
        return choice, categorical

    def split(self, node: Array, child: Array) -> Array:
        """Give `node` the children `child` and the one after. Returns the next free number."""
        choice, categorical = self._write(node, child)

        def partition(bins: Coded) -> None:
            when(
                categorical == bins.categorical,
                lambda: self._partition(node, child, self._test(bins, node, choice)),
            )

        for bins in self._coded:
            partition(bins)
        left, extremes, unit = at(self._growth.best.left, node), self._extremes[node], self._unit[node]
        for i, total in enumerate((left, self._total[node] - left)):
            self._total[child + i], self._extremes[child + i], self._unit[child + i] = total, extremes, unit
        return child + 2

    def split_root(self) -> Array:
        """`split` for a stump, whose rows need only be tested, all at once."""
        root, is_split = index(0), self._growth.best.gain[0] > -jnp.inf
        choice, categorical = self._write(root, is_split)
        tests = [self._test(bins, root, choice)(slice(None)) for bins in self._coded]
        self._node.array = jnp.where(is_split, 2 - index(jnp.where(categorical, tests[-1], tests[0])), 0)
        self._nodes["categorical"][root] = is_split & categorical
        self._nodes["threshold"][root] = jnp.where(is_split & ~categorical, self._nodes["threshold"][root], 0)
        return 1 + 2 * index(is_split)

    def _test(self, bins: Coded, node: Array, choice: Choice) -> GoesLeft:
        """Write the node's threshold, and give the test of a row."""
        code = lambda row: index(at(bins.codes, choice.column, row))  # noqa: E731
        missing_left = choice.missing_left != 0
        if bins.categorical:
            words = at(self._growth.best.categories, node)
            return lambda row: (take(words, code(row) >> 5) >> (code(row) & 31)) & 1 == 1
        if isinstance(bins, Bins):
            threshold = threshold_between(bins, choice.column[None], choice.code[None], choice.following[None])[
                0
            ]
            self._nodes["threshold"][node] = threshold
            end = (at(bins.highest, choice.column) <= threshold).sum(dtype=jnp.uint32)
            also = jnp.where(missing_left & bins.has_missing, index(bins.size - 1), NONE)
            return lambda row: (code(row) < end) | (code(row) == also)
        threshold = self._nodes["threshold"][node] = self._threshold(bins, node, choice)

        def by_value(row: Any) -> Array:
            value = self._value(row, choice)
            return (value <= threshold) | (missing_left & jnp.isnan(value))

        # Only the bins beside the cut need values, and not even those if they hold a single one.
        end = choice.code + index(~at(bins.mixed, choice.column, choice.code))
        unsure = choice.following + index(at(bins.mixed, choice.column, choice.following)) - end
        also = jnp.where(missing_left, index(bins.size - 1), NONE)

        def by_code(row: Array) -> Array:
            return when(code(row) - end < unsure, lambda: by_value(row), (code(row) < end) | (code(row) == also))

        return by_value if self._growth.is_stump else by_code

    def _value(self, row: Any, choice: Choice) -> Array:
        if self._values is not None:
            return at(self._values, row)
        return cast(Matrix | Borrowed, self._data.source).cell(row, choice.feature)

    def _threshold(self, bins: CoarseBins, node: Array, choice: Choice) -> Array:
        """The midpoint between the node's values on either side of the cut."""
        columns, order, table = cast(SortedColumns, self._data.numeric), self._growth.order, self._growth.level.table
        column, start, stop = at(bins.column, choice.column), self._extent[node, 0], self._extent[node, 1]

        def only_value(code: Array) -> Array:
            is_member = lambda i: (i >= stop) | (at(bins.codes, choice.column, at(order, i)) == code)  # noqa: E731
            return self._value(at(order, first_where(start, is_member)), choice)

        def next_value(code: Array) -> Array:
            """The node's least value above `low` in a bin of several, or NaN."""
            first, end = (at(bins.starts, choice.column, code + i) for i in range(2))

            def try_row(state: tuple[Array, Array]) -> tuple[Array, Array]:
                row = columns.row(column, state[0])
                counts = (self._node[row] == node) & at(table.amounts, row).any()
                value = when(counts, lambda: self._value(row, choice), low)
                return state[0] + 1, jnp.where(value > low, value, jnp.nan)

            return repeat(lambda state: (state[0] < end) & jnp.isnan(state[1]), try_row, (first, low * jnp.nan))[1]

        is_mixed = lambda code: at(bins.mixed, choice.column, code)  # noqa: E731
        low = when(choice.row == NONE, lambda: only_value(choice.code), self._value(choice.row, choice))

        def try_bin(i: Array, high: Array) -> Array:
            code = jnp.where(i == 0, choice.code, choice.following)
            return when(jnp.isnan(high) & is_mixed(code), lambda: next_value(code), high)

        high = loop(0, 2, try_bin, low * jnp.nan)
        is_single = jnp.isnan(high) & (choice.following < bins.size - 1)
        return midpoint(low, when(is_single, lambda: only_value(choice.following), high))

    def _partition(self, node: Array, child: Array, goes_left: GoesLeft) -> None:
        """The left child's rows fill the node's extent from its start, and the right child's from its stop."""
        start, stop = self._extent[node, 0], self._extent[node, 1]

        def move(i: Array, middle: Array) -> Array:
            row = at(self._growth.order, i)
            is_left = goes_left(row)
            self._order[jnp.where(is_left, middle, stop - 1 - (i - middle))] = row
            self._node[row] = child + index(~is_left)
            return middle + index(is_left)

        middle = loop(start, stop, move, start)
        self._extent[child], self._extent[child + 1] = pack((start, middle)), pack((middle, stop))
