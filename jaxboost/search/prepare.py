"""`prepare`: from the features as the user holds them to `Data` on the device."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxboost.inputs.schema import Encoded, Schema, infer
from jaxboost.pytree import eagerly, is_traced
from jaxboost.search.data import Data
from jaxboost.search.distribute import distribute
from jaxboost.search.memory import require_memory
from jaxboost.search.plan import default_device, default_plan
from jaxboost.search.recipe import Recipe
from jaxboost.search.tiles import Columns
from jaxboost.sources import Borrowed, Matrix, Source, first_rows, with_rounded_rows
from jaxboost.status import require_count

MAX_BINS = 2**16 - 1
MAX_ROWS = 2**28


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
    max_bins = _schema(X).max_bins if isinstance(X, Encoded) else None
    return _prepare(X, max_bins, None, None, None, borrow=True)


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
        schema, rows = (
            dataclasses.replace(_schema(encoded), max_bins=max_bins and int(max_bins)),
            encoded.shape[0],
        )
        require_count("The number of rows in X", rows, 1, MAX_ROWS)
        source = first_rows(encoded.source, rows)
        if mesh is not None or shard is not None:
            return distribute(source, schema, max_bins, mesh, shard)

        plan = default_plan()
        source = with_rounded_rows(source) if max_bins is None else source  # copies would move the quantiles
        recipe = Recipe.of(source, schema, max_bins, plan)
        recipe.require_memory(source.shape[0])
        if not plan.serial:
            source = _place(source, borrow)
        indexes = recipe.build(Columns(source))
        if plan.serial:
            source = _place(source, borrow)
        return Data(
            source, schema, *indexes, recipe.categorical_mask(schema.width), _is_valid(source, schema), rows
        )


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
