"""Column names: reading them, finding columns by them, and checking them at prediction."""

import collections
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxboost._inputs.columns import is_frame, is_pandas

Names = tuple[str, ...] | None

_MAX_LISTED = 5


def column_labels(X: Any) -> Names:
    """A frame's column labels as text, or None if `X` is no frame."""
    if not is_frame(X):
        return None
    return tuple(map(str, X.columns.tolist() if is_pandas(X) else X.columns))


def frame_names(X: Any) -> Names:
    """A frame's column labels, unless they are just pandas' default: the numbers from 0."""
    numbered = is_frame(X) and is_pandas(X) and X.columns.dtype.kind in "iu"
    return None if numbered and X.columns.tolist() == list(range(X.shape[1])) else column_labels(X)


def require_unique(names: Names) -> None:
    """Raise if two columns share a name, since nothing could then tell that they had changed places."""
    repeated = [name for name, count in collections.Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(
            f"X has more than one column named {', '.join(map(repr, repeated[:_MAX_LISTED]))}. "
            "Rename them, or drop the copies."
        )


def positions(chosen: Iterable[Any] | str | int | None, width: int, names: Names) -> tuple[int, ...]:
    """The ascending numbers of the categorical columns, from numbers, names or a mask."""
    if chosen is None:
        return ()
    columns = [chosen] if isinstance(chosen, str | int | np.integer) else list(chosen)
    if len(columns) == width and all(isinstance(column, bool | np.bool_) for column in columns):
        return tuple(np.flatnonzero(columns).tolist())

    def position(column: Any) -> int:
        if isinstance(column, str) and names is not None and column in names:
            return names.index(column)
        is_number = hasattr(column, "__index__") and not isinstance(column, bool | np.bool_)
        if is_number and -width <= column < width:
            return int(column) % width
        raise ValueError(f"The categorical column {column!r} is none of the {width} columns of X.")

    return tuple(sorted(set(map(position, columns))))


def check_names(expected: Names, given: Names) -> None:
    """Raise if both sets of columns have names and they differ, or if numbered columns were reordered."""
    if given is None or given == expected:
        return
    numbers = tuple(map(str, range(len(given))))
    both_named = expected is not None and given != numbers
    expected = expected or numbers
    if given != expected and (both_named or set(given) == set(expected)):
        raise ValueError(_describe_mismatch(expected, given))


def _describe_mismatch(expected: tuple[str, ...], given: tuple[str, ...]) -> str:
    """scikit-learn's wording, which its users search for and its checks expect."""

    def listing(title: str, names: list[str]) -> str:
        lines = [f"- {name}\n" for name in names[:_MAX_LISTED]] + ["- ...\n"] * (len(names) > _MAX_LISTED)
        return title + "\n" + "".join(lines) if names else ""

    message = listing("Feature names unseen at fit time:", sorted(set(given) - set(expected)))
    message += listing("Feature names seen at fit time, yet now missing:", sorted(set(expected) - set(given)))
    moved = [f"{now} is where {then} was" for then, now in zip(expected, given, strict=False) if then != now]
    title = "Feature names must be in the same order as they were in fit."
    message = message or listing(title, moved or ["a name is repeated"])
    return "The feature names should match those that were passed during fit.\n" + message
