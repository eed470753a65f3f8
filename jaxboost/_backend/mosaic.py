"""What the Mosaic GPU kernels share. They keep a small table in shared memory, which XLA cannot ask for."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

THREADS = 128


def strided(each: int) -> Any:
    """`each` neighbouring elements for every thread."""
    return plgpu.Layout.WG_STRIDED((THREADS * each,), vec_size=each)


def load(ref: Any, start: Any, each: int) -> Array:
    index = [()] * (jax.__version_info__ < (0, 11))  # required until then, and deprecated since
    return plgpu.load(ref.at[pl.ds(start, THREADS * each)], *index, layout=strided(each), optimized=False)


def launch(body: Any, out: jax.ShapeDtypeStruct, table_words: int, grid: dict[str, int]) -> Any:
    return plgpu.kernel(
        body,
        out_type=out,
        scratch_types=[plgpu.SMEM((table_words,), jnp.int32)],
        grid=tuple(grid.values()),
        grid_names=tuple(grid),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )
