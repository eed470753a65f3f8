"""Conversions on the host, for columns that cannot go to the device as they are."""

import dataclasses
import functools
import math

import numpy as np

from jaxboost.inputs.columns import Column

MAX_CATEGORIES = 2**16 - 1

_SAMPLED_ROWS = 64
_NEARLY_DENORMAL = 1e-20


@dataclasses.dataclass(frozen=True)
class Categories:
    """A category's code is its place in `levels`. One that is not there counts as missing."""

    levels: tuple[str | int | float, ...]

    @classmethod
    def of(cls, column: Column) -> "Categories":
        levels = sorted(set(column.values.tolist()))
        if len(levels) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {column.name} of X has {len(levels):,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}. Drop it if it is an identifier, or group its rare values."
            )
        return cls(tuple(levels))

    @functools.cached_property
    def _codes(self) -> dict[str | int | float, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def apply(self, column: Column) -> np.ndarray:
        """`[rows]` codes, with NaN for a missing or unknown category."""
        values, codes = column.values.tolist(), self._codes
        if values and self.levels and isinstance(self.levels[0], str) == column.is_numeric:
            values = list(map(str, values))  # a few rows of a mixed column may all be numbers
            if not all(value in codes for value in values):
                then, now = ("text", "numbers") if column.is_numeric else ("numbers", "text")
                raise ValueError(f"Column {column.name} of X held {then} in training, but holds {now} now.")
        return column.fill(np.array([codes.get(value, np.nan) for value in values], float))


@dataclasses.dataclass(frozen=True)
class Shift:
    """`(x - origin) * scale`, then, if there are `knots`, the interpolated rank among them."""

    origin: int | float
    scale: float
    knots: tuple[float, ...] = ()

    @functools.cached_property
    def _ranking(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.knots), np.arange(len(self.knots), dtype=float)

    def apply(self, column: Column) -> np.ndarray:
        """`[rows]` converted values, with NaN for a missing one."""
        values = column.numbers()
        if len(values) and values.dtype.kind == "f" and self._is_lost_in(values.dtype):
            raise ValueError(
                f"Column {column.name} of X comes as {values.dtype}, which merges values that were apart in "
                "training. Pass it in its original type, or pass model.encode(X) into jit."
            )
        return column.fill(self.forward(values))

    def _is_lost_in(self, dtype: np.dtype) -> bool:
        """Whether values of a floating type have already lost what this conversion is there to keep."""
        if dtype.itemsize > 4:
            return float(self.origin) != self.origin
        # Of the columns that were float32 in training, only those with denormals are converted.
        landmarks = np.append(self._ranking[0], float(self.origin))
        with np.errstate(over="ignore"):
            return abs(self.origin) > _NEARLY_DENORMAL or bool((landmarks.astype(dtype) != landmarks).any())

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Values in the column's own units, converted, as float64."""
        with np.errstate(over="ignore"):
            if values.dtype.kind in "iu" and isinstance(self.origin, int):
                # Identifiers outgrow float64 too, so subtract the high and low halves apart.
                high, low = np.array(np.divmod(values.astype(f"{values.dtype.kind}8"), 2**32), float)
                origin_high, origin_low = divmod(self.origin, 2**32)
                shifted = ((high - origin_high) * 2**32 + (low - origin_low)) * self.scale
            else:
                shifted = values.astype(float) * self.scale - self.origin * self.scale
        return np.interp(shifted, *self._ranking) if self.knots else shifted

    def restore(self, converted: np.ndarray) -> np.ndarray:
        """Converted values, such as thresholds, in the column's own units, as float64."""
        shifted = np.asarray(converted, float)
        if self.knots:
            knots, ranks = self._ranking
            # A split of missing values from all others has its threshold beyond the ranks.
            inside = np.interp(shifted, ranks, knots, left=-np.inf)
            shifted = np.where(shifted >= len(knots), np.inf, inside)
        with np.errstate(over="ignore"):
            return shifted / self.scale + self.origin


def range_might_flatten(low: np.ndarray, high: np.ndarray, rows: int, dtype: np.dtype) -> np.ndarray:
    """`[features]`: a quick screen, from each column's range, for values that `dtype` may merge."""
    size = np.maximum(np.abs(low.astype(float)), np.abs(high.astype(float)))
    minute = (size > 0) & (size < _NEARLY_DENORMAL)
    if low.dtype.kind == "f" and low.dtype.itemsize <= dtype.itemsize:  # only denormals can be lost
        return minute
    spacing = size * float(np.finfo(dtype).eps)
    crowded = (low < high) & (high / 2 - low / 2 < spacing * 4 * min(rows, 2**18))
    return minute | (spacing > 1) | (crowded & (low.dtype.kind == "f"))


def sample_flattens(X: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`[features]`: whether `dtype` merges any of a few rows. One outlier can hide that from the range."""
    if X.dtype.kind != "f" or X.dtype.itemsize <= dtype.itemsize:
        return np.zeros(X.shape[1], bool)
    sample = np.sort(X[:: -(-len(X) // _SAMPLED_ROWS)].T)
    with np.errstate(over="ignore"):
        rounded = sample.astype(dtype)
    return ((rounded[:, 1:] == rounded[:, :-1]) & (sample[:, 1:] != sample[:, :-1])).any(1)


def keep_distinctions(values: np.ndarray, dtype: np.dtype) -> Shift | None:
    """The simplest conversion that lets `dtype` tell a column's values apart, or None if it can already.

    Whole numbers, such as timestamps and identifiers, must all stay apart. Measurements may lose
    a few neighbours to rounding, as any long column does.
    """
    distinct, info = np.unique(values), np.finfo(dtype)
    if not len(distinct):
        return None

    def lost(converted: np.ndarray) -> float:
        if float(np.abs(converted).max()) > float(info.max):
            return 1.0
        rounded = np.where(np.abs(converted) < float(info.tiny), 0, converted).astype(dtype)
        return float((rounded[1:] == rounded[:-1]).sum()) / max(len(distinct) - 1, 1)

    whole = bool((distinct == np.round(distinct)).all()) if distinct.dtype.kind == "f" else True
    before = lost(distinct.astype(float))
    if before <= (0 if whole else 0.1):
        return None
    origin = distinct[len(distinct) // 2].item()
    origin = int(origin) if whole and abs(origin) < 2**63 else origin
    reach = float(np.abs(Shift(origin, 0.25).forward(distinct)).max())
    scale = 1.0 if 1e-9 < reach < 1e18 else math.ldexp(1, min(-math.frexp(reach)[1], 1000))
    shifted = Shift(origin, scale).forward(distinct)
    if lost(shifted) <= (0 if whole else before / 10):
        return Shift(origin, scale)
    if not whole and before < 0.5:
        return None
    if distinct.dtype.kind == "f":  # already exact in float64, which an origin could spoil
        return Shift(0, 1.0, tuple(distinct.astype(float).tolist()))
    return Shift(origin, scale, tuple(np.unique(shifted).tolist()))
