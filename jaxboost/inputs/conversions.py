"""Conversions on the host, for columns that cannot go to the device as they are."""

import dataclasses
import math

import numpy as np

from jaxboost.inputs.columns import Column

MAX_CATEGORIES = 2**16 - 1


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

    def apply(self, column: Column) -> np.ndarray:
        if len(column.values) and self.levels and isinstance(self.levels[0], str) == column.is_numeric:
            then, now = ("text", "numbers") if column.is_numeric else ("numbers", "text")
            raise ValueError(f"Column {column.name} of X held {then} in training, but holds {now} now.")
        codes = {level: code for code, level in enumerate(self.levels)}
        return column.fill(np.array([codes.get(value, np.nan) for value in column.values.tolist()], float))


@dataclasses.dataclass(frozen=True)
class Shift:
    """`(x - origin) * scale`, then, if there are `knots`, the interpolated rank among them."""

    origin: int | float
    scale: float
    knots: tuple[float, ...] = ()

    def apply(self, column: Column) -> np.ndarray:
        return column.fill(self.forward(column.numbers()))

    def forward(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind in "iu" and isinstance(self.origin, int):
            # Identifiers outgrow float64 too, so subtract the high and low halves apart.
            high, low = np.divmod(values.astype(np.uint64 if values.dtype.kind == "u" else np.int64), 2**32)
            shifted = (high.astype(float) - (self.origin >> 32)) * 2**32 + (
                low.astype(float) - self.origin % 2**32
            )
            shifted = shifted * self.scale
        else:
            with np.errstate(over="ignore"):
                shifted = values.astype(float) * self.scale - self.origin * self.scale
        return np.interp(shifted, self.knots, np.arange(len(self.knots))) if self.knots else shifted

    def restore(self, converted: np.ndarray) -> np.ndarray:
        """Converted values, such as thresholds, in the column's own units, as float64."""
        shifted = np.asarray(converted, float)
        if self.knots:
            shifted = np.interp(shifted, np.arange(len(self.knots)), self.knots, left=-np.inf)
        with np.errstate(over="ignore"):
            return shifted / self.scale + self.origin


def might_flatten(low: np.ndarray, high: np.ndarray, rows: int, dtype: np.dtype) -> np.ndarray:
    """A quick screen, from each column's range, for columns whose values `dtype` may merge."""
    info, low, high = np.finfo(dtype), low.astype(float), high.astype(float)
    size = np.maximum(np.abs(low), np.abs(high))
    crowded = high / 2 - low / 2 < size * (4 * min(rows, 2**18) * float(info.eps))
    return (
        (size * float(info.eps) > 2)
        | ((size > 0) & (size < float(info.tiny) * 1e10))
        | (crowded & (low < high))
    )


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
