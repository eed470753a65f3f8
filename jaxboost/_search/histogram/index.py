"""Features as small integer codes: quantile bins, distinct values or categories."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxboost._backend.arrays import count_below, take
from jaxboost._backend.compiled import jit
from jaxboost._backend.sizes import tile_size
from jaxboost._backend.tuning import Tuning
from jaxboost._core.pytree import PyTree, static
from jaxboost._search.columns import Columns, for_each_tile
from jaxboost.sources import aligned_empty


class Bins(PyTree):
    """A code for every cell. If `has_missing`, the last bin holds the missing values."""

    codes: Array  # [columns, rows]
    lowest: Array  # [columns, bins]: the least value in each bin
    highest: Array  # [columns, bins]: the greatest
    feature: Array  # [columns], ascending
    has_missing: bool = static()
    categorical: bool = static()
    tuning: Tuning = static()

    @property
    def size(self) -> int:
        """The number of bins of each column."""
        return self.highest.shape[-1]

    def tuned(self, tuning: Tuning, rows: int) -> "Bins":
        """The same index for another tuning."""
        return self.replace(tuning=tuning)

    def cells(self, columns: Array) -> Array:
        """For one column of each row, a value on the same side of every split as the real one."""
        if len(columns) == 1:
            return take(self.highest[columns[0]], self.codes[columns[0]].astype(jnp.int32))
        codes = take(self.codes, (columns, jnp.arange(len(columns))))
        return take(self.highest, (columns, codes.astype(columns.dtype)))


def bin_columns(
    columns: Columns,
    features: np.ndarray,
    bins: int,
    has_missing: bool,
    categorical: bool,
    tuning: Tuning,
    kept: slice,
) -> Bins:
    """Give each of `features` at most `bins` bins of values, and code the rows in `kept`."""
    settings = bins, has_missing, categorical, tuning
    size = tile_size(len(features), tuning.sort_cells // columns.rows)
    if tuning.is_cpu and not columns.traced:
        codes = aligned_empty(
            (len(features), len(range(columns.rows)[kept])), _code_dtype(bins + has_missing)
        )
        lowest, highest = np.empty((2, len(features), bins + has_missing), jnp.result_type(float))

        def fill(tile: slice) -> None:
            for i, values in enumerate(columns.on_host(features[tile]), tile.start):
                column, lowest[i], highest[i] = _bin_column(np, *settings, values)
                codes[i] = column[kept]

        for_each_tile(fill, len(features), size, columns.in_parallel)
        arrays = codes, lowest, highest
    else:
        arrays = _bin_on_device(columns, features, settings, size, kept.indices(columns.rows)[:2])
    placed: tuple[Array, Array, Array, Array]
    placed = jax.device_put((*arrays, features.astype(np.int32)), may_alias=True)
    return Bins(*placed, has_missing, categorical, tuning)


@functools.partial(jit, static_argnums=(2, 3, 4))
def _bin_on_device(
    columns: Columns,
    features: Array,
    settings: tuple[int, bool, bool, Tuning],
    size: int,
    kept: tuple[int, int],
) -> Any:
    def one(feature: Array) -> tuple[Array, Array, Array]:
        codes, lowest, highest = _bin_column(jnp, *settings, columns.on_device(feature[None])[0])
        return codes[slice(*kept)], lowest, highest

    return lax.map(one, features, batch_size=size)


_count_below = jit(count_below, static_argnums=2)


def _code_dtype(size: int) -> np.dtype:
    return np.dtype(np.uint8 if size <= 2**8 else np.uint16)


def _bin_column(
    xp: Any, bins: int, has_missing: bool, categorical: bool, tuning: Tuning, values: Any
) -> tuple[Any, Any, Any]:
    """The codes of `[rows]` values and the range of each bin, in NumPy or JAX as `xp` says."""
    missing = xp.isnan(values)
    if categorical:
        lowest = highest = xp.arange(bins, dtype=values.dtype)
        missing = ~((values >= 0) & (values < bins) & (values == xp.floor(values)))
        codes = values
    else:
        values = xp.where(xp.abs(values) < np.finfo(values.dtype).tiny, 0, values)  # as devices see them
        lowest, highest = _quantile_ranges(xp, bins, xp.sort(values), xp.maximum((~missing).sum(), 1))
        # Once there are enough rows to repay compiling it, XLA's search is ten times faster than NumPy's.
        few = xp is np and len(values) < 2**15
        codes = np.searchsorted(highest, values) if few else xp.asarray(_count_below(highest, values, tuning))
    if has_missing:
        codes = xp.where(missing, bins, codes)
        lowest, highest = (xp.append(edges, xp.full(1, np.nan, edges.dtype)) for edges in (lowest, highest))
    return codes.astype(_code_dtype(bins + has_missing)), lowest, highest


def _quantile_ranges(xp: Any, bins: int, ordered: Any, present: Any) -> tuple[Any, Any]:
    """The least and greatest value of each bin. With `bins` or fewer distinct values, each has its own."""
    position = xp.arange(len(ordered), dtype=np.int32)
    distinct = ((ordered[1:] != ordered[:-1]) & (position[1:] < present)).sum() + 1
    # A value counts for at most one bin's share of the rows, so a common one cannot use up the bins.
    share = xp.where(distinct <= bins, 1, xp.maximum(present // bins, 1))
    counts = ((position < share) | (ordered != xp.roll(ordered, share))) & (position < present)
    progress = xp.cumsum(counts, dtype=np.int32)
    total, step = xp.maximum(progress[-1], bins), xp.arange(1, bins + 1, dtype=np.int32)
    targets = total // bins * step + xp.minimum(step, total % bins)
    highest = ordered[xp.minimum(xp.searchsorted(progress, targets.astype(np.int32)), present - 1)]
    starts = xp.concatenate([xp.zeros(1, np.int32), xp.searchsorted(ordered, highest[:-1], side="right")])
    return xp.minimum(ordered[xp.minimum(starts, present - 1)], highest), highest
