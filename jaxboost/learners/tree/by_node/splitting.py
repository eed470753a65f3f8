"""The kernel that writes a level's splits into the tree, and partitions each node's rows between its children."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.arrays import take
from jaxboost._backend.loops import (
    Buffer,
    at,
    first_where,
    index,
    kernel,
    loop,
    pack,
    tight_loop,
    unpack,
    when,
)
from jaxboost._search.by_node.histograms import Coded
from jaxboost._search.by_node.level import NONE, Choice
from jaxboost._search.histogram.bins import Bins
from jaxboost._search.histogram.index import threshold_between
from jaxboost._search.index import midpoint
from jaxboost.learners.tree.by_node.state import Growth

_FIELDS = "child", "feature", "categorical", "missing_left", "gain"

GoesLeft = Callable[[Any], Array]


@kernel
def split(growth: Growth, coded: list[Coded], is_categorical: Array | None, values: Array | None) -> Growth:
    """Split the nodes from `first` to `end` at their best cuts.

    Args:
        values: with coarse bins, `[rows]` values of the feature on which each row's node is cut.
    """
    splitter = _Splitter(growth, coded, is_categorical, values)

    def visit(node: Array, end: Array) -> Array:
        return when(at(growth.best.gain, node) > -jnp.inf, lambda: splitter.split(node, end), end)

    if growth.is_stump:
        end = splitter.split_root()
    else:
        end = loop(growth.first, growth.end, visit, growth.end)
    return splitter.result.replace(parents=growth.first, first=growth.end, end=end, depth=growth.depth + 1)


class _Splitter:
    def __init__(self, growth: Growth, coded: list[Coded], is_categorical: Array | None, values: Any) -> None:
        self._growth, self._coded, self._is_categorical, self._values = growth, coded, is_categorical, values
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
            threshold = threshold_between(bins, choice.column[None], choice.code[None], choice.beside[None])[
                0
            ]
            self._nodes["threshold"][node] = threshold
            end = (at(bins.highest, choice.column) <= threshold).sum(dtype=jnp.uint32)
            also = jnp.where(missing_left & bins.has_missing, index(bins.size - 1), NONE)
            return lambda row: (code(row) < end) | (code(row) == also)
        start, stop, values, table = (
            self._extent[node, 0],
            self._extent[node, 1],
            self._values,
            self._growth.level.table,
        )

        def lower(i: Array, high: Array) -> Array:
            row = at(self._growth.order, i)
            value = at(values, row)
            return jnp.where((value > low) & (value < high) & at(table.amounts, row).any(), value, high)

        # With no row named, the bin has only one value.
        member = first_where(
            start,
            lambda i: (
                (choice.beside != NONE) | (i >= stop) | (code(at(self._growth.order, i)) == choice.code)
            ),
        )
        low = at(values, jnp.where(choice.beside == NONE, at(self._growth.order, member), choice.beside))
        high = tight_loop(start, stop, lower, jnp.array(jnp.inf, float))
        self._nodes["threshold"][node] = threshold = midpoint(low, jnp.where(high == jnp.inf, jnp.nan, high))
        return lambda row: (at(values, row) <= threshold) | (missing_left & jnp.isnan(at(values, row)))

    def _partition(self, node: Array, child: Array, goes_left: GoesLeft) -> None:
        """The left child's rows fill the node's extent from its start, and the right child's from its stop."""
        start, stop = self._extent[node, 0], self._extent[node, 1]

        def move(i: Array, middle: Array) -> Array:
            row = at(self._growth.order, i)
            is_left = lax.optimization_barrier(goes_left(row))
            self._order[jnp.where(is_left, middle, stop - 1 - (i - middle))] = row
            self._node[row] = child + index(~is_left)
            return middle + index(is_left)

        middle = tight_loop(start, stop, move, start)
        self._extent[child], self._extent[child + 1] = pack((start, middle)), pack((middle, stop))
