"""The kernels of the binned index, which add rows into histograms, and the function that chooses one.

Integer sums are the same in any order, so all kernels give the same histograms.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend import Tuning, ceil_div, tile_size, trial
from jaxboost._backend.arrays import UNCHECKED, stored, take
from jaxboost._backend.sums import running_sum
from jaxboost._search.histogram.bins import Bins
from jaxboost._search.index import Level

_STREAMS = 12  # XLA's CPU runtime shares out operations only when more than eight are ready
_MAX_COPIES = 32
_BY_ROW = lax.ScatterDimensionNumbers((1,), (0,), (0,))  # `x.at[i].add`, which would widen `i`

Chosen = tuple[Array, Array] | None
"""The result of `rows_in_play`, or None for all rows."""

MIN_FILLING_ROWS = 2**12
"""With this many rows, one run is enough to fill a GPU."""


def rows_in_play(level: Level, tuning: Tuning) -> tuple[Array, Array]:
    """The numbers of the rows that are in a node, packed at the front, and their count."""
    inside, rows = level.node < level.width, len(level.node)
    place = running_sum(inside.astype(jnp.int32), tuning)
    packed = jnp.zeros(rows + 1, jnp.int32).at[jnp.where(inside, place - 1, rows)]
    return packed.set(jnp.arange(rows, dtype=jnp.int32), **UNCHECKED)[:rows], place[-1]


def choose_kernel(bins: Bins, level: Level, size: int, compacted: bool) -> str:
    """The kernel for `size` columns of a level, whose rows may have been `compacted` to those in play."""
    tuning, rows = bins.tuning, len(level.node)
    if tuning.histogram_kernel:
        return tuning.histogram_kernel
    if compacted:
        return "scatter_blocks"
    if rows >= tuning.min_stream_rows:
        return "scatter_streams"
    # Whole columns of many rows, each of whose histograms fits in shared memory.
    widest = max(statistic.amounts.shape[1] for statistic in level.statistics)
    small = bins.size * level.channels * level.width <= 2**15 and widest <= 2
    whole = size == len(bins.codes) and rows >= MIN_FILLING_ROWS and jnp.result_type(int) == jnp.int32
    return (
        "scatter_mosaic"
        if tuning.mosaic and small and whole and trial.passes(mosaic_trial)
        else "scatter_blocks"
    )


def scatter_blocks(bins: Bins, level: Level, start: Array, size: int, chosen: Chosen) -> Array:
    """Add a block of rows at a time to the histograms of all the columns."""
    rows = len(level.node)
    shape = bins.size, level.channels, level.width, size
    # XLA stores the place of every addition in a block.
    most = bins.tuning.tile_sums // (size * sum(statistic.amounts.shape[1] for statistic in level.statistics))
    wanted = bins.tuning.block_rows if chosen is None else max(rows // 32, 256)
    block = tile_size(rows, wanted if bins.tuning.is_cpu else min(wanted, most))
    count = rows if chosen is None else chosen[1]
    # Atomic additions to one address queue up, so on an accelerator neighbouring rows add to separate copies.
    copies = 1 if bins.tuning.is_cpu else max(1, min(_MAX_COPIES, block * size // (8 * math.prod(shape))))
    columns = jnp.arange(size, dtype=jnp.int32)[None]

    def add_block(i: Array, sums: Array) -> Array:
        place = i * block + jnp.arange(block, dtype=jnp.int32)
        picked = jnp.minimum(place, rows - 1) if chosen is None else chosen[0][place]
        codes = stored(take(bins.codes, (start + columns, picked[:, None])), bins.tuning).astype(jnp.int32)
        node, channel = jnp.minimum(take(level.node, picked), level.width - 1)[:, None], 0
        for statistic in level.statistics:
            amounts = jnp.where((place < count)[:, None], take(statistic.amounts, picked), 0)
            within = jnp.arange(amounts.shape[1], dtype=jnp.int32)[None]
            channels = channel + take(statistic.group, picked)[:, None] * amounts.shape[1] + within
            by_row = (channels * level.width + node) * size * copies + (place % copies)[:, None]
            by_row, amounts = stored((by_row[..., None], amounts[..., None]), bins.tuning)
            cells = by_row + ((codes * level.channels * level.width * size + columns) * copies)[:, None]
            if not bins.tuning.is_cpu:  # a CPU's vectors run across columns, and a GPU's threads down them
                cells, amounts = jnp.moveaxis(cells, 2, 0), jnp.moveaxis(amounts, 2, 0)
            sums = sums.at[cells].add(amounts, **UNCHECKED)
            channel += statistic.groups * within.size
        return sums

    blank = jnp.zeros(math.prod(shape) * copies, level.statistics[0].amounts.dtype)
    sums = lax.fori_loop(jnp.int32(0), jnp.int32(ceil_div(count, block)), add_block, blank)
    return sums.reshape(*shape, copies).sum(-1, dtype=sums.dtype)


def scatter_streams(bins: Bins, level: Level, start: Array, size: int, chosen: Chosen) -> Array:
    """For a CPU: add all rows to one column's histogram at a time, which stays in the cache."""
    return _by_column(functools.partial(_in_streams, start=start, size=size), bins, level)


def scatter_mosaic(bins: Bins, level: Level, start: Array, size: int, chosen: Chosen) -> Array:
    """For a Hopper GPU: add the rows of all the columns to histograms in shared memory."""
    return _by_column(_in_shared_memory, bins, level)


KERNELS = {kernel.__name__: kernel for kernel in (scatter_blocks, scatter_streams, scatter_mosaic)}
"""Each gives `[bins, channels, nodes, size]` sums for the `size` columns from `start` on."""


def _by_column(column_sums: Callable[..., Array], bins: Bins, level: Level) -> Array:
    """The histograms, from a function that gives `[columns, places, k]` sums at `offset + code`."""
    parts = []
    for statistic in level.statistics:
        offset = (statistic.group * level.width + jnp.minimum(level.node, level.width - 1)) * bins.size
        sums = column_sums(bins.codes, offset, statistic.amounts, bins.size * statistic.groups * level.width)
        sums = sums.reshape(len(sums), statistic.groups, level.width, bins.size, -1)
        parts.append(sums.transpose(3, 1, 4, 2, 0).reshape(bins.size, -1, level.width, len(sums)))
    return jnp.concatenate(parts, axis=1)


def _in_shared_memory(codes: Array, offset: Array, amounts: Array, places: int) -> Array:
    from jaxboost._search.histogram.mosaic import column_histograms  # slow to import, and experimental

    return column_histograms(codes, offset.astype(jnp.int32), amounts, places)


def mosaic_trial(tuning: Tuning) -> Array:
    """The histograms of a few random columns."""
    rng, rows = np.random.default_rng(0), MIN_FILLING_ROWS + 4
    codes, offset = rng.integers(256, size=(9, rows), dtype=np.uint8), rng.integers(2, size=rows) * 256
    sums = _in_shared_memory if tuning.mosaic else functools.partial(_in_streams, start=0, size=len(codes))
    return jax.jit(sums, static_argnums=3)(codes, offset, rng.integers(-(2**18), 2**18, (rows, 2)), 512)


def _in_streams(codes: Array, offset: Array, amounts: Array, places: int, start: Any, size: int) -> Array:
    """`[size, places, k]` sums. A CPU scatter uses one core, but independent ones run side by side."""
    steps = ceil_div(size, _STREAMS)
    stride = places + 16  # off a power of two, or the transpose that follows thrashes the cache
    narrow = jnp.uint16 if steps * stride <= 2**16 else jnp.int32
    offset = offset.astype(narrow)

    def add_column(total: Array, step: Array, stream: int) -> Array:
        column = lax.dynamic_index_in_dim(codes, start + stream * steps + step, keepdims=False)
        place = (step * stride).astype(narrow) + offset + column
        return lax.scatter_add(total, place[:, None], amounts, _BY_ROW, mode="promise_in_bounds")

    def add_columns(step: Array, sums: list[Array]) -> list[Array]:
        return [add_column(total, step, stream) for stream, total in enumerate(sums)]

    blank = [jnp.zeros((steps * stride, amounts.shape[1]), amounts.dtype)] * ceil_div(size, steps)
    sums = jnp.stack(lax.fori_loop(jnp.int32(0), jnp.int32(steps), add_columns, blank))
    return sums.reshape(-1, stride, amounts.shape[1])[:size, :places]
