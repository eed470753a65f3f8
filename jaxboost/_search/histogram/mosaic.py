"""The Mosaic GPU kernel that builds histograms in shared memory."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic.gpu import utils as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxlib.mlir.dialects import llvm

from jaxboost._backend import ceil_div, round_up
from jaxboost._backend.mosaic import THREADS, launch, load, strided

_BLOCKS = 1056  # eight for each of an H100's multiprocessors
_TABLE_WORDS = 12 * 1024
_MAX_COLUMNS = 8


def column_histograms(codes: Array, offset: Array, amounts: Array, places: int) -> Array:
    """`[columns, places, k]`: sums of `[rows, k]` amounts at `offset + code`, for `[columns, rows]` codes.

    Each block of threads adds a part of the rows of a few columns, by atomic additions.
    """
    (columns, rows), k = codes.shape, amounts.shape[1]
    each = math.gcd(rows, 4)  # a vector load must be aligned
    chunk, stride = THREADS * each, round_up(places * k, 4 * THREADS)
    together = max(1, min(_MAX_COLUMNS, _TABLE_WORDS // stride, columns))
    groups, chunks = ceil_div(columns, together), ceil_div(rows, chunk)
    steps = ceil_div(chunks, max(1, _BLOCKS // groups))
    parts = ceil_div(chunks, steps)

    @plgpu.inline_mgpu(arg_types=(plgpu.RefType(), strided(each), strided(each)))
    def add_at(_: Any, table: Any, index: Any, amount: Any) -> None:
        indexes: list[Any] = []
        index.foreach(lambda value, _: indexes.append(value))

        def add(value: Any, _: Any) -> None:
            address = mgpu.getelementptr(mgpu.memref_ptr(table), [indexes.pop(0)], value.type)
            llvm.atomicrmw(
                llvm.AtomicBinOp.add, address, value, llvm.AtomicOrdering.monotonic, syncscope="block"
            )

        amount.foreach(add)

    @plgpu.inline_mgpu()
    def wait_for_all_threads(_: Any) -> None:
        mgpu.warpgroup_barrier()

    def body(codes_ref: Any, offset_ref: Any, amounts_ref: Any, out_ref: Any, table: Any) -> None:
        group, part = lax.axis_index("group"), lax.axis_index("part")
        pieces = functools.partial(pl.loop, 0, together * stride, step=4 * THREADS)

        @pieces()
        def _(start: Array) -> None:
            zeros = plgpu.layout_cast(jnp.zeros(4 * THREADS, jnp.int32), strided(4))
            table[pl.ds(start, 4 * THREADS)] = zeros

        @pl.loop(0, steps)
        def _(step: Array) -> None:
            start = (part * steps + step) * chunk
            first_row = jnp.minimum(start, rows - chunk)
            own = [jnp.minimum(group * together + i, columns - 1) for i in range(together)]
            loaded = [load(codes_ref.at[column], first_row, each) for column in own]
            base = load(offset_ref, first_row, each)
            added = [load(amounts_ref.at[j], start, each) for j in range(k)]
            for i, column in enumerate(loaded):
                for j, amount in enumerate(added):
                    add_at(table, (base + column.astype(jnp.int32)) * k + (i * stride + j), amount)

        wait_for_all_threads()

        @pieces()
        def _(start: Array) -> None:
            out_ref[part, group, pl.ds(start, 4 * THREADS)] = load(table, start, 4)

    # The last chunk is moved back to end with the rows, and adds zeros for those that it repeats.
    whole = (chunks - 1) * chunk
    sizes = chunks * chunk - rows, (parts * steps - chunks) * chunk
    gaps = [jnp.zeros((size, k), amounts.dtype) for size in sizes]
    amounts = jnp.concatenate([amounts[:whole], gaps[0], amounts[whole:], gaps[1]]).T
    out = jax.ShapeDtypeStruct((parts, groups, together * stride), amounts.dtype)
    sums = launch(body, out, together * stride, {"group": groups, "part": parts})(codes, offset, amounts)
    return sums.sum(0).reshape(-1, stride)[:columns, : places * k].reshape(columns, places, k)
