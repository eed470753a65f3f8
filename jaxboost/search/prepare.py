"""`prepare`: choosing and building the indexes of a data set."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxboost.inputs.schema import Encoded, Schema, infer
from jaxboost.pytree import eagerly, is_traced
from jaxboost.search.bins import Bins, bin_columns
from jaxboost.search.data import Data
from jaxboost.search.order import Order, row_dtype, sort_columns
from jaxboost.search.plan import Plan, default_device, default_plan
from jaxboost.search.tiles import Columns
from jaxboost.sources import Borrowed, Matrix, Source, Sparse, first_rows, with_rounded_rows
from jaxboost.status import require_count

MAX_BINS = 2**16 - 1
MAX_ROWS = 2**28

_MAX_EXACT_BINS = 256
_MIN_ROWS_FOR_EXACT_BINS = 2048


class TooLargeError(MemoryError, ValueError):
    """The job would not fit in memory, and was not started."""


def prepare(
    X: Any,
    *,
    max_bins: int | None = None,
    categorical: Iterable[Any] | None = None,
    mesh: Mesh | None = None,
    shard: Literal["features", "rows"] | None = None,
) -> Data:
    """Sort or bin the features once, for any number of fits. It is accepted wherever training X is.

    Args:
        X: `[rows, features]` as an array, a list, a pandas or polars frame, a SciPy sparse matrix,
            or a feature source such as `bank.on(patches)`. NaN means missing.
        max_bins: None searches every threshold. A number puts each feature into at most that many
            quantile bins, which is faster for tall data. A feature with no more distinct values
            than that is still searched exactly.
        categorical: the numbers or names of the columns to split by subsets of their values.
            A frame's text and category columns need not be listed.
        mesh: the devices to spread the data over, with `shard`.
        shard: "features" gives each device some columns, for wide data. "rows" gives each some
            rows, for tall data, and needs `max_bins`.
    """
    return _prepare(X, max_bins, categorical, mesh, shard, borrow=False)


def with_index(X: Any) -> Data:
    """`X` as a tree needs it. Unlike `prepare`, this may use the caller's memory in place."""
    if isinstance(X, Data) and (X.numeric is not None or X.categorical is not None):
        return X
    return _prepare(X, None, None, None, None, borrow=True)


def without_index(X: Any) -> Data:
    """`X` as a plain matrix, for learners that search no index."""
    with _eager_unless_traced(X):
        encoded = infer(X)
        rows, features = encoded.shape
        if not isinstance(encoded.source, Matrix):
            require_memory(
                4 * rows * features, "X as a dense matrix", "Use jb.Tree, which reads a tile at a time."
            )
        source = Matrix(first_rows(encoded.source, rows).dense())
        valid = X.valid if isinstance(X, Data) else _is_valid(source, _schema(encoded))
        return Data(source, encoded.schema, None, None, None, valid, rows)


def _eager_unless_traced(X: Any) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if is_traced(X) else eagerly()


def _schema(encoded: Encoded) -> Schema:
    return encoded.schema or Schema(encoded.shape[1])


def _prepare(
    X: Any, max_bins: int | None, categorical: Any, mesh: Mesh | None, shard: str | None, borrow: bool
) -> Data:
    if max_bins is not None:
        require_count("max_bins", max_bins, 2, MAX_BINS)
    with _eager_unless_traced(X):
        encoded = infer(X, categorical)
        schema, rows = _schema(encoded), encoded.shape[0]
        require_count("The number of rows in X", rows, 1, MAX_ROWS)
        source = first_rows(encoded.source, rows)
        if mesh is not None or shard is not None:
            from jaxboost.search.sharded import prepare_sharded  # which builds on this module

            return prepare_sharded(source, schema, max_bins, mesh, shard)

        plan = default_plan()
        source = with_rounded_rows(source) if max_bins is None else source  # copies would move the quantiles
        recipe = Recipe.of(source, schema, max_bins, plan)
        require_memory(
            recipe.bytes_needed(source.shape[0]),
            f"The index of {rows:,} rows x {schema.width:,} features",
            "Use fewer rows or features (a Haar bank takes a stride or a subset), max_bins=255, or a mesh.",
        )
        if not plan.serial:
            source = _place(source, borrow)
        indexes = recipe.build(Columns(source))
        if plan.serial:
            source = _place(source, borrow)
        return Data(
            source, schema, *indexes, recipe.categorical_mask(schema.width), _is_valid(source, schema), rows
        )


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Which columns go into which index."""

    numeric: np.ndarray
    incomplete: np.ndarray  # the numeric columns that may hold NaN
    categorical: np.ndarray
    categories: int
    bins: int | None
    may_bin_exactly: bool
    plan: Plan

    @classmethod
    def of(cls, source: Source, schema: Schema, max_bins: int | None, plan: Plan) -> "Recipe":
        categorical = np.array(schema.categorical, np.int32)
        numeric = np.setdiff1d(np.arange(schema.width, dtype=np.int32), categorical)
        incomplete = np.intersect1d(numeric, _incomplete_columns(source))
        stored = isinstance(source, Matrix | Sparse) and not is_traced(source)
        may_bin_exactly = max_bins is None and stored and source.shape[0] >= _MIN_ROWS_FOR_EXACT_BINS
        return cls(numeric, incomplete, categorical, schema.categories, max_bins, may_bin_exactly, plan)

    def bytes_needed(self, rows: int) -> int:
        lanes = len(self.numeric) + (len(self.incomplete) if self.bins is None else 0)
        per_cell = row_dtype(rows).itemsize + 1 / 8 if self.bins is None else 1 + (self.bins > 255)
        return int(rows * (lanes * per_cell + len(self.categorical) * 2))

    def categorical_mask(self, width: int) -> Array | None:
        return jax.device_put(np.isin(np.arange(width), self.categorical)) if len(self.categorical) else None

    def build(self, columns: Columns, kept: slice = slice(None)) -> tuple[Order | Bins | None, Bins | None]:
        """The numeric and the categorical index, of the rows in `kept`."""
        numeric = self._numeric_index(columns, kept) if len(self.numeric) else None
        if not len(self.categorical):
            return numeric, None
        return numeric, bin_columns(columns, self.categorical, self.categories, True, True, self.plan, kept)

    def _numeric_index(self, columns: Columns, kept: slice) -> Order | Bins:
        has_missing = len(self.incomplete) > 0
        bins = self.bins
        if self.may_bin_exactly:
            bins = _exact_bins(columns, self.numeric, self.plan)
        if bins is None:
            return sort_columns(columns, self.numeric, self.incomplete, self.plan)
        return bin_columns(columns, self.numeric, bins, has_missing, False, self.plan, kept)


def _exact_bins(columns: Columns, features: np.ndarray, plan: Plan) -> int | None:
    """A number of bins that gives every distinct value its own, if a small one does.

    Histograms are then exact, and their cost does not grow with the classes or the nodes.
    """
    most, size = 2, max(1, min(len(features), 2**20 // columns.rows))
    for start in range(0, len(features), size):
        tile = features[min(start, len(features) - size) :][:size]
        most = max(most, columns.most_distinct(tile, plan))
        if most > _MAX_EXACT_BINS:
            return None
    return 1 << (most - 1).bit_length()


def _incomplete_columns(source: Source) -> np.ndarray:
    """The columns that hold NaN; all of them if that cannot be known."""
    if isinstance(source, Matrix | Sparse) and is_traced(source):
        return np.arange(source.shape[1] if jnp.issubdtype(source.values.dtype, jnp.floating) else 0)
    if isinstance(source, Sparse):
        return (
            np.searchsorted(np.asarray(source.starts), np.flatnonzero(np.isnan(source.values)), side="right")
            - 1
        )
    if not isinstance(source, Matrix):
        return np.arange(0)
    if isinstance(source.values, np.ndarray):
        return np.flatnonzero(np.isnan(source.values.max(0)))
    return np.flatnonzero(_holds_nan(source.values).addressable_data(0))


@jax.jit
def _holds_nan(values: Array) -> Array:
    return jnp.isnan(values).any(0)


def _is_valid(source: Source, schema: Schema) -> Any:
    """The checks on traced values that `infer` makes on concrete ones."""
    if not (isinstance(source, Matrix) and is_traced(source)):
        return np.True_
    codes = source.values[:, np.array(schema.categorical, np.int32)].astype(float)
    coded = jnp.isnan(codes) | ((codes >= 0) & (codes < schema.categories) & (codes == jnp.floor(codes)))
    return ~jnp.isinf(source.values).any() & (coded.all() | bool(schema.conversions))


def _place(source: Source, borrow: bool) -> Source:
    """Move a NumPy matrix to the device. Only a borrowed one may go on sharing the caller's memory."""
    if not isinstance(source, Matrix) or not isinstance(source.values, np.ndarray):
        return source
    values = source.values
    if values.dtype.itemsize > 2:
        values = values.astype(jnp.result_type(float), copy=False)
    in_place = (
        borrow and default_device().platform == "cpu" and values.flags.c_contiguous and values.flags.aligned
    )
    if in_place and 2**22 <= values.size < 2**31:
        return Borrowed.of(values)
    return Matrix(jax.device_put(values, may_alias=False))


def require_memory(needed: int, what: str, cure: str) -> None:
    """Refuse a job that needs more bytes than the default device has."""
    available = memory_size()
    if needed > available:
        raise TooLargeError(
            f"{what} needs {needed / 1e9:.1f} GB, but the device has {available / 1e9:.1f} GB. {cure}"
        )


def memory_size() -> int:
    """The bytes of memory that the default device has."""
    statistics = default_device().memory_stats() or {}
    if "bytes_limit" in statistics:
        return int(statistics["bytes_limit"])
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**40
