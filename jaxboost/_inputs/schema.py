"""What a model remembers about its features, and the reading of X under it."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxboost._backend import eagerly
from jaxboost._core import PyTree, is_category_code, is_traced, static
from jaxboost._core.names import Record
from jaxboost._inputs import columns
from jaxboost._inputs.conversions import Categories, Shift
from jaxboost._inputs.names import Names, check_names, column_labels, frame_names, positions, require_unique
from jaxboost._inputs.precision import on_host_if_inexact, screen, shift_for
from jaxboost._inputs.tables import as_table, clipped, holds_numbers, needs_clipping, unwrapped
from jaxboost._inputs.text import require_categories
from jaxboost.sources import Matrix, Source, Sparse, first_rows

TRACED_CATEGORIES = 256
"""The number of categories allowed for when X is traced, and so cannot be counted."""

_MAX_PLAIN_CODE = 1024


@dataclasses.dataclass(frozen=True)
class Schema(Record, saved_as="Schema"):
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
    # Each column of times, with its kind. None if that is unknown, as in version 1 of the file format.
    times: tuple[tuple[int, str], ...] | None = dataclasses.field(default=None, repr=False)

    def name(self, feature: int) -> str:
        """A feature's name, or `x3` and the like if the columns had none."""
        return f"x{feature}" if self.names is None else self.names[feature]

    def read(self, X: Any) -> Source:
        """Check that `X` has these columns, and convert those that need it."""
        if isinstance(X, Converted):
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
            return Matrix(clipped(X) if jnp.issubdtype(X.dtype, jnp.floating) else X)  # jit made 1e300 inf
        X = X if self.conversions or self.times else unwrapped(X)  # these must see their columns' own types
        return _convert(X, self, names, holds_numbers(X) and needs_clipping(X, names))

    def check_same(self, X: "Converted") -> None:
        """Raise unless `X` was encoded as this schema would."""
        other = X.schema
        self._check(X.shape[1], X.source.identity, other.names)
        if (other.conversions, other.categorical) != (self.conversions, self.categorical):
            raise ValueError(
                "X was prepared with other categories or origins than the model. Use model.encode(X)."
            )
        if self.times is not None and other.times is not None:
            for j, _ in (*self.times, *other.times):
                self.check_kind(j, repr(self.name(j)), dict(other.times).get(j, "numbers"))

    def check_kind(self, feature: int, name: str, kind: str) -> None:
        """Raise if a feature held one kind of time in training and holds another thing, or the reverse."""
        then = dict(self.times or ()).get(feature)
        if self.times is None or kind == then or (then is None and kind in ("numbers", "text")):
            return
        cure = "Convert it as it was converted for training."
        if {then, kind} == {columns.DATES, columns.ZONED_DATES}:
            cure = (
                "Give it the zone that its clocks were in, as with .dt.tz_localize(zone)."
                if kind == columns.DATES
                else "Convert it to the zone of the training data, and then remove the zone."
            )
        then = then or ("categories" if feature in self.categorical else "numbers")
        raise ValueError(f"Column {name} of X held {then} in training, but holds {kind} now. {cure}")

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
        needs = {j: "count its times in microseconds" for j, _ in self.times or ()}
        for j, _ in self.conversions:
            needs[j] = (
                "code its categories" if j in self.categorical else "keep apart values that float32 merges"
            )
        for j, need in needs.items():
            raise ValueError(
                f"Column {self.name(j)} is converted on the host to {need}, so X cannot be traced. "
                "Call model.encode(X) outside jit, and pass its result in."
            )


class Converted:
    """Features that are already converted under a schema, and so can pass through `jit`."""

    source: Source
    schema: Schema

    @property
    def shape(self) -> tuple[int, int]:
        """`(rows, features)`."""
        return self.source.shape


class Encoded(Converted, PyTree, pickled_as="Encoded"):
    """Converted features with no index, as `Model.encode` gives them."""

    source: Source
    schema: Schema = static()


def infer(X: Any, categorical: Iterable[Any] | None = None) -> Converted:
    """Read training features. A frame's text and category columns are categorical without being named."""
    if isinstance(X, Converted):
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
    require_unique(names)
    declared = positions(categorical, width, names)
    if isinstance(X, Source):
        if declared:
            raise ValueError("categorical= needs X as an array or a frame.")
        return Encoded(X, Schema(width, X.identity, times=()))
    if is_traced(X):
        schema = Schema(width, categorical=declared, categories=TRACED_CATEGORIES * bool(declared), times=())
        return Encoded(Matrix(X), schema)

    X = unwrapped(X)
    counts: dict[int, int] = {}
    conversions: dict[int, Categories | Shift] = {}
    times: dict[int, str] = {}
    table = on_host_if_inexact(X)
    suspects, beyond = screen(table, names)
    for j in sorted({*declared, *suspects}):
        column = columns.read_column(table, j, names)
        if column.time_kind:
            times[j] = column.time_kind
        if j in declared and _holds_plain_codes(column):
            counts[j] = int(column.values.max(initial=0)) + 1
        elif j in declared or column.is_category or (columns.is_frame(X) and not column.is_numeric):
            if j not in declared and not column.is_category:
                require_categories(column)
            columns.require_finite(column.values, column.name)
            conversions[j] = levels = Categories.of(column)
            counts[j] = len(levels.levels)
        elif shift := shift_for(column.numbers(), jnp.result_type(float)):
            conversions[j] = shift
    # Rounded up, so that folds that lack a rare category can share compiled code.
    categories = max(counts.values()) | 7 if counts else 0
    schema = Schema(
        width,
        names=names,
        categorical=tuple(counts),
        categories=categories,
        conversions=tuple(conversions.items()),
        dates=tuple(j for j, kind in times.items() if kind in (columns.DATES, columns.ZONED_DATES)),
        times=tuple(times.items()),
    )
    return Encoded(_convert(X, schema, names, beyond), schema)


def _holds_plain_codes(column: columns.Column) -> bool:
    """Whether the values can serve as their own codes, so that the model can take traced X."""
    plain = column.is_numeric and not column.is_category
    return plain and bool(is_category_code(column.values.astype(float), _MAX_PLAIN_CODE).all())


def _convert(X: Any, schema: Schema, names: Names, beyond: bool) -> Source:
    """A table as a source. An array is copied only to convert it, or if it is `beyond` the float range."""
    conversions, real = dict(schema.conversions), jnp.result_type(float)

    def converted(j: int) -> np.ndarray:
        column = columns.read_column(X, j, names)
        if len(column.values):  # a column with every value missing can be of any type
            schema.check_kind(j, column.name, column.kind)
        return clipped(conversions[j].apply(column) if j in conversions else column.fill(column.numbers()))

    if not holds_numbers(X):
        matrix = np.empty(X.shape, real, order="F")
        for j in range(X.shape[1]):
            matrix[:, j] = converted(j)
        return Matrix(matrix)

    pending = sorted({*conversions, *dict(schema.times or ())})
    if columns.is_sparse(X):
        cells = clipped(X)
        with warnings.catch_warnings(action="ignore"):  # SciPy finds the few new cells inefficient
            for j in pending:
                cells[:, [j]] = converted(j)[:, None]
        cells.sum_duplicates()
        return Sparse.of(cells)
    with eagerly():
        if pending:
            matrix = clipped(np.asarray(X))
            for j in pending:
                matrix[:, j] = converted(j)
            return Matrix(jax.device_put(matrix, X.sharding) if getattr(X, "committed", False) else matrix)
        # JAX would wrap 64-bit integers around to 32 bits.
        wide_integers = isinstance(X, np.ndarray) and X.dtype.kind in "iu" and X.dtype.itemsize == 8
        return Matrix(clipped(X) if beyond else X.astype(real) if wide_integers else X)
