"""The hot loop of the binned search: adding rows into histograms. Integer sums are the same in any order."""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jaxboost.search.bins import Bins
from jaxboost.search.level import Deposit, Level
from jaxboost.search.plan import Plan
from jaxboost.search.sums import UNCHECKED, running_sum, take, tile_size

_STREAMS = 12  # XLA's CPU runtime shares out operations only when more than eight are ready
_MIN_STREAM_ROWS = 2**14
_MAX_COPIES = 32


def rows_in_play(level: Level, plan: Plan) -> tuple[Array, Array]:
    """The numbers of the rows that are in a node, packed at the front, and their count."""
    inside, rows = level.node < level.width, len(level.node)
    place = running_sum(inside.astype(jnp.int32), plan)
    packed = jnp.zeros(rows + 1, jnp.int32).at[jnp.where(inside, place - 1, rows)]
    return packed.set(jnp.arange(rows, dtype=jnp.int32), **UNCHECKED)[:rows], place[-1]


def histograms(
    bins: Bins, level: Level, start: Array, size: int, chosen: tuple[Array, Array] | None
) -> Array:
    """`[bins, channels, nodes, size]` sums for `size` columns from `start`, over all rows or the `chosen` ones."""
    rows = len(level.node)
    if chosen is None and bins.plan.serial and rows >= _MIN_STREAM_ROWS:
        return jnp.concatenate([_in_streams(bins, level, d, start, size) for d in level.deposits], axis=1)

    shape = bins.size, level.channels, level.width, size
    block = tile_size(rows, bins.plan.block_rows if chosen is None else max(rows // 32, 256))
    count = rows if chosen is None else chosen[1]
    # Atomic additions to one address queue up, so on an accelerator neighbouring rows add to separate copies.
    copies = 1 if bins.plan.serial else max(1, min(_MAX_COPIES, block * size // (8 * math.prod(shape))))
    columns = jnp.arange(size, dtype=jnp.int32)[:, None, None]

    def add_block(i: Array, sums: Array) -> Array:
        place = i * block + jnp.arange(block, dtype=jnp.int32)
        picked = jnp.minimum(place, rows - 1) if chosen is None else chosen[0][place]
        codes = take(bins.codes, (start + columns, picked[None, :, None])).astype(jnp.int32)
        node, channel = jnp.minimum(take(level.node, picked), level.width - 1)[None, :, None], 0
        for deposit in level.deposits:
            amounts = jnp.where((place < count)[:, None], take(deposit.amounts, picked), 0)
            within = jnp.arange(amounts.shape[1], dtype=jnp.int32)[None]
            channels = channel + take(deposit.group, picked)[:, None] * amounts.shape[1] + within
            cell = ((codes * level.channels + channels[None]) * level.width + node) * size + columns
            sums = sums.at[cell * copies + (place % copies)[None, :, None]].add(amounts[None], **UNCHECKED)
            channel += deposit.groups * amounts.shape[1]
        return sums

    blank = jnp.zeros(math.prod(shape) * copies, level.deposits[0].amounts.dtype)
    sums = lax.fori_loop(jnp.int32(0), jnp.int32(-(-count // block)), add_block, blank)
    return sums.reshape(*shape, copies).sum(-1, dtype=sums.dtype)


def _in_streams(bins: Bins, level: Level, deposit: Deposit, start: Array, size: int) -> Array:
    """One deposit's histograms on a CPU, where a scatter uses one core, but independent ones run side by side."""
    rows, amounts = deposit.amounts.shape
    steps = -(-size // _STREAMS)
    streams = -(-size // steps)
    places = bins.size * deposit.groups * level.width
    stride = places + 16  # off a power of two, or the final transpose thrashes the cache
    offset = (deposit.group * level.width + jnp.minimum(level.node, level.width - 1)) * bins.size

    def add_columns(step: Array, sums: list[Array]) -> list[Array]:
        column = functools.partial(lax.dynamic_index_in_dim, bins.codes, keepdims=False)
        return [
            total.at[step * stride + offset + column(start + stream * steps + step)].add(
                deposit.amounts, **UNCHECKED
            )
            for stream, total in enumerate(sums)
        ]

    blank = jnp.zeros((steps * stride, amounts), deposit.amounts.dtype)
    sums = jnp.stack(lax.fori_loop(jnp.int32(0), jnp.int32(steps), add_columns, [blank] * streams))
    sums = sums.reshape(-1, stride, amounts)[:size, :places]
    sums = sums.reshape(size, deposit.groups, level.width, bins.size, amounts)
    return sums.transpose(3, 1, 4, 2, 0).reshape(bins.size, -1, level.width, size)
