"""Mosaic GPU kernels for the two hot loops, which keep their small tables in shared memory.

XLA has no way to ask for that. They are used on Hopper cards, after the trial in trial.py. They give the
same sums as the portable code, and score them with the same criterion.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic.gpu import utils as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, llvm, memref

from jaxboost._backend.arrays import add_up
from jaxboost._backend.sums import class_masses
from jaxboost._search.criteria import Criterion
from jaxboost._search.exact.index import SEGMENT, Order

_THREADS = 128
_BLOCKS = 1056  # eight for each of an H100's multiprocessors
_TABLE_WORDS = 12 * 1024
_MAX_COLUMNS = 8


def _layout(each: int) -> Any:
    """`each` neighbouring elements for every thread."""
    return plgpu.Layout.WG_STRIDED((_THREADS * each,), vec_size=each)


def _load(ref: Any, start: Any, each: int) -> Array:
    index = [()] * (jax.__version_info__ < (0, 11))  # required until then, and deprecated since
    return plgpu.load(ref.at[pl.ds(start, _THREADS * each)], *index, layout=_layout(each), optimized=False)


def _launch(body: Any, out: jax.ShapeDtypeStruct, table_words: int, grid: dict[str, int]) -> Any:
    return plgpu.kernel(
        body,
        out_type=out,
        scratch_types=[plgpu.SMEM((table_words,), jnp.int32)],
        grid=tuple(grid.values()),
        grid_names=tuple(grid),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def two_class_bounds(criterion: Criterion, order: Order, signed: Array, total: Array) -> Array:
    """`[lanes]` bounds on the gain. Each thread takes two lanes down all the rows, and stores no sums.

    Args:
        signed: `[rows + 1]` weights, negative for the second class.
        total: `[2]` class masses.
    """
    lanes, width, words = order.lanes, 2 * _THREADS, _round_up(len(signed), 4 * _THREADS)
    blocks = -(-lanes // width)

    @plgpu.inline_mgpu(
        arg_types=(plgpu.RefType(), _layout(2)),
        return_type=plgpu.ShapeDtypeStruct((width,), signed.dtype, layout=_layout(2)),
    )
    def look_up(_: Any, table: Any, rows: Any) -> Any:
        def read(row: Any, _: Any) -> Any:
            return memref.load(table, [arith.index_castui(ir.IndexType.get(), row)])

        return rows.foreach(read, create_array=True, is_signed=True)

    def body(signed_ref: Any, total_ref: Any, rows_ref: Any, cuts_ref: Any, out_ref: Any, table: Any) -> None:
        for start in range(0, words, 4 * _THREADS):
            table[pl.ds(start, 4 * _THREADS)] = _load(signed_ref, start, 4)
        total = _load(total_ref.at[0], 0, 2), _load(total_ref.at[1], 0, 2)
        lane = jnp.minimum(lax.axis_index("block") * width, lanes - width)  # the last block overlaps

        def add_segment(segment: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            rows = [_load(rows_ref.at[segment, slot], lane, 2) for slot in range(SEGMENT)]
            has_cut = _load(cuts_ref.at[segment], lane, 2) != 0
            values = tuple(look_up(table, slot) for slot in rows)
            step = class_masses(add_up(values), add_up(tuple(jnp.maximum(value, -value) for value in values)))
            after = carry[0] + step[0], carry[1] + step[1]
            bound = criterion.pair_bound(carry[:2], after, total)
            return *after, jnp.where(has_cut, jnp.maximum(carry[2], bound), carry[2])

        starts = [jnp.zeros(width, jnp.int32)] * 2 + [jnp.full(width, -jnp.inf, jnp.float32)]
        carry = tuple(plgpu.layout_cast(start, _layout(2)) for start in starts)
        out_ref[lax.axis_index("block")] = lax.fori_loop(0, len(order.cuts), add_segment, carry)[2]

    kernel = _launch(body, jax.ShapeDtypeStruct((blocks, width), jnp.float32), words, {"block": blocks})
    totals = jnp.broadcast_to(total[:, None], (2, width))
    bounds = kernel(jnp.pad(signed, (0, words - len(signed))), totals, order.rows, order.cuts)
    return jnp.concatenate([bounds[:-1].ravel(), bounds[-1, blocks * width - lanes :]])


def column_histograms(codes: Array, offset: Array, amounts: Array, places: int) -> Array:
    """`[columns, places, k]`: sums of `[rows, k]` amounts at `offset + code`, for `[columns, rows]` codes.

    Each block of threads adds a part of the rows of a few columns, by atomic additions.
    """
    (columns, rows), k = codes.shape, amounts.shape[1]
    each = math.gcd(rows, 4)  # a vector load must be aligned
    chunk, stride = _THREADS * each, _round_up(places * k, 4 * _THREADS)
    together = max(1, min(_MAX_COLUMNS, _TABLE_WORDS // stride, columns))
    groups, chunks = -(-columns // together), -(-rows // chunk)
    steps = -(-chunks // max(1, _BLOCKS // groups))
    parts = -(-chunks // steps)

    @plgpu.inline_mgpu(arg_types=(plgpu.RefType(), _layout(each), _layout(each)))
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
        pieces = functools.partial(pl.loop, 0, together * stride, step=4 * _THREADS)

        @pieces()
        def _(start: Array) -> None:
            table[pl.ds(start, 4 * _THREADS)] = plgpu.layout_cast(
                jnp.zeros(4 * _THREADS, jnp.int32), _layout(4)
            )

        @pl.loop(0, steps)
        def _(step: Array) -> None:
            start = (part * steps + step) * chunk
            first_row = jnp.minimum(start, rows - chunk)
            own = [jnp.minimum(group * together + i, columns - 1) for i in range(together)]
            loaded = [_load(codes_ref.at[column], first_row, each) for column in own]
            base, added = (
                _load(offset_ref, first_row, each),
                [_load(amounts_ref.at[j], start, each) for j in range(k)],
            )
            for i, column in enumerate(loaded):
                for j, amount in enumerate(added):
                    add_at(table, (base + column.astype(jnp.int32)) * k + (i * stride + j), amount)

        wait_for_all_threads()

        @pieces()
        def _(start: Array) -> None:
            out_ref[part, group, pl.ds(start, 4 * _THREADS)] = _load(table, start, 4)

    # The last chunk is moved back to end with the rows, and adds zeros for those that it repeats.
    whole = (chunks - 1) * chunk
    gaps = [
        jnp.zeros((size, k), amounts.dtype)
        for size in (chunks * chunk - rows, (parts * steps - chunks) * chunk)
    ]
    amounts = jnp.concatenate([amounts[:whole], gaps[0], amounts[whole:], gaps[1]]).T
    out = jax.ShapeDtypeStruct((parts, groups, together * stride), amounts.dtype)
    sums = _launch(body, out, together * stride, {"group": groups, "part": parts})(codes, offset, amounts)
    return sums.sum(0).reshape(-1, stride)[:columns, : places * k].reshape(columns, places, k)
