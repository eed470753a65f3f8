"""Adding listed rows to histograms, in a kernel."""

from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxboost._backend import next_power_of_two
from jaxboost._backend.loops import Buffer, Span, at, tight_loop
from jaxboost._core import PyTree, static
from jaxboost._search.by_node.coarse import CoarseBins
from jaxboost._search.histogram.bins import Bins
from jaxboost._search.index import RowStatistics

Coded = Bins | CoarseBins

TILE = 8
"""Columns that share one pass over the rows. Their histograms stay in the first-level cache."""


def blank_lanes(lanes: int, like: Array) -> Buffer:
    """`[lanes, bins or more, channels]` sums. With a place for every byte, a code needs no check."""
    bins, channels = like.shape[-2:]
    return Buffer.zeros((lanes, max(next_power_of_two(bins), 256), channels), like.dtype)


class RowTable(PyTree):
    """Row statistics as one table. With `groups`, the first amount goes to the channel of the row's group."""

    group: Array  # [rows]
    amounts: Array  # [rows, k]
    groups: int = static()

    @classmethod
    def of(cls, statistics: Sequence[RowStatistics]) -> Self:
        amounts = jnp.concatenate([statistic.amounts for statistic in statistics], axis=1)
        return cls(statistics[0].group, amounts, statistics[0].groups)

    @property
    def channels(self) -> int:
        return self.groups - 1 + self.amounts.shape[1]

    def spread(self, group: Array, amounts: Array) -> Array:
        """`[..., channels]` sums, from `[...]` groups and their `[..., k]` amounts."""
        if self.groups == 1:
            return amounts
        own = group[..., None] == jnp.arange(self.groups, dtype=group.dtype).reshape(*[1] * group.ndim, -1)
        return jnp.concatenate([jnp.where(own, amounts[..., :1], 0), amounts[..., 1:]], axis=-1)

    def row(self, i: Array) -> Array:
        """`[channels]`: what row `i` adds."""
        return self.spread(at(self.group, i), at(self.amounts, i))

    def add_to(self, sums: Buffer, places: Sequence[tuple[Any, ...]], i: Array) -> None:
        """Add row `i` to the channels at each of `places`."""
        amounts, group = at(self.amounts, i), at(self.group, i)
        if self.groups == 1:
            parts = [(slice(None), amounts)]
        else:
            sizes = [(Span(self.groups, len(amounts) - 1), amounts[1:])] if len(amounts) > 1 else []
            parts = [(group, amounts[0]), *sizes]  # type: ignore[list-item]
        for place in places:
            for channels, part in parts:
                sums.add((*place, channels), part)


class RowList(PyTree):
    """Row numbers beside what each is to add, so that every pass over them reads memory in order."""

    rows: Array
    table: RowTable

    def add_to(
        self,
        sums: Buffer,
        lanes: Sequence[Any],
        bins: Coded,
        columns: Sequence[Array],
        start: Any,
        stop: Any,
    ) -> None:
        """Add the entries from `start` to `stop` to `[lanes, bins, channels]` sums, a column in each lane."""

        def add_row(i: Array) -> None:
            row = at(self.rows, i)
            self.table.add_to(
                sums, [(lane, at(bins.codes, c, row)) for lane, c in zip(lanes, columns, strict=True)], i
            )

        tight_loop(start, stop, add_row)


class RowLister:
    """A `RowList` that a kernel is writing."""

    def __init__(self, blank: RowList) -> None:
        self._groups = blank.table.groups
        self._rows, self._group, self._amounts = map(
            Buffer, (blank.rows, blank.table.group, blank.table.amounts)
        )

    def append(self, end: Array, row: Array, group: Array, amounts: Array) -> Array:
        """Write an entry at `end`, and give the new end. One that adds nothing is dropped, with no branch."""
        self._rows[end], self._group[end], self._amounts[end] = row, group, amounts
        return end + (amounts != 0).any().astype(end.dtype)

    @property
    def written(self) -> RowList:
        """The list so far, to be read in the loop at hand."""
        for buffer in (self._rows, self._group, self._amounts):
            buffer.hold()
        return RowList(self._rows.array, RowTable(self._group.array, self._amounts.array, self._groups))


def blank_list(table: RowTable, rows: int) -> RowList:
    """Room for `rows` rows of `table`, and for one dropped entry after them."""
    width = table.amounts.shape[1]
    amounts = jnp.zeros((rows + 1, width), table.amounts.dtype)
    return RowList(
        jnp.zeros(rows + 1, jnp.uint32),
        RowTable(jnp.zeros(rows + 1, table.group.dtype), amounts, table.groups),
    )
