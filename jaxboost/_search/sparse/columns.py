"""The stored values of a sparse matrix in sorted order, and the reading of them a tile at a time."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend import Tuning, ceil_div
from jaxboost._core import PyTree, static

T = TypeVar("T")

SEGMENT = 16
"""Slots that are summed and bounded together."""


class Slots(PyTree):
    """Stored values, in arrays of one shape. Padding continues the run before it."""

    row: Any  # for padding one past the last, which adds nothing
    column: Any
    value: Any  # infinite if it is missing; 0 for padding
    opens: Any  # whether a run starts here
    can_cut: Any  # whether the next slot has another value, or is in another run


class Segments(PyTree):
    """Whole segments of slots, and what the search must know of each without reading it."""

    slots: Slots  # [segments, SEGMENT]
    column: Any  # [segments]: that of the first slot
    opens: Any  # [segments]: whether the first slot starts a run
    has_cut: Any  # [segments]
    ends_in_cut: Any  # [segments]: whether it holds one run only, and a cut follows its last row

    def __len__(self) -> int:
        return len(self.column)


class SparseColumns(PyTree):
    """The nonzero values of each sorted column, in two runs that both lead towards zero.

    The negative values ascend, and then the positive ones descend. One side of any cut is then the start of
    a run, and the other is the rest of the node, so the zeros are never visited. A feature with missing
    values gets two sorted columns: they lead its positive run in one, and its negative run in the other.

    Columns of up to `SEGMENT` values share segments. In longer ones, each run is padded to whole segments.
    """

    segments: Segments
    start: Array  # [columns + 1]: each column's first slot. Those that pad this array have no slots.
    feature: Array  # [columns]
    missing_first: Array  # [columns]
    longest: int = static()  # at least the segments of any column
    tuning: Tuning = static()

    def tuned(self, tuning: Tuning, rows: int) -> Self:
        return self.replace(tuning=tuning)

    def window(self, first: Array | int, size: int) -> Segments:
        """`size` segments from `first` on, or the last that many."""
        return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, size), self.segments)

    def fold_tiles(self, most: int, add: Callable[[Array, Array, T], T], value: T) -> T:
        """Fold `add(first, inside, value)` over tiles of whole columns, each in a window from `first` on.

        `inside` marks the tile's own segments in it. A window has `most`, unless a column needs more.
        """
        size, count = max(most, 2 * self.longest), len(self.segments)
        if size >= count:
            return add(jnp.int32(0), jnp.ones(count, bool), value)
        last = ceil_div(self.start[-1], SEGMENT)

        def add_tile(state: tuple[Array, T]) -> tuple[Array, T]:
            start, value = state
            first = jnp.minimum(start, count - size)
            end = jnp.where(
                start + size < last, self.start[self.segments.column[start + size]] // SEGMENT, last
            )
            numbers = first + jnp.arange(size, dtype=jnp.int32)
            return end, add(first, (numbers >= start) & (numbers < end), value)

        return lax.while_loop(lambda state: state[0] < last, add_tile, (jnp.int32(0), value))[1]


def changes(xp: Any, *keys: Any) -> Any:
    """Whether any of `[n]` keys differs from the one before it. The first always does."""
    differs = xp.stack([key[1:] != key[:-1] for key in keys]).any(0)
    return xp.concatenate([xp.ones(1, bool), differs])
