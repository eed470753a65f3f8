"""What a model remembers about its features, and the reading of X under it."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxboost.inputs.columns import Column, is_frame, is_sparse, read_column
from jaxboost.inputs.conversions import (
    Categories,
    Shift,
    keep_distinctions,
    range_might_flatten,
    sample_flattens,
)
from jaxboost.inputs.names import Names, check_names, column_labels, frame_names, positions
from jaxboost.inputs.tables import as_table, column_ranges, holds_infinity, holds_numbers, unwrapped
from jaxboost.pytree import PyTree, is_traced, static
from jaxboost.sources import Matrix, Source, Sparse, first_rows

TRACED_CATEGORIES = 256
"""The number of categories allowed for when X is traced, and so cannot be counted."""

_MAX_PLAIN_CODE = 1024
_MAX_NUMERIC_LOOKING_CATEGORIES = 32


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns that a model was trained on."""

    width: int
    identity: str = "table"
    names: tuple[str, ...] | None = None
    categorical: tuple[int, ...] = ()
    categories: int = 0  # the most that any column has
    conversions: tuple[tuple[int, Categories | Shift], ...] = ()
    max_bins: int | None = None  # as in training, for a fit that resumes
    # The columns that held dates. It only says how to show thresholds, so a checkpoint's digest omits it.
    dates: tuple[int, ...] = dataclasses.field(default=(), repr=False)

    def name(self, feature: int) -> str:
        """A feature's name, or `x3` and the like if the columns had none."""
        return f"x{feature}" if self.names is None else self.names[feature]

    def read(self, X: Any) -> Source:
        """Check that `X` has these columns, and convert those that need it."""
        if isinstance(X, Encoded):
            self.check_same(X)
            return first_rows(X.source, X.shape[0])
        X = as_table(X)
        if isinstance(X, Source):
            self._check(X.shape[1], X.identity, None)
            return X
        names = column_labels(X)
        self._check(X.shape[1], "table", names)
        if isinstance(X, jax.core.Tracer):
            self._refuse_conversions()
            return Matrix(X)
        X = X if self.conversions else unwrapped(X)  # a conversion must see its column's own type
        if holds_numbers(X):
            _refuse_infinite_cells(X, names)
        return _convert(X, dict(self.conversions))

    def check_same(self, X: "Encoded") -> None:
        """Raise unless `X` was encoded as this schema would."""
        other = X.schema or self
        self._check(X.shape[1], X.source.identity, other.names)
        if (other.conversions, other.categorical) != (self.conversions, self.categorical):
            raise ValueError(
                "X was prepared with other categories or origins than the model. Use model.encode(X)."
            )

    def _check(self, width: int, identity: str, names: Names) -> None:
        if identity != self.identity:
            raise ValueError(
                f"The model was trained on features from {self.identity}, but X is from {identity}."
            )
        check_names(self.names, names)
        if width != self.width:  # in the words that scikit-learn's checks expect
            raise ValueError(
                f"X has {width} features, but jaxboost is expecting {self.width} features as input, "
                "as in training."
            )

    def _refuse_conversions(self) -> None:
        for j, conversion in self.conversions:
            need = (
                "keep apart values that float32 merges"
                if isinstance(conversion, Shift)
                else "code its categories"
            )
            raise ValueError(
                f"Column {self.name(j)} is converted on the host to {need}, so X cannot be traced. "
                "Call model.encode(X) outside jit, and pass its result in."
            )


class Encoded(PyTree):
    """Features that are already converted under a schema, and so can pass through `jit`."""

    source: Source
    schema: Schema | None = static()

    @property
    def shape(self) -> tuple[int, int]:
        """`(rows, features)`."""
        return self.source.shape


def infer(X: Any, categorical: Iterable[Any] | None = None) -> Encoded:
    """Read training features. A frame's text and category columns are categorical without being named."""
    if isinstance(X, Encoded):
        if categorical is not None:
            raise ValueError("X is already encoded, so categorical= cannot be changed. Pass the original X.")
        return X
    X = as_table(X)
    if 0 in X.shape:
        what = "0 sample(s)" if X.shape[0] == 0 else "0 feature(s)"
        raise ValueError(
            f"X is empty: found {what} (shape={tuple(X.shape)}) while a minimum of 1 is required."
        )
    width, names = X.shape[1], frame_names(X)
    declared = positions(categorical, width, names)
    if isinstance(X, Source):
        if declared:
            raise ValueError("categorical= needs X as an array or a frame.")
        return Encoded(X, Schema(width, X.identity))
    if is_traced(X):
        schema = Schema(width, categorical=declared, categories=TRACED_CATEGORIES * bool(declared))
        return Encoded(Matrix(X), schema)

    X = unwrapped(X)
    counts: dict[int, int] = {}
    conversions: dict[int, Categories | Shift] = {}
    dates: tuple[int, ...] = ()
    for j in sorted({*declared, *_columns_to_inspect(X, names)}):
        column = read_column(X, j)
        dates += (j,) * column.is_date
        if j in declared and _holds_plain_codes(column):
            counts[j] = int(column.values.max(initial=0)) + 1
        elif j in declared or column.is_category or (is_frame(X) and _is_text(column)):
            _refuse_infinite(column.values, column.name)
            conversions[j] = levels = Categories.of(column)
            counts[j] = len(levels.levels)
        elif shift := keep_distinctions(_finite_numbers(column), jnp.result_type(float)):
            conversions[j] = shift
    # Rounded up, so that folds that lack a rare category can share compiled code.
    categories = max(counts.values()) | 7 if counts else 0
    schema = Schema(width, "table", names, tuple(counts), categories, tuple(conversions.items()), dates=dates)
    return Encoded(_convert(X, conversions), schema)


def _columns_to_inspect(X: Any, names: Names) -> Iterable[int]:
    """The columns that might need a conversion. The others are known to hold no infinite value."""
    if not holds_numbers(X):
        return range(X.shape[1])
    if isinstance(X, jax.Array) or X.dtype.itemsize <= 2:
        _refuse_infinite_cells(X, names)
        return ()
    dtype, (low, high) = jnp.result_type(float), column_ranges(X)
    _refuse_infinite_cells(np.stack([low, high]), names)
    suspect = range_might_flatten(low, high, X.shape[0], dtype)
    return np.flatnonzero(suspect if is_sparse(X) else suspect | sample_flattens(X, dtype)).tolist()


def _is_text(column: Column) -> bool:
    """Whether a column holds text. Numbers that were read as text are ambiguous, and refused."""
    if column.is_numeric:
        return False
    distinct = set(column.values.tolist())
    words = [value for value in distinct if not _parses(value)]
    if len(distinct) - len(words) > max(_MAX_NUMERIC_LOOKING_CATEGORIES, 9 * len(words)):
        apart = f", apart from {sorted(words)[:3]}" if words else ""
        raise ValueError(
            f"Column {column.name} of X holds numbers as text{apart}. Convert it to numbers, with NaN for "
            "missing values, or give it a category type."
        )
    return True


def _parses(text: str) -> bool:
    try:
        float(text.replace(",", ""))
    except ValueError:
        return False
    return True


def _holds_plain_codes(column: Column) -> bool:
    """Whether the values can serve as their own codes, so that the model can take traced X."""
    if column.is_category or not column.is_numeric:
        return False
    values = column.values.astype(float)
    return bool(((values >= 0) & (values < _MAX_PLAIN_CODE) & (values == np.floor(values))).all())


def _refuse_infinite(values: np.ndarray, name: str) -> None:
    if values.dtype != object and holds_infinity(values):
        raise ValueError(
            f"Column {name} of X holds an infinite value (inf). Use a finite one, or NaN for missing."
        )


def _refuse_infinite_cells(X: Any, names: Names) -> None:
    if holds_infinity(X):
        extremes = np.stack(column_ranges(X if is_sparse(X) else np.asarray(X))).astype(float)
        j = int(np.isinf(extremes).any(0).argmax())
        _refuse_infinite(extremes[:, j], str(j) if names is None else repr(names[j]))


def _finite_numbers(column: Column) -> np.ndarray:
    numbers = column.numbers()
    _refuse_infinite(numbers, column.name)
    return numbers


def _convert(X: Any, conversions: dict[int, Categories | Shift]) -> Source:
    """A checked table as a source. An array that needs no conversion is not copied."""
    if is_sparse(X):
        return _convert_sparse(X, conversions)
    if not holds_numbers(X):
        matrix, pending = np.empty(X.shape, jnp.result_type(float), order="F"), list(range(X.shape[1]))
    elif conversions:
        with np.errstate(over="ignore"):  # in columns that are about to be replaced
            matrix, pending = np.array(X, jnp.result_type(float)), list(conversions)
    else:  # JAX would wrap 64-bit integers around to 32 bits
        wide_integers = isinstance(X, np.ndarray) and X.dtype.kind in "iu" and X.dtype.itemsize == 8
        return Matrix(X.astype(jnp.result_type(float)) if wide_integers else X)
    for j in pending:
        matrix[:, j] = _convert_column(read_column(X, j), conversions.get(j))
    return Matrix(matrix)


def _convert_sparse(X: Any, conversions: dict[int, Categories | Shift]) -> Source:
    converted = X.astype(np.float64)
    with warnings.catch_warnings(action="ignore"):  # SciPy finds the few new cells inefficient
        for j, conversion in conversions.items():
            converted[:, [j]] = _convert_column(read_column(X, j), conversion)[:, None]
    converted.sum_duplicates()
    return Sparse.of(converted)


def _convert_column(column: Column, conversion: Categories | Shift | None) -> np.ndarray:
    if isinstance(conversion, Categories):
        return conversion.apply(column)
    numbers, largest = _finite_numbers(column), np.finfo(jnp.result_type(float)).max
    converted = column.fill(numbers) if conversion is None else conversion.apply(column)
    return np.clip(converted, -largest, largest)
