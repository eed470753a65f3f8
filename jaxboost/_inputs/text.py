"""Columns of text: whether their values can serve as categories, and which spellings mean the same."""

import collections
import decimal
import re
import unicodedata
from typing import Any

from jaxboost._inputs.columns import Column

# The patterns only recognise values. What "1.234" or "01/02/2024" means is for the user to say.
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|(?:19|20)\d\d-(?:0\d|1[0-2])"
    rf"|(?:\w+, )?(?:\d\d?[- ]{_MONTH}[- ]|{_MONTH}[- ](?:\d\d?,? )?)\d\d(?:\d\d)?)(?:[ T].*)?"
)
_SIGN = r"(?:[A-Z]{1,2}(?=\$))?[^\w#]*+"
_CURRENCY = r"(?:[A-Z]{3} |Rs\.? ?|kr\.? ?)"
_NUMBER = r"\d++(?:[,.'\u2019 ]\d{3}\b|,\d\d(?=,))*+(?:[.,]\d++)?+(?:[eE][-+]?\d+)?+"
_UNIT = r"(?:[^\d.,-]\D{0,15}+|[.-])?"
_QUANTITY = rf"{_SIGN}(?:{_NUMBER}(?:[^\d.,-]\D{{0,7}}+)){{0,3}}{_NUMBER}{_UNIT}"  # also "1h 30m" and "9:30"
_FRACTION = rf"(?=\D*\d+[.,]\d){_CURRENCY}?{_SIGN}{_NUMBER}{_UNIT}"

_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?")
_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+")

_FEW_LEVELS, _MANY_LEVELS = 12, 32
_MIN_ROWS_A_LEVEL = 4
_MAX_UNITS = 4
_MIN_LONE_QUANTITIES = 5
_KEEP = "If its values really are categories, give it a category type or declare it categorical."


_TO_DATES = "Convert it to dates, as with pd.to_datetime or .str.to_datetime()."
_TO_NUMBERS = "Convert it to numbers, with no units and with NaN for missing values."
# Ways to write values that have an order, which categories would lose: the pattern, what it stands for,
# how many recurring values are still taken for categories (as price tiers are), and the cure.
_FORMS = (
    (re.compile(_DATE), "dates", 4, _TO_DATES),
    (re.compile(_FRACTION), "numbers", _FEW_LEVELS, _TO_NUMBERS),
    (re.compile(_QUANTITY), "numbers", _MANY_LEVELS, _TO_NUMBERS),
)


def spelling(value: Any) -> str:
    """A value as text, without the differences that never matter: spaces, and "2.0" for "2"."""
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    whole = _WHOLE_WITH_POINT.fullmatch(text)
    return whole[1] if whole else text


def meaning(value: Any) -> str | decimal.Decimal:
    """What is left of a value after any reader or spreadsheet: its number, or else its text without case."""
    text = _caseless(spelling(unicodedata.normalize("NFKC", str(value))))
    return decimal.Decimal(text) if _NUMERAL.fullmatch(text) else text


def _caseless(text: str) -> str:
    text = text.casefold()
    return {"false": "0", "true": "1"}.get(text, text)


def require_categories(column: Column) -> None:
    """Raise unless a column of text that nobody declared categorical can generalise as categories."""
    counts: collections.Counter[str] = collections.Counter()
    for value, count in collections.Counter(column.values.tolist()).items():
        counts[spelling(value)] += count
    fault = _as_quantities(counts) or _as_identifiers(counts) or _in_two_cases(counts)
    if fault:
        raise ValueError(f"Column {column.name} of X {fault}")


def _as_quantities(counts: collections.Counter[str]) -> str | None:
    for pattern, noun, most_levels, cure in _FORMS:
        found = list(filter(pattern.fullmatch, counts))
        found = _in_common_units(found) if noun == "numbers" else found
        others = sorted(counts.keys() - set(found))
        # The share of rows with a value of their own estimates that of new rows with an unseen one.
        lone = sum(counts[value] == 1 for value in found)
        most = min(most_levels, max(_FEW_LEVELS, counts.total() / _MIN_ROWS_A_LEVEL))
        too_many = len(found) > most or lone >= max(_MIN_LONE_QUANTITIES, counts.total() / 10)
        if too_many and len(others) <= 3 + len(found) // 9:  # a few may stand for missing values
            apart = f", apart from {others[:3]}" if others else ""
            return (
                f"holds {noun} as text{apart}. As categories, values such as {found[0]!r} would have "
                f"no order, and new ones would count as missing. {cure} {_KEEP}"
            )
    return None


def _in_common_units(values: list[str]) -> list[str]:
    """The values whose letters are among the commonest. Seats and addresses have many, and weights few."""
    units = ["".join(filter(str.isalpha, value)).casefold() for value in values]
    common = dict(collections.Counter(units).most_common(_MAX_UNITS))
    return [value for value, unit in zip(values, units, strict=True) if unit in common]


def _as_identifiers(counts: collections.Counter[str]) -> str | None:
    rows, levels_by_count = counts.total(), collections.Counter(counts.values())
    lone, paired = levels_by_count[1], 2 * levels_by_count[2]
    if len(counts) > _MANY_LEVELS:
        too_rare = lone > rows / 2 or lone + paired >= 0.95 * rows
    else:  # in a small table, many values of an ordinary category occur only once
        numbered = all(re.search(r"\d", value) for value in counts)
        too_rare = lone >= max(0.9 * rows, 8 if numbered else 16)
    if not too_rare:
        return None
    return (
        f"holds {len(counts):,} different texts in {rows:,} rows, such as {next(iter(counts))!r:.60}, so a "
        "model could only memorise them. Drop it if it is an identifier, convert it if it holds numbers or "
        f"dates, or group its rare values. {_KEEP}"
    )


def _in_two_cases(counts: collections.Counter[str]) -> str | None:
    first: dict[str, str] = {}
    for value in counts:
        if (other := first.setdefault(_caseless(value), value)) != value:
            return (
                f"holds both {other!r} and {value!r}. If they are one category, write it one way, as with "
                ".str.lower(). If they are two, give the column a category type or declare it categorical."
            )
    return None
