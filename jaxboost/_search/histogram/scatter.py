"""The hot loop of the binned search: adding rows into histograms. Integer sums are the same in any order."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend.arrays import UNCHECKED, stored, take
from jaxboost._backend.sizes import tile_size
from jaxboost._backend.sums import running_sum
from jaxboost._backend.tuning import Tuning
from jaxboost._search import trial
from jaxboost._search.histogram.index import Bins
from jaxboost._search.level import Deposit, Level

_STREAMS = 12  # XLA's CPU runtime shares out operations only when more than eight are ready
_MAX_COPIES = 32
_BY_ROW = lax.ScatterDimensionNumbers((1,), (0,), (0,))  # `x.at[i].add`, which would widen `i`

MIN_KERNEL_ROWS = 2**12
"""With this many rows, one run is enough to fill a GPU."""


def rows_in_play(level: Level, tuning: Tuning) -> tuple[Array, Array]:
    """The numbers of the rows that are in a node, packed at the front, and their count."""
    inside, rows = level.node < level.width, len(level.node)
    place = running_sum(inside.astype(jnp.int32), tuning)
    packed = jnp.zeros(rows + 1, jnp.int32).at[jnp.where(inside, place - 1, rows)]
    return packed.set(jnp.arange(rows, dtype=jnp.int32), **UNCHECKED)[:rows], place[-1]


def histograms(
    bins: Bins, level: Level, start: Array, size: int, chosen: tuple[Array, Array] | None
) -> Array:
    """`[bins, channels, nodes, size]` sums for columns from `start` on, over all or the `chosen` rows."""
    rows = len(level.node)
    if chosen is None and (rows >= bins.tuning.min_stream_rows or _fits_kernel(bins, level, size)):
        return jnp.concatenate([_by_column(bins, level, d, start, size) for d in level.deposits], axis=1)

    shape = bins.size, level.channels, level.width, size
    # XLA stores the place of every addition in a block.
    most = bins.tuning.tile_sums // (size * sum(deposit.amounts.shape[1] for deposit in level.deposits))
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
        for deposit in level.deposits:
            amounts = jnp.where((place < count)[:, None], take(deposit.amounts, picked), 0)
            within = jnp.arange(amounts.shape[1], dtype=jnp.int32)[None]
            channels = channel + take(deposit.group, picked)[:, None] * amounts.shape[1] + within
            by_row = (channels * level.width + node) * size * copies + (place % copies)[:, None]
            by_row, amounts = stored((by_row[..., None], amounts[..., None]), bins.tuning)
            cells = by_row + ((codes * level.channels * level.width * size + columns) * copies)[:, None]
            if not bins.tuning.is_cpu:  # a CPU's vectors run across columns, and a GPU's threads down them
                cells, amounts = jnp.moveaxis(cells, 2, 0), jnp.moveaxis(amounts, 2, 0)
            sums = sums.at[cells].add(amounts, **UNCHECKED)
            channel += deposit.groups * within.size
        return sums

    blank = jnp.zeros(math.prod(shape) * copies, level.deposits[0].amounts.dtype)
    sums = lax.fori_loop(jnp.int32(0), jnp.int32(-(-count // block)), add_block, blank)
    return sums.reshape(*shape, copies).sum(-1, dtype=sums.dtype)


def _fits_kernel(bins: Bins, level: Level, size: int) -> bool:
    """Whole columns of many rows, each of whose histograms fits in shared memory."""
    widest = max(deposit.amounts.shape[1] for deposit in level.deposits)
    small = bins.size * level.channels * level.width <= 2**15 and widest <= 2
    whole = size == len(bins.codes) and len(level.node) >= MIN_KERNEL_ROWS
    narrow = level.deposits[0].amounts.dtype == jnp.int32
    return bins.tuning.kernels and small and whole and narrow and trial.passes(_histograms_trial)


def _histograms_trial(tuning: Tuning) -> Array:
    """The histograms of a few random columns."""
    rng, rows, places = np.random.default_rng(0), MIN_KERNEL_ROWS + 4, 512
    codes, offset = rng.integers(256, size=(9, rows), dtype=np.uint8), rng.integers(2, size=rows) * 256
    amounts = rng.integers(-(2**18), 2**18, (rows, 2))
    return jax.jit(_column_sums, static_argnums=(3, 5, 6))(
        codes, offset, amounts, places, 0, len(codes), tuning
    )


def _by_column(bins: Bins, level: Level, deposit: Deposit, start: Array, size: int) -> Array:
    """One deposit's sums, with each column's kept together while they are added, where they stay cached."""
    places = bins.size * deposit.groups * level.width
    offset = (deposit.group * level.width + jnp.minimum(level.node, level.width - 1)) * bins.size
    sums = _column_sums(bins.codes, offset, deposit.amounts, places, start, size, bins.tuning)
    sums = sums.reshape(size, deposit.groups, level.width, bins.size, -1)
    return sums.transpose(3, 1, 4, 2, 0).reshape(bins.size, -1, level.width, size)


def _column_sums(
    codes: Array, offset: Array, amounts: Array, places: int, start: Array, size: int, tuning: Tuning
) -> Array:
    if not tuning.kernels:
        return _in_streams(codes, offset, amounts, places, start, size)
    from jaxboost._search.mosaic import column_histograms

    return column_histograms(codes, offset.astype(jnp.int32), amounts, places)


def _in_streams(codes: Array, offset: Array, amounts: Array, places: int, start: Array, size: int) -> Array:
    """`[size, places, k]` sums. A CPU scatter uses one core, but independent ones run side by side."""
    steps = -(-size // _STREAMS)
    stride = places + 16  # off a power of two, or the transpose that follows thrashes the cache
    narrow = jnp.uint16 if steps * stride <= 2**16 else jnp.int32
    offset = offset.astype(narrow)

    def add_column(total: Array, step: Array, stream: int) -> Array:
        column = lax.dynamic_index_in_dim(codes, start + stream * steps + step, keepdims=False)
        place = (step * stride).astype(narrow) + offset + column
        return lax.scatter_add(total, place[:, None], amounts, _BY_ROW, mode="promise_in_bounds")

    def add_columns(step: Array, sums: list[Array]) -> list[Array]:
        return [add_column(total, step, stream) for stream, total in enumerate(sums)]

    blank = [jnp.zeros((steps * stride, amounts.shape[1]), amounts.dtype)] * -(-size // steps)
    sums = jnp.stack(lax.fori_loop(jnp.int32(0), jnp.int32(steps), add_columns, blank))
    return sums.reshape(-1, stride, amounts.shape[1])[:size, :places]
