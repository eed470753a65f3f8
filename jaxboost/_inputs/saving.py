"""Checking a schema that was read from a file."""

import itertools
import math

import numpy as np

from jaxboost._core import require
from jaxboost._format.values import is_tuple_of
from jaxboost._inputs.columns import TIME_KINDS
from jaxboost._inputs.conversions import Categories, Shift
from jaxboost._inputs.schema import Schema


def check_schema(schema: Schema) -> None:
    """Raise `ValueError` unless every field has its type, and every conversion fits its column."""
    require(
        isinstance(schema, Schema)
        and is_tuple_of((schema.width, schema.categories), int, np.integer)
        and bool(0 < schema.width < 2**31)
        and isinstance(schema.identity, str)
        and (schema.names is None or (is_tuple_of(schema.names, str) and len(schema.names) == schema.width))
        and is_tuple_of(schema.categorical, int)
        and is_tuple_of(schema.dates, int)
        and is_tuple_of(schema.conversions, tuple)
        and (schema.times is None or is_tuple_of(schema.times, tuple))
        and all(kind in TIME_KINDS for _, kind in schema.times or ()),
        "The model's description of its columns is inconsistent.",
    )
    for j in (*schema.categorical, *dict(schema.conversions), *dict(schema.times or ())):
        require(isinstance(j, int) and 0 <= j < schema.width, "The model converts a column that it lacks.")
    categorical = set(schema.categorical)
    for j, conversion in schema.conversions:
        if j in categorical:
            valid = isinstance(conversion, Categories) and _is_coding(conversion)
        else:
            valid = isinstance(conversion, Shift) and _is_increasing(conversion)
        require(valid, f"The model's conversion of column {schema.name(j)} is inconsistent.")


def _is_coding(categories: Categories) -> bool:
    levels, aliases = categories.levels, categories.aliases
    if aliases is None or aliases == ():
        return is_tuple_of(levels, int, float) or is_tuple_of(levels, str)
    valid = is_tuple_of(levels, str) and is_tuple_of(aliases, tuple)
    return valid and all(isinstance(alias, str) and code in range(len(levels)) for alias, code in aliases)


def _is_increasing(shift: Shift) -> bool:
    numbers = (shift.origin, shift.scale, *shift.knots)
    finite = isinstance(shift.knots, tuple) and is_tuple_of(numbers, int, float)
    finite = finite and all(map(math.isfinite, numbers))
    return finite and shift.scale > 0 and all(a < b for a, b in itertools.pairwise(shift.knots))
