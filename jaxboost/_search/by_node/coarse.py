"""Bins over the sorted columns. Their histograms bound every cut, so few rows need be read in order."""

import functools
import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend import jit, next_power_of_two
from jaxboost._backend.loops import Buffer, at, first_where, index, kernel, loop, repeat, tight_loop
from jaxboost._core import PyTree, static
from jaxboost._search.exact.columns import SortedColumns
from jaxboost._search.index import run_by_run

_MAX_BYTE_ROWS = 2**17  # beyond this, 256 bins bound too loosely
_MAX_BINS = 2048
_CACHE_LINE = 64


class CoarseBins(PyTree):
    """Runs of sorted rows that divide no value. The last bin holds the missing values."""

    codes: Array  # [features, rows and some padding]
    feature: Array  # [features]
    column: Array  # [features]: the sorted column that has the missing values last
    starts: Array  # [features, bins]: each bin's first position in it
    mixed: Array  # [features, bins]: whether a bin holds several values
    used: Array  # [features]: the number of bins that hold values
    has_missing: bool = static()

    categorical: ClassVar[bool] = False

    @property
    def size(self) -> int:
        """The number of bins of each feature."""
        return self.starts.shape[1]

    @classmethod
    def of(cls, columns: SortedColumns, rows: int) -> "CoarseBins":
        return _bin_columns(columns, rows)


def bin_count(rows: int) -> int:
    """A bin's bound is slack by its rows over the square root of all rows, so the bins grow as that root."""
    return min(max(next_power_of_two(math.isqrt(rows)), 16), 256 if rows <= _MAX_BYTE_ROWS else _MAX_BINS)


@functools.partial(jit, static_argnums=1)
def _bin_columns(columns: SortedColumns, rows: int) -> CoarseBins:
    bins = bin_count(rows)
    # Few rows can give a high gain near the ends of a column, so the bins are narrower there.
    marks = np.sin(np.linspace(0, np.pi / 2, bins)[1:]) ** 2

    @kernel
    def bin_all(columns: SortedColumns, marks: Array) -> tuple[Array, ...]:
        count = columns.columns - columns.incomplete
        # Columns a power of two apart would compete for the same few lines of the cache.
        shape, dtype = (count, rows + _CACHE_LINE), np.min_scalar_type(bins - 1)
        codes, starts = Buffer(jnp.full(shape, bins - 1, dtype)), Buffer.zeros((count, bins))
        mixed = Buffer.zeros((count, bins), bool)
        values = lax.population_count(columns.cuts).sum(0) + 1
        feature, source, used = (Buffer.zeros(count) for _ in range(3))

        # Columns of few values come first. They need no refining, and set a gain for the others to beat.
        order = jnp.argsort(2 * columns.missing_first + (values >= bins), stable=True)

        def bin_column(i: Array) -> None:
            column = index(at(order, i))
            present = index(at(columns.present, column))

            has_few_values = at(values, column) < bins

            def mark(k: Array) -> Array:
                return jnp.where(k >= bins - 2, present, index(at(marks, k) * present.astype(float)))

            def run_end(position: Array) -> Array:
                return columns.next_cut(column, position, present - 1) + 1

            def fill_bin(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                code, start, k = state
                k = first_where(k, lambda k: mark(k) > start)
                end = run_end(jnp.where(has_few_values, start, mark(k) - 1))
                # A value that spans the next mark as well gets a bin of its own.
                is_common = (k < bins - 2) & (end >= mark(k + 1))
                advance = lambda runs: (runs[1], run_end(runs[1]))  # noqa: E731
                second = run_end(start)
                last_run = repeat(lambda runs: is_common & (runs[1] < end), advance, (start, second))[0]
                end = jnp.where(last_run > start, last_run, end)
                tight_loop(start, end, lambda p: codes.set((i, columns.row(column, p)), code))
                starts[i, code + 1], mixed[i, code] = end, second < end
                return code + 1, end, k + index(~has_few_values)

            used[i] = repeat(lambda state: state[1] < present, fill_bin, (index(0),) * 3)[0]
            feature[i], source[i] = at(columns.feature, column), column

        loop(0, count, bin_column)
        return tuple(buffer.array for buffer in (codes, feature, source, starts, mixed, used))

    codes, feature, column, starts, mixed, used = run_by_run(bin_all)(columns, jnp.asarray(marks, float))
    return CoarseBins(codes, feature, column, starts, mixed, used, columns.incomplete > 0)
