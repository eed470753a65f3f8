"""Columns as people hold them: in pandas or polars frames, or in arrays of mixed objects."""

import dataclasses
import datetime
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Column:
    """The values that are present, as numbers or as text, and which rows are missing."""

    name: str
    values: np.ndarray
    missing: np.ndarray
    is_category: bool = False  # whether its container declares it so
    is_date: bool = False  # whether the values are microseconds since 1970

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"

    def numbers(self) -> np.ndarray:
        """The present values as numbers. Text is parsed, as NumPy would."""
        if self.is_numeric:
            return self.values
        try:
            return self.values.astype(np.float64)
        except ValueError as error:
            raise ValueError(
                f"Column {self.name} of X is not numeric ({error}). Convert it, or declare it categorical."
            ) from None

    def fill(self, present: np.ndarray) -> np.ndarray:
        """A whole float64 column with `present` in the rows that are not missing, and NaN in the rest."""
        whole = np.full(len(self.missing), np.nan)
        whole[~self.missing] = present
        return whole


def is_frame(X: Any) -> bool:
    """Whether `X` is a pandas or a polars frame. Neither library is imported to find out."""
    return hasattr(X, "to_numpy") and hasattr(type(X), "columns") and hasattr(type(X), "dtypes")


def is_pandas(frame: Any) -> bool:
    return hasattr(frame, "iloc")


def is_sparse(X: Any) -> bool:
    return hasattr(type(X), "tocsc")


def read_column(X: Any, j: int) -> Column:
    """Column `j` of a frame, a matrix or a SciPy CSC matrix."""
    if not is_frame(X):
        values = X[:, [j]].toarray()[:, 0] if is_sparse(X) else np.asarray(X)[:, j]
        missing = is_missing(values)
        return _column(str(j), values[~missing], missing, False)
    if is_pandas(X):
        series = X.iloc[:, j]
        missing = np.asarray(series.array.isna())
        present = series.array[~missing]
        present = present.to_timestamp() if str(series.dtype).startswith("period") else present
        values = np.asarray(present.tz_convert(None) if getattr(series.dtype, "tz", None) else present)
    else:
        series = X.to_series(j)
        series = series.fill_nan(None) if series.dtype.is_float() else series
        missing, values = series.is_null().to_numpy(), series.drop_nulls().to_numpy()
    name = repr(series.name)
    is_category = str(series.dtype).lower().startswith(("categor", "enum", "dictionary"))
    return _column(name, values, missing, is_category)


def is_missing(values: np.ndarray) -> np.ndarray:
    """Where `values` holds NaN, NaT, None or pandas' NA."""
    if values.dtype != object:
        return values != values
    return np.array([_is_missing(value) for value in values.flat], bool).reshape(values.shape)


def _is_missing(value: Any) -> bool:
    same = value == value
    if isinstance(same, bool | np.bool_):
        return value is None or not same
    return same is value  # NA compared with itself is neither True nor False, but NA


def _column(name: str, values: np.ndarray, missing: np.ndarray, is_category: bool) -> Column:
    if values.ndim != 1 or values.dtype.names:
        raise ValueError(f"Column {name} of X holds several values in each row. Give each its own column.")
    if values.dtype == object:
        values = _typed(values, name, is_category)
    return Column(name, _plain(values, name), missing, is_category, values.dtype.kind == "M")


def _plain(values: np.ndarray, name: str) -> np.ndarray:
    """Values as numbers, with times in microseconds whatever their unit, or else as `str` objects."""
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]").astype(np.int64)
    if values.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: column {name} of X. Pass its real and imaginary parts."
        )
    if values.dtype.kind in "SUT":
        return _as_text(values)
    return values.astype(np.float64) if values.dtype.kind == "V" else values  # bfloat16 and its kin


def _typed(objects: np.ndarray, name: str, is_category: bool) -> np.ndarray:
    """Objects in the NumPy type that holds them all. One piece of text makes them all text."""
    kinds = set(map(type, objects))

    def all_are(*bases: type) -> bool:
        return bool(kinds) and all(issubclass(kind, bases) for kind in kinds)

    if kinds == {str}:
        return objects
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return _as_text(objects)
    if all_are(datetime.date, np.datetime64):
        return np.array([_in_utc(time) for time in objects], "datetime64[us]")
    if all_are(datetime.timedelta, np.timedelta64):
        return objects.astype("timedelta64[us]")
    if all_are(int, np.integer):
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= objects.min() and objects.max() <= np.iinfo(dtype).max:
                return objects.astype(dtype)
    try:
        return np.array([float(value) for value in objects])
    except TypeError as error:
        if is_category:  # such as the intervals of `pandas.cut`
            return _as_text(objects)
        raise TypeError(f"Column {name} of X must hold numbers, times or text: {error}.") from None


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.array([v.decode("latin-1") if isinstance(v, bytes) else str(v) for v in values], object)


def _in_utc(time: Any) -> Any:
    return time.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(time, "tzinfo", None) else time
