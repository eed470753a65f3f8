"""Columns as people hold them: in pandas or polars frames, or in arrays of mixed objects."""

import dataclasses
import datetime
import decimal
from typing import Any

import numpy as np

DATES, ZONED_DATES = "dates without a time zone", "dates with a time zone"
DURATIONS, TIMES_OF_DAY = "durations", "times of day"
TIME_KINDS = (DATES, ZONED_DATES, DURATIONS, TIMES_OF_DAY)
"""The kinds of time, all read as microseconds. Saved files hold these words."""


@dataclasses.dataclass(frozen=True)
class Column:
    """The values that are present, as numbers or as text, and which rows are missing."""

    name: str
    values: np.ndarray
    missing: np.ndarray
    is_category: bool = False  # whether its container declares it so
    time_kind: str | None = None  # one of `TIME_KINDS`

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"

    @property
    def kind(self) -> str:
        """What the column holds, in the words of an error message."""
        return self.time_kind or ("numbers" if self.is_numeric else "text")

    def numbers(self) -> np.ndarray:
        """The present values as numbers, which must be finite. Text is parsed, as NumPy would."""
        try:
            numbers = self.values if self.is_numeric else self.values.astype(np.float64)
        except ValueError as error:
            raise ValueError(
                f"Column {self.name} of X is not numeric ({error}). Convert it, or declare it categorical."
            ) from None
        require_finite(numbers, self.name)
        return numbers

    def fill(self, present: np.ndarray) -> np.ndarray:
        """A whole float64 column with `present` in the rows that are not missing, and NaN in the rest."""
        whole = np.full(len(self.missing), np.nan)
        whole[~self.missing] = present
        return whole


def require_finite(values: np.ndarray, name: str) -> None:
    """Raise if the values of a column are floats and one is infinite."""
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError(
            f"Column {name} of X holds an infinite value (inf). Use a finite one, or NaN for missing."
        )


def is_frame(X: Any) -> bool:
    """Whether `X` is a pandas or a polars frame. Neither library is imported to find out."""
    return hasattr(X, "to_numpy") and hasattr(type(X), "columns") and hasattr(type(X), "dtypes")


def is_pandas(frame: Any) -> bool:
    return hasattr(frame, "iloc")


def is_wide_integer(dtype: Any) -> bool:
    """Whether a polars type is one of the 128-bit integers, which NumPy lacks."""
    return str(dtype) in ("Int128", "UInt128")


def is_sparse(X: Any) -> bool:
    return hasattr(type(X), "tocsc")


def column_name(j: int, names: tuple[str, ...] | None) -> str:
    """How an error message calls column `j`."""
    return str(j) if names is None else repr(names[j])


def read_column(X: Any, j: int, names: tuple[str, ...] | None) -> Column:
    """Column `j` of a frame, or of a matrix or a SciPy CSC matrix whose columns may have had `names`."""
    if not is_frame(X):
        values = X[:, [j]].toarray()[:, 0] if is_sparse(X) else np.asarray(X)[:, j]
        missing = is_missing(values)
        return _column(column_name(j, names), values[~missing], missing, False, False)
    if is_pandas(X):
        series = X.iloc[:, j]
        missing = np.asarray(series.array.isna())
        present = series.array[~missing]
        present = present.to_timestamp() if str(series.dtype).startswith("period") else present
        zoned = getattr(series.dtype, "tz", None) is not None
        values = np.asarray(present.tz_convert(None) if zoned else present)
    else:
        series = X.to_series(j)
        series = series.fill_nan(None) if series.dtype.is_float() else series
        missing, present = series.is_null().to_numpy(), series.drop_nulls()
        zoned = getattr(series.dtype, "time_zone", None) is not None
        values = np.array(present.to_list(), object) if is_wide_integer(series.dtype) else present.to_numpy()
    is_category = str(series.dtype).lower().startswith(("categor", "enum", "dictionary"))
    return _column(repr(series.name), values, missing, is_category, zoned)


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


def _column(name: str, values: np.ndarray, missing: np.ndarray, is_category: bool, zoned: bool) -> Column:
    if values.ndim != 1 or values.dtype.names:
        raise ValueError(f"Column {name} of X holds several values in each row. Give each its own column.")
    time_kind = None
    if values.dtype == object:
        values, time_kind = _read_times(values, name) or (_typed(values, name, is_category), None)
    time_kind = time_kind or {"M": ZONED_DATES if zoned else DATES, "m": DURATIONS}.get(values.dtype.kind)
    return Column(name, _plain(values, name), missing, is_category, time_kind)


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


def _all_are(objects: np.ndarray, *bases: type) -> bool:
    return len(objects) > 0 and all(isinstance(value, bases) for value in objects)


def _read_times(objects: np.ndarray, name: str) -> tuple[np.ndarray, str] | None:
    """Objects that are all times of one kind as a NumPy array, and that kind."""
    if _all_are(objects, datetime.timedelta, np.timedelta64):
        return objects.astype("timedelta64[us]"), DURATIONS
    if _all_are(objects, datetime.time):
        if any(time.tzinfo for time in objects):
            raise ValueError(f"Column {name} of X holds times of day with a zone. Remove it, or add dates.")
        seconds = np.array([(time.hour * 60 + time.minute) * 60 + time.second for time in objects], np.int64)
        return seconds * 10**6 + [time.microsecond for time in objects], TIMES_OF_DAY
    if _all_are(objects, datetime.date, np.datetime64):
        zoned = {getattr(time, "tzinfo", None) is not None for time in objects}
        if len(zoned) > 1:
            raise ValueError(f"Column {name} of X mixes dates with and without a time zone. Give all a zone.")
        dates = np.array([_in_utc(time) for time in objects], "datetime64[us]")
        return dates, ZONED_DATES if True in zoned else DATES
    return None


def _typed(objects: np.ndarray, name: str, is_category: bool) -> np.ndarray:
    """Objects in the NumPy type that holds them all. One piece of text makes them all text."""
    kinds = set(map(type, objects))
    if kinds == {str}:
        return objects
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return _as_text(objects)
    if _all_are(objects, bool, np.bool_):
        return objects.astype(bool)
    if kinds == {decimal.Decimal} and all(x.is_finite() and x == x.to_integral_value() for x in objects):
        return _whole_numbers(np.array(list(map(int, objects)), object), name)  # as databases give ids
    if _all_are(objects, int, np.integer):
        return _whole_numbers(objects, name)
    try:
        return np.array([float(value) for value in objects])
    except TypeError as error:
        if is_category:  # such as the intervals of `pandas.cut`
            return _as_text(objects)
        raise TypeError(f"Column {name} of X must hold numbers, times or text: {error}.") from None


def _whole_numbers(objects: np.ndarray, name: str) -> np.ndarray:
    """Integer objects in a 64-bit type that keeps them apart."""
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= objects.min() and objects.max() <= np.iinfo(dtype).max:
            return objects.astype(dtype)
    rounded = objects.astype(float)
    if len(np.unique(rounded)) < len(set(objects)):
        raise ValueError(
            f"Column {name} of X holds whole numbers that 64 bits cannot keep apart. Subtract an origin "
            "from it, convert it to floats, or drop it if it is an identifier."
        )
    return rounded


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.array([v.decode("latin-1") if isinstance(v, bytes) else str(v) for v in values], object)


def _in_utc(time: Any) -> Any:
    return time.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(time, "tzinfo", None) else time
