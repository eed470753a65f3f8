"""Columns as people hold them: in pandas or polars frames, or in arrays of mixed objects."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Column:
    """The values that are present, in their own type, and which rows are missing."""

    name: str
    values: np.ndarray
    missing: np.ndarray
    is_category: bool = False  # whether its container declares it so

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"

    def numbers(self) -> np.ndarray:
        """The present values as numbers. Text is parsed, as NumPy would."""
        if self.is_numeric:
            return self.values
        try:
            return self.values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {self.name} of X is not numeric ({error}). Convert it, or declare it categorical."
            ) from None

    def fill(self, present: np.ndarray) -> np.ndarray:
        """A whole float64 column with `present` in the rows that are not missing, and NaN in the rest."""
        whole = np.full(len(self.missing), np.nan)
        whole[~self.missing] = present
        return whole


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "dtypes")


def frame_names(X: Any) -> tuple[str, ...] | None:
    """A frame's column names, if they are all text."""
    return tuple(map(str, X.columns)) if is_frame(X) and all(isinstance(c, str) for c in X.columns) else None


def read_column(X: Any, j: int) -> Column:
    """Column `j` of a frame, a NumPy matrix or a SciPy CSC matrix."""
    if not is_frame(X):
        values = X[:, [j]].toarray()[:, 0] if hasattr(X, "toarray") else X[:, j]
        missing = is_missing(values)
        return Column(str(j), _plain(values[~missing], str(j)), missing)
    if hasattr(X, "iloc"):
        series = X.iloc[:, j]
        missing, values = series.isna().to_numpy(), series.dropna()
        if getattr(series.dtype, "tz", None) is not None:
            values = values.dt.tz_convert(None)
    else:
        series = X.to_series(j)
        series = series.fill_nan(None) if series.dtype.is_float() else series
        missing, values = series.is_null().to_numpy(), series.drop_nulls()
    name = repr(series.name)
    is_category = str(series.dtype).lower().startswith(("categor", "enum", "dictionary"))
    return Column(name, _plain(np.asarray(values.to_numpy()), name), missing, is_category)


def is_missing(values: np.ndarray) -> np.ndarray:
    """Where `values` holds NaN, NaT, None or pandas' NA."""
    if values.dtype != object:
        return values != values
    # NA compared with itself is neither True nor False, but NA.
    flags = [
        value is None or not isinstance(same := value == value, bool | np.bool_) or not same
        for value in values.flat
    ]
    return np.array(flags, bool).reshape(values.shape)


def _plain(values: np.ndarray, name: str) -> np.ndarray:
    """Times as microseconds, and objects as numbers if they all are numbers, else as text."""
    if values.dtype == object:
        kinds = set(map(type, values))
        if any(issubclass(kind, str | bytes) for kind in kinds):
            return values.astype(str).astype(object)
        if kinds and all(hasattr(kind, "toordinal") for kind in kinds):
            values = values.astype("datetime64[us]")
        elif all(issubclass(kind, int | np.integer) for kind in kinds) and all(
            abs(v) < 2**63 for v in values
        ):
            return values.astype(np.int64)
        else:
            return values.astype(np.float64)
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]").astype(np.int64)
    if values.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: column {name} of X. Pass its real and imaginary parts."
        )
    return values.astype(str).astype(object) if values.dtype.kind in "SU" else values
