"""The Mosaic GPU kernel that bounds the gain of every sorted column, with the weights in shared memory."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, memref

from jaxboost._backend import ceil_div, round_up
from jaxboost._backend.arrays import add_up
from jaxboost._backend.mosaic import THREADS, launch, load, strided
from jaxboost._search.criteria import Criterion
from jaxboost._search.exact.batch import class_sums
from jaxboost._search.exact.columns import SEGMENT, SortedColumns


def two_class_bounds(criterion: Criterion, index: SortedColumns, signed: Array, total: Array) -> Array:
    """`[columns]` bounds on the gain. Each thread takes two columns down all the rows, and stores no sums.

    Args:
        signed: `[rows + 1]` weights, negative for the second class.
        total: `[2]` class weights.
    """
    columns, width, words = index.columns, 2 * THREADS, round_up(len(signed), 4 * THREADS)
    blocks = ceil_div(columns, width)

    @plgpu.inline_mgpu(
        arg_types=(plgpu.RefType(), strided(2)),
        return_type=plgpu.ShapeDtypeStruct((width,), signed.dtype, layout=strided(2)),
    )
    def look_up(_: Any, table: Any, rows: Any) -> Any:
        def read(row: Any, _: Any) -> Any:
            return memref.load(table, [arith.index_castui(ir.IndexType.get(), row)])

        return rows.foreach(read, create_array=True, is_signed=True)

    def body(signed_ref: Any, total_ref: Any, rows_ref: Any, cuts_ref: Any, out_ref: Any, table: Any) -> None:
        for start in range(0, words, 4 * THREADS):
            table[pl.ds(start, 4 * THREADS)] = load(signed_ref, start, 4)
        total = load(total_ref.at[0], 0, 2), load(total_ref.at[1], 0, 2)
        column = jnp.minimum(lax.axis_index("block") * width, columns - width)  # the last block overlaps

        def add_segment(segment: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            rows = [load(rows_ref.at[segment, slot], column, 2) for slot in range(SEGMENT)]
            has_cut = load(cuts_ref.at[segment], column, 2) != 0
            values = tuple(look_up(table, slot) for slot in rows)
            step = class_sums(add_up(values), add_up(tuple(jnp.maximum(value, -value) for value in values)))
            after = carry[0] + step[0], carry[1] + step[1]
            bound = criterion.pair_bound(carry[:2], after, total)
            return *after, jnp.where(has_cut, jnp.maximum(carry[2], bound), carry[2])

        starts = [jnp.zeros(width, jnp.int32)] * 2 + [jnp.full(width, -jnp.inf, jnp.float32)]
        carry = tuple(plgpu.layout_cast(start, strided(2)) for start in starts)
        out_ref[lax.axis_index("block")] = lax.fori_loop(0, len(index.cuts), add_segment, carry)[2]

    kernel = launch(body, jax.ShapeDtypeStruct((blocks, width), jnp.float32), words, {"block": blocks})
    totals = jnp.broadcast_to(total[:, None], (2, width))
    bounds = kernel(jnp.pad(signed, (0, words - len(signed))), totals, index.rows, index.cuts)
    return jnp.concatenate([bounds[:-1].ravel(), bounds[-1, blocks * width - columns :]])
