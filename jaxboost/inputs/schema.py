"""What a model remembers about its features, and the reading of X under it."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxboost.inputs.columns import Column, frame_names, is_frame, read_column
from jaxboost.inputs.conversions import Categories, Shift, keep_distinctions, might_flatten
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

    def name(self, feature: int) -> str:
        """A feature's name, or `x3` and the like if the columns had none."""
        return f"x{feature}" if self.names is None else self.names[feature]

    def read(self, X: Any) -> Source:
        """Check that `X` has these columns, and convert those that need it."""
        if isinstance(X, Encoded):
            self.check_same(X)
            return first_rows(X.source, X.shape[0])
        X = _as_table(X)
        if isinstance(X, Source):
            self._check(X.shape[1], X.identity, None)
            return X
        self._check(X.shape[1], "table", frame_names(X))
        self._check_convertible(X)
        return self.convert(X)

    def check_same(self, X: "Encoded") -> None:
        """Raise unless `X` was encoded as this schema would."""
        other = X.schema or self
        self._check(X.shape[1], X.source.identity, other.names)
        if (other.conversions, other.categorical) != (self.conversions, self.categorical):
            raise ValueError(
                "X was prepared with other categories or origins than the model. Use model.encode(X)."
            )

    def _check(self, width: int, identity: str, names: tuple[str, ...] | None) -> None:
        if identity != self.identity:
            raise ValueError(
                f"The model was trained on features from {self.identity}, but X is from {identity}."
            )
        if names is not None and self.names is not None and names != self.names:
            raise ValueError(_describe_mismatch(self.names, names))
        if width != self.width:
            raise ValueError(
                f"X has {width} features, but the model is expecting {self.width} features as input."
            )

    def _check_convertible(self, X: Any) -> None:
        for j, conversion in self.conversions:
            if is_traced(X) or (isinstance(conversion, Shift) and _flattens(X, j, conversion)):
                need = "keep its values apart" if isinstance(conversion, Shift) else "code its categories"
                raise ValueError(
                    f"Column {self.name(j)} is converted on the host to {need}, so X cannot be traced or rounded "
                    "to float32 first. Pass the original values, or model.encode(X) from outside jit."
                )

    def convert(self, X: Any) -> Source:
        """A checked table as a source. An array that needs no conversion is not copied."""
        conversions = dict(self.conversions)
        if is_traced(X):
            return Matrix(X)
        if _is_sparse(X):
            return _convert_sparse(X, conversions)
        if not conversions and not is_frame(X) and _is_numeric(X):
            _refuse_infinite(X)
            return Matrix(X)
        X = X if is_frame(X) else np.asarray(X)
        matrix = np.empty(X.shape, jnp.result_type(float), order="F")
        for j in range(self.width):
            matrix[:, j] = _convert_column(read_column(X, j), conversions.get(j))
        return Matrix(matrix)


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
    X = _as_table(X)
    if 0 in X.shape:
        what = "0 sample(s)" if X.shape[0] == 0 else "0 feature(s)"
        raise ValueError(
            f"X is empty: found {what} (shape={tuple(X.shape)}) while a minimum of 1 is required."
        )
    names = frame_names(X)
    declared = _positions(categorical, X.shape[1], names)
    if isinstance(X, Source):
        if declared:
            raise ValueError("categorical= needs X as an array or a frame.")
        return Encoded(X, Schema(X.shape[1], X.identity))
    if is_traced(X):
        return Encoded(
            Matrix(X), Schema(X.shape[1], categorical=declared, categories=TRACED_CATEGORIES * bool(declared))
        )

    counts: dict[int, int] = {}
    conversions: dict[int, Categories | Shift] = {}
    for j in sorted({*declared, *_columns_to_inspect(X)}):
        column = read_column(X, j)
        _refuse_infinite(column.values, column.name)
        if j in declared or column.is_category or (is_frame(X) and _is_text(column)):
            if not is_frame(X) and _holds_plain_codes(column):
                counts[j] = int(column.values.max(initial=0)) + 1
            else:
                conversions[j] = levels = Categories.of(column)
                counts[j] = len(levels.levels)
        elif shift := keep_distinctions(column.numbers(), jnp.result_type(float)):
            conversions[j] = shift
    # Rounded up, so that folds that lack a rare category can share compiled code.
    categories = max(counts.values()) | 7 if counts else 0
    schema = Schema(X.shape[1], "table", names, tuple(counts), categories, tuple(conversions.items()))
    return Encoded(schema.convert(X), schema)


def _is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsc")


def _is_numeric(X: Any) -> bool:
    return X.dtype.kind in "biuf" or X.dtype == jnp.bfloat16


def _as_table(X: Any) -> Any:
    if isinstance(X, Source) or is_frame(X):
        return X
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    if not isinstance(X, jax.Array) and not _is_sparse(X):
        try:
            array = np.asarray(X)
            # NumPy would turn the numbers and NaN in a list with any text into text.
            X = np.asarray(X, object) if array.dtype.kind in "SU" else array
        except ValueError as error:
            raise ValueError(f"X must be a table whose rows have equal length ({error})") from None
    if X.ndim != 2:
        raise ValueError(
            f"X must be 2-D, [rows, features]; got shape {X.shape}. Reshape your data with X.reshape(-1, 1) "
            "for one feature, or X.reshape(1, -1) for one row."
        )
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported: pass the real and imaginary parts of X as columns.")
    if _is_sparse(X):
        X = X.tocsc(copy=True)
        X.sum_duplicates()
    elif not X.dtype.isnative or X.dtype == np.longdouble:
        X = X.astype(np.float64 if X.dtype == np.longdouble else X.dtype.newbyteorder("="))
    return X


def _positions(
    categorical: Iterable[Any] | None, width: int, names: tuple[str, ...] | None
) -> tuple[int, ...]:
    """Column numbers from numbers, names or a mask."""
    chosen = (
        []
        if categorical is None
        else [categorical]
        if isinstance(categorical, str | int)
        else list(categorical)
    )
    if len(chosen) == width and all(isinstance(c, bool | np.bool_) for c in chosen):
        return tuple(np.flatnonzero(chosen).tolist())
    positions = set()
    for column in chosen:
        if names is not None and column in names:
            positions.add(names.index(column))
        elif (
            hasattr(column, "__index__")
            and not isinstance(column, bool | np.bool_)
            and -width <= column < width
        ):
            positions.add(int(column) % width)
        else:
            raise ValueError(f"categorical holds {column!r}, which is none of the {width} columns of X.")
    return tuple(sorted(positions))


def _columns_to_inspect(X: Any) -> Iterable[int]:
    """The columns that might need a conversion."""
    if is_frame(X) or not _is_numeric(X):
        return range(X.shape[1])
    if isinstance(X, jax.Array) or X.dtype.itemsize <= 2:
        return ()
    if _is_sparse(X):
        low, high = (extreme(axis=0).toarray().ravel() for extreme in (X.nanmin, X.nanmax))
    else:
        low, high = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
    suspect = might_flatten(low, high, X.shape[0], jnp.result_type(float))
    if X.dtype == jnp.result_type(float):  # only denormals can be lost
        suspect &= np.maximum(np.abs(low), np.abs(high)) < 1e-20
    return np.flatnonzero(suspect).tolist()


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
    values = column.values
    return column.is_numeric and bool(((values >= 0) & (values < _MAX_PLAIN_CODE) & (values % 1 == 0)).all())


def _flattens(X: Any, j: int, shift: Shift) -> bool:
    """Whether column `j` comes as float32, and so has already lost what `shift` is there to keep."""
    dtype = read_column(X[:1], j).values.dtype
    return dtype.kind == "f" and dtype.itemsize <= 4 and abs(shift.origin) + len(shift.knots) > 1e-20


def _refuse_infinite(values: Any, column: str | None = None) -> None:
    if values.dtype.kind in "biuO" or not values.size:
        return
    if isinstance(values, jax.Array):
        infinite = _any_infinite(values)
    else:  # two reductions, where `isinf` would make an array as large as X
        infinite = np.isinf([np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)]).any()
    if infinite:
        place = "X" if column is None else f"Column {column} of X"
        raise ValueError(
            f"{place} holds an infinite value (inf). Replace it with a finite one, or NaN for missing."
        )


@jax.jit
def _any_infinite(values: jax.Array) -> jax.Array:
    return jnp.isinf(values).any()


def _convert_column(column: Column, conversion: Categories | Shift | None) -> np.ndarray:
    if not isinstance(conversion, Categories):
        _refuse_infinite(column.numbers(), column.name)
    converted = column.fill(column.numbers()) if conversion is None else conversion.apply(column)
    largest = np.finfo(jnp.result_type(float)).max
    return np.clip(converted, -largest, largest)


def _convert_sparse(X: Any, conversions: dict[int, Categories | Shift]) -> Source:
    _refuse_infinite(X.data)
    converted = X.astype(np.float64)
    with warnings.catch_warnings(action="ignore"):  # SciPy finds the few new cells inefficient
        for j, conversion in conversions.items():
            converted[:, [j]] = _convert_column(read_column(X, j), conversion)[:, None]
    converted.sum_duplicates()
    return Sparse.of(converted)


def _describe_mismatch(expected: tuple[str, ...], given: tuple[str, ...]) -> str:
    """scikit-learn's wording, which its users search for and its checks expect."""

    def listing(title: str, names: list[str]) -> str:
        lines = [f"- {name}\n" for name in names[:5]] + ["- ...\n"] * (len(names) > 5)
        return title + "\n" + "".join(lines) if names else ""

    message = listing("Feature names unseen at fit time:", sorted(set(given) - set(expected)))
    message += listing("Feature names seen at fit time, yet now missing:", sorted(set(expected) - set(given)))
    moved = [f"{now} is where {then} was" for then, now in zip(expected, given, strict=False) if then != now]
    order = listing(
        "Feature names must be in the same order as they were in fit.", moved or ["a name is repeated"]
    )
    return "The feature names should match those that were passed during fit.\n" + (message or order)
