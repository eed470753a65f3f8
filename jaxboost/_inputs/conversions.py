"""Conversions on the host, for columns that cannot go to the device as they are."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxboost._inputs.columns import Column
from jaxboost._inputs.text import meaning, spelling

MAX_CATEGORIES = 2**16 - 1

_COMPARISONS: tuple[Callable[[Any], Any], ...] = (str, spelling, meaning)  # ever looser
_SAMPLED_ROWS = 64
_NEARLY_DENORMAL = 1e-20


@dataclasses.dataclass(frozen=True)
class Categories:
    """A category's code is its place in `levels`. One that is not there in any spelling counts as missing.

    Attributes:
        levels: the categories. One that training spelled in several ways has the commonest.
        aliases: the other spellings that training saw, each with its code. It is None in a model from
            version 1 of the file format, which matches text exactly.
    """

    levels: tuple[str | int | float, ...]
    aliases: tuple[tuple[str, int], ...] | None = dataclasses.field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, column: Column) -> "Categories":
        counts, groups = collections.Counter(column.values.tolist()), collections.defaultdict(list)
        for value in sorted(counts, key=lambda value: (-counts[value], value)):
            groups[value if column.is_numeric else spelling(value)].append(value)
        levels = [groups[key] for key in sorted(groups)]
        if len(levels) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {column.name} of X has {len(levels):,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}. Drop it if it is an identifier, or group its rare values."
            )
        aliases = tuple((alias, code) for code, group in enumerate(levels) for alias in group[1:])
        return cls(tuple(group[0] for group in levels), aliases)

    @functools.cached_property
    def _codes(self) -> dict[str | int | float, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @functools.cached_property
    def _similar(self) -> list[dict[Any, list[int]]]:
        """For each of `_COMPARISONS`, the codes of the levels that have each of its results."""
        tables: list[dict[Any, list[int]]] = [{} for _ in _COMPARISONS]
        for key, table in zip(_COMPARISONS, tables, strict=True):
            for code, level in enumerate(self.levels):
                table.setdefault(key(level), []).append(code)
        return tables

    def apply(self, column: Column) -> np.ndarray:
        """`[rows]` codes, with NaN for a missing or unknown category."""
        values = column.values.tolist()
        codes = {value: self._codes.get(value, np.nan) for value in dict.fromkeys(values)}
        retyped = bool(self.levels) and isinstance(self.levels[0], str) == column.is_numeric
        if retyped or (self.aliases is not None and not column.is_numeric):
            for value in [value for value in codes if value not in self._codes]:
                codes[value] = self._respelled(value, column, retyped)
        return column.fill(np.array([codes[value] for value in values], float))

    def _respelled(self, value: Any, column: Column, retyped: bool) -> float:
        """The code of the one level that `value` is another spelling of, or NaN."""
        found = (table.get(key(value)) for key, table in zip(_COMPARISONS, self._similar, strict=True))
        codes: list[int] = next(filter(None, found), [])
        if len(codes) > 1:
            raise ValueError(
                f"Column {column.name} of X holds {value!r}, which could be any of the categories "
                f"{[self.levels[code] for code in codes]}. Write it as in training."
            )
        if retyped and not codes:  # a few rows of a mixed column may all be numbers, but these are others
            raise ValueError(
                f"Column {column.name} of X held {'text' if column.is_numeric else 'numbers'} in training, "
                f"but holds {column.kind} now, such as {value!r}. Pass it in its original type."
            )
        return codes[0] if codes else np.nan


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
        if self.scale * float(np.finfo(dtype).smallest_subnormal) > 1:  # every value has become zero
            return True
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

    # Every very large float is a whole number, but none of them counts anything.
    sizes = np.abs(distinct.astype(float))
    whole = distinct.dtype.kind != "f" or bool(sizes.max() <= 2**64 and (sizes == np.round(sizes)).all())
    allowed, before = 0 if whole else 0.1, lost(distinct.astype(float))
    underflows = sizes.max() < _NEARLY_DENORMAL and ((sizes > 0) & (sizes < 4 * float(info.tiny))).any()
    if underflows or sizes.max() > float(info.max):
        # With no origin, values round as they would at an ordinary scale, and give the same trees.
        scaling = Shift(0, _inverse_power_of_two(sizes.max()))
        if lost(scaling.forward(distinct)) <= allowed:
            return scaling
    if before <= allowed:
        return None
    origin = distinct[len(distinct) // 2].item()
    origin = int(origin) if whole and abs(origin) < 2**63 else origin
    reach = float(np.abs(Shift(origin, 0.25).forward(distinct)).max())
    scale = 1.0 if 1e-9 < reach < 1e18 else _inverse_power_of_two(reach)
    shifted = Shift(origin, scale).forward(distinct)
    if lost(shifted) <= (0 if whole else before / 10):
        return Shift(origin, scale)
    if not whole and before < 0.5:
        return None
    if distinct.dtype.kind == "f":  # already exact in float64, which an origin could spoil
        return Shift(0, 1.0, tuple(distinct.astype(float).tolist()))
    return Shift(origin, scale, tuple(np.unique(shifted).tolist()))


def _inverse_power_of_two(size: float) -> float:
    """The power of two that scales `size` to just under 1."""
    return math.ldexp(1, min(-math.frexp(size)[1], 1000))
