"""Conversions on the host, for columns that cannot go to the device as they are."""

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxboost._core.names import Record
from jaxboost._inputs.columns import Column
from jaxboost._inputs.text import meaning, spelling

MAX_CATEGORIES = 2**16 - 1
NEARLY_DENORMAL = 1e-20

_COMPARISONS: tuple[Callable[[Any], Any], ...] = (str, spelling, meaning)  # ever looser


@dataclasses.dataclass(frozen=True)
class Categories(Record, saved_as="Categories"):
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
class Shift(Record, saved_as="Shift"):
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
            return abs(self.origin) > NEARLY_DENORMAL or bool((landmarks.astype(dtype) != landmarks).any())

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
