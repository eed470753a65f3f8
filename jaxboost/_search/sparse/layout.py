"""Building the sparse index on the host: sorting the stored values, and laying them out in segments."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxboost._backend import Tuning, ceil_div, next_power_of_two
from jaxboost._search.exact.columns import host_argsort, row_dtype, sort_keys
from jaxboost._search.sparse.columns import SEGMENT, Segments, Slots, SparseColumns, changes
from jaxboost.sources import Sparse, rounded_rows

Columns = TypeVar("Columns", bound=SparseColumns)


def building_bytes(stored: int) -> int:
    """The most memory that the index of `stored` values takes, which is while it is built."""
    return stored * (36 + 4 * jnp.result_type(float).itemsize)


def lay_out(kind: type[Columns], source: Sparse, features: np.ndarray, tuning: Tuning) -> Columns:
    """Index `features` of a concrete matrix. Those with no nonzero value take no room."""
    key, row, value = _entries(source, features)
    counts = np.bincount(key, minlength=1)
    keys = np.flatnonzero(counts) if len(key) else np.zeros(1, int)
    size = _size_classes(counts[keys])
    largest_first = np.argsort(~size, kind="stable")  # so that no short column crosses a segment's edge
    keys, size = keys[largest_first], size[largest_first]
    first_run = np.zeros(len(counts), np.int32)
    first_run[keys] = 2 * np.arange(len(keys))
    run = first_run[key] + (value > 0)

    lengths = np.bincount(run, minlength=2 * len(keys)).reshape(-1, 2)
    padded, start = _padded_lengths(lengths, size)
    order = _towards_zero(run, value)
    segments = _segments(row[order], value[order], lengths.ravel(), padded.ravel(), source.rows)

    # Sizes are rounded up, so that matrices of similar size share compiled code.
    spare = rounded_rows(len(keys)) - len(keys)
    longest = min(rounded_rows(ceil_div(int(np.diff(start).max()), SEGMENT)), len(segments))
    keys = np.pad(keys, (0, spare)).astype(np.int32)
    arrays: tuple[Any, Any, Any] = np.pad(start, (0, spare), "edge"), keys >> 1, keys & 1 == 1
    return jax.device_put(kind(segments, *arrays, longest, tuning))


def _entries(source: Sparse, features: np.ndarray) -> list[np.ndarray]:
    """The key, row and value of each nonzero entry. A key is twice the feature, plus 1 if NaN comes first."""
    width, stored = source.shape[1], source.nnz
    key = np.repeat(2 * np.arange(width, dtype=np.uint32), np.diff(np.asarray(source.starts)))
    row = np.asarray(source.row_numbers)[:stored].astype(row_dtype(source.rows))
    value = sort_keys(np, np.asarray(source.values, jnp.result_type(float))[None, :stored], [False])[0][0]
    entries, kept = [key, row, value], value != 0
    if len(features) < width:
        kept &= np.isin(key >> 1, features)
    if not kept.all():
        key, row, value = entries = [x[kept] for x in entries]
    if not (missing := np.isinf(value)).any():
        return entries
    again, second = np.isin(key, key[missing]), (key + 1, row, np.where(missing, -value, value))
    return [np.concatenate([x, other[again]]) for x, other in zip(entries, second, strict=True)]


def _size_classes(lengths: np.ndarray) -> np.ndarray:
    """The power of two that holds each column, or `2 * SEGMENT` for all that need more than a segment."""
    sizes = np.array([next_power_of_two(length) for length in range(SEGMENT + 2)], np.uint8)
    return sizes[np.minimum(lengths, SEGMENT + 1)]


def _padded_lengths(lengths: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slots of `[columns, 2]` runs of `lengths`, and the `[columns + 1]` first slots of the columns."""
    negative, positive = lengths.T
    is_short, last = size <= SEGMENT, (positive > 0).astype(int)  # padding joins a run that has values
    padded = np.where(is_short[:, None], lengths, ceil_div(lengths, SEGMENT) * SEGMENT)
    padded[np.arange(len(size)), last] += np.where(is_short, size - negative - positive, 0)
    start = np.append(0, padded.ravel().cumsum()[1::2]).astype(np.int32)
    padded[-1, last[-1]] += rounded_rows(ceil_div(int(start[-1]), SEGMENT)) * SEGMENT - start[-1]
    return padded, start


def _towards_zero(run: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The order of the entries by run, and within each by falling size."""
    order = host_argsort(-np.abs(value)[None], np.zeros(1, bool))[0][0].copy()
    # Sorting words that pack key and place is several times faster than a stable argsort.
    words = run[order].astype(np.int64)
    words <<= 32
    words |= np.arange(len(order), dtype=np.uint32)
    words.sort()
    words &= 2**32 - 1
    return order[words]


def _segments(row: Any, value: Any, lengths: np.ndarray, padded: np.ndarray, rows: int) -> Segments:
    """Spread sorted entries over the slots of runs of `lengths`, which are `padded` to whole segments."""
    is_filled = np.tile([True, False], len(lengths)).repeat(np.stack([lengths, padded - lengths], 1).ravel())

    def spread(entries: np.ndarray, padding: int) -> np.ndarray:
        slots = np.full(len(is_filled), padding, entries.dtype)
        slots[is_filled] = entries
        return slots

    run, value = np.arange(len(padded), dtype=np.int32).repeat(padded), spread(value, 0)
    can_cut = np.roll(changes(np, run, value), -1) & is_filled
    flat = Slots(spread(row, rows), run >> 1, value, changes(np, run), can_cut)
    slots, run = jax.tree.map(lambda x: x.reshape(-1, SEGMENT), (flat, run))
    has_cut = slots.can_cut.any(1)
    ends_in_cut = (run[:, 0] == run[:, -1]) & (slots.can_cut[:, -1] | (has_cut & (slots.value[:, -1] == 0)))
    return Segments(slots, slots.column[:, 0], slots.opens[:, 0], has_cut, ends_in_cut)
