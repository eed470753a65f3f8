"""The sorted order of every feature's rows, and how it is built."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend import Tuning, jit, round_up, tile_size
from jaxboost._backend.arrays import fold_tiles, lowest_bit, pack_bits, take
from jaxboost._backend.loops import at, index, repeat
from jaxboost._core import PyTree, static
from jaxboost._search.reader import ColumnReader, for_each_tile
from jaxboost.sources import aligned_empty

SEGMENT = 32
"""Sorted rows that are summed and bounded together: one for each bit of a `cuts` word."""


class SortedColumns(PyTree):
    """Row numbers in ascending order of value, for each column. No value is stored.

    A sorted column is a feature with its missing values last. A feature that has any gets a second
    one, with them first, so that the search itself never meets NaN. Columns are padded to whole
    segments with a row number one past the last, which adds nothing.
    """

    rows: Array  # [segments, columns, SEGMENT] if `slots_last`, else [segments, SEGMENT, columns]
    cuts: Array  # [segments, columns]: bit i is set if the value rises after the segment's row i
    feature: Array  # [columns]
    missing_first: Array  # [columns]
    present: Array  # [columns]: the number of rows that have a value
    incomplete: int = static()  # the number of features that have two columns
    slots_last: bool = static()
    tuning: Tuning = static()

    @classmethod
    def build(
        cls, reader: ColumnReader, features: np.ndarray, incomplete: np.ndarray, tuning: Tuning
    ) -> Self:
        """Sort `features` a tile at a time. Those in `incomplete` may hold NaN."""
        feature = np.concatenate([features, incomplete]).astype(np.int32)
        columns = np.argsort(feature, kind="stable")
        feature, missing_first = feature[columns], columns >= len(features)
        slots_last = _wants_slots_last(tuning, reader.rows)
        size = tile_size(len(feature), tuning.sort_cells // reader.rows)
        sort = _sort_on_host if tuning.shares_host_memory and not reader.traced else _sort_on_device
        rows, cuts, present = sort(reader, feature, missing_first, size, slots_last)
        arrays: tuple[Any, Any, Any, Any, Any] = rows, cuts, feature, missing_first, present
        return jax.device_put(cls(*arrays, len(incomplete), slots_last, tuning), may_alias=True)

    @property
    def columns(self) -> int:
        return self.cuts.shape[1]

    @property
    def positions(self) -> int:
        return self.cuts.shape[0] * SEGMENT

    def tuned(self, tuning: Tuning, rows: int) -> Self:
        """The same index of `rows` rows, laid out for another tuning."""
        slots_last = _wants_slots_last(tuning, rows)
        laid_out = self.rows if slots_last == self.slots_last else self.rows.swapaxes(1, 2)
        return self.replace(rows=laid_out, slots_last=slots_last, tuning=tuning)

    def row(self, column: Array, position: Array) -> Array:
        """In a kernel, the row at one position of one column."""
        segment, slot = position // SEGMENT, position % SEGMENT
        return index(at(self.rows, segment, *((column, slot) if self.slots_last else (slot, column))))

    def next_cut(self, column: Array, first: Array, stop: Array) -> Array:
        """In a kernel, the first position from `first` on after which the value rises, or `stop` if later."""

        def try_segment(state: tuple[Array, Array]) -> tuple[Array, Array]:
            position = state[0]
            bits = at(self.cuts, position // SEGMENT, column) >> (position % SEGMENT)
            return jnp.where(
                bits != 0, position + lowest_bit(bits), (position | (SEGMENT - 1)) + 1
            ), bits != 0

        found = repeat(lambda state: ~state[1] & (state[0] < stop), try_segment, (first, jnp.bool(False)))[0]
        return jnp.minimum(found, stop)

    def read(self, columns: Array) -> tuple[Array, Array]:
        """The row numbers of `[k]` columns and whether a cut may follow each, both `[positions, k]`."""
        if self.slots_last:
            rows = take(self.rows, np.s_[:, columns]).swapaxes(1, 2).reshape(-1, len(columns))
        else:
            rows = take(self.rows.reshape(-1, self.columns), np.s_[:, columns])
        bit = jnp.arange(SEGMENT, dtype=jnp.uint32)[None, :, None]
        can_cut = (take(self.cuts, np.s_[:, columns])[:, None] >> bit) & 1
        return rows.astype(jnp.int32), can_cut.reshape(rows.shape).astype(bool)


def row_dtype(rows: int) -> np.dtype:
    """The narrowest type that holds every row number and the padding's."""
    return np.dtype(np.uint16 if rows < 2**16 else np.int32)


def _wants_slots_last(tuning: Tuning, rows: int) -> bool:
    """`prune_segments` adds up a segment at a time. Elsewhere, neighbouring columns advance together."""
    by_default = tuning.is_cpu and rows >= tuning.min_pruned_rows
    return tuning.exact_kernel == "prune_segments" if tuning.exact_kernel else by_default


def _layout(segments: int, columns: int, slots_last: bool) -> tuple[int, int, int]:
    return (segments, columns, SEGMENT) if slots_last else (segments, SEGMENT, columns)


def sort_keys(xp: Any, values: Any, missing_first: Any) -> tuple[Any, Any]:
    """`[k, rows]` values with an infinity for each missing one, and the `[k]` counts of the others."""
    # Devices flush denormals, so they are the same value as zero, as is -0.
    values = xp.where(xp.abs(values) < np.finfo(values.dtype).tiny, 0, values)
    for_missing = xp.where(missing_first, -np.inf, np.inf).astype(values.dtype)
    missing = xp.isnan(values)
    return xp.where(missing, for_missing[:, None], values), values.shape[1] - missing.sum(1, dtype=np.int32)


def _sort_on_host(
    reader: ColumnReader, feature: np.ndarray, missing_first: np.ndarray, size: int, slots_last: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """NumPy's vectorised sort is several times faster than XLA's on a CPU."""
    count, columns = reader.rows, len(feature)
    positions = round_up(count, SEGMENT)
    rows = aligned_empty(_layout(positions // SEGMENT, columns, slots_last), row_dtype(count))
    cuts = aligned_empty((positions // SEGMENT, columns), np.dtype(np.uint32))
    present = np.empty(columns, np.int32)

    def fill(tile: slice) -> None:
        order, keys, present[tile] = host_argsort(reader.on_host(feature[tile]), missing_first[tile])
        padded = np.full((len(order), positions), count, rows.dtype)
        padded[:, :count] = order
        np.moveaxis(rows, 1 if slots_last else 2, 0)[tile] = padded.reshape(len(order), -1, SEGMENT)
        rises = np.zeros((len(order), positions), bool)
        np.not_equal(keys[:, 1:], keys[:, :-1], out=rises[:, : count - 1])
        cuts.T[tile] = np.packbits(rises, axis=1, bitorder="little").view("<u4")

    for_each_tile(fill, columns, size)
    return rows, cuts, present


def host_argsort(values: np.ndarray, missing_first: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order of each row of `values`, sorted keys that are equal where the values are, and their count."""
    values, present = sort_keys(np, values, missing_first)
    if values.dtype != np.float32:
        order = np.argsort(values, axis=1)
        return order, np.take_along_axis(values, order, axis=1), present
    # Sorting words that pack key and row number is about three times faster than argsort.
    bits = values.view(np.int32)
    words = np.empty((*values.shape, 2), "<i4")
    words[..., 0] = np.arange(values.shape[1], dtype=np.int32)
    words[..., 1] = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    words.view("<i8")[..., 0].sort(axis=1)
    return words[..., 0], words[..., 1], present


@functools.partial(jit, static_argnums=(3, 4))
def _sort_on_device(
    reader: ColumnReader, feature: Array, missing_first: Array, size: int, slots_last: bool
) -> tuple[Array, ...]:
    count, columns = reader.rows, len(feature)
    padding = -count % SEGMENT

    def fill(start: Array, filled: tuple[Array, ...]) -> tuple[Array, ...]:
        part = functools.partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        keys, present = sort_keys(jnp, reader.on_device(part(feature)), part(missing_first))
        order = jnp.argsort(keys, axis=1).astype(jnp.int32)
        keys = jnp.take_along_axis(keys, order, axis=1)
        order = jnp.pad(order, ((0, 0), (0, padding)), constant_values=count).astype(row_dtype(count))
        rises = jnp.pad(keys[:, 1:] != keys[:, :-1], ((0, 0), (0, padding + 1))).reshape(size, -1, SEGMENT)
        axis = 1 if slots_last else 2
        order = jnp.moveaxis(order.reshape(rises.shape), 0, axis)
        rows = lax.dynamic_update_slice_in_dim(filled[0], order, start, axis)
        cuts = lax.dynamic_update_slice_in_dim(filled[1], pack_bits(rises)[..., 0].T, start, 1)
        return rows, cuts, lax.dynamic_update_slice_in_dim(filled[2], present, start, 0)

    shape = _layout((count + padding) // SEGMENT, columns, slots_last)
    empty = jnp.zeros(shape, row_dtype(count)), jnp.zeros(((count + padding) // SEGMENT, columns), jnp.uint32)
    return fold_tiles(columns, size, fill, (*empty, jnp.zeros(columns, jnp.int32)))
