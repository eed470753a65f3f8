"""Listings of a model's trees, and its one-line summary."""

import dataclasses
import datetime
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxboost._core import Labels, Status, is_traced, is_usable, require_count
from jaxboost._inputs.columns import TIMES_OF_DAY
from jaxboost._inputs.schema import Schema
from jaxboost._model.explanations import trees
from jaxboost._model.fitted import Fitted


def describe(model: Fitted, rounds: int | None = None) -> str:
    """A listing of the trees of the first `rounds` rounds, by default all, in the user's names and units.

    A leaf shows what it adds to the score, and the class that this favours; for regression, its prediction.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> print(describe(jb.fit(X, y, rounds=20), rounds=1))  # doctest: +ELLIPSIS
        Model(Discrete(), Tree(), 30 features, 2 classes, 20 rounds, ...)
        round 1: alpha 1.24, error 0.07733
          x20 <= 16.79...: +1.24 (class 1)
          x20 > 16.79...: -1.24 (class 0)
    """
    trees.require_trees(model, "describe")
    trees.require_one(model, "describe")
    if rounds is not None:
        require_count("rounds", rounds, 0)
    history, labels = jax.device_get((model.history, model.labels))
    lines = [summary(model)]
    for tree in trees.host_trees(model, rounds):
        t = tree.round
        lines.append(f"round {t + 1}: alpha {history.alpha[t]:.4g}, error {history.error[t]:.4g}")
        lines.extend(_tree_lines(model.schema, labels, tree))
    return "\n".join(lines)


def _tree_lines(schema: Schema, labels: Labels, tree: trees.HostTree) -> Iterator[str]:
    pending = [(0, 0, "always")]  # a stack, as a tree can be deeper than Python recurses
    while pending:
        node, depth, condition = pending.pop()
        left = tree.nodes.child[node]
        if not left:
            yield f"{'  ' * max(depth, 1)}{condition}: {_outcome(labels, tree.scores[node])}"
            continue
        if depth:
            yield f"{'  ' * depth}{condition}:"
        if_left, if_right = _conditions(schema, tree, node)
        pending += [(left + 1, depth + 1, if_right), (left, depth + 1, if_left)]


def _conditions(schema: Schema, tree: trees.HostTree, node: int) -> tuple[str, str]:
    """What sends a row left at `node`, and what sends it right."""
    feature, missing_left = int(tree.nodes.feature[node]), tree.nodes.missing_left[node]
    name = schema.name(feature)
    name = name if name.isprintable() else repr(name)
    if tree.nodes.categorical[node]:
        levels = ", ".join(map(repr, trees.category_levels(schema, feature, tree.listed_codes(node))))
        listed, others = f"{name} in {{{levels}}}", f"{name} not in {{{levels}}}"
        return (others, listed) if missing_left else (listed, others)
    threshold = trees.own_units(schema, feature, tree.nodes.threshold[node]).flat[0]
    if np.isinf(threshold) and missing_left == (threshold < 0):
        missing, present = f"{name} is missing", f"{name} is present"
        return (missing, present) if missing_left else (present, missing)
    if feature in schema.dates and abs(threshold) < 2.0**62:
        shown = _date(threshold)
    elif (feature, TIMES_OF_DAY) in (schema.times or ()):
        shown = _time_of_day(threshold)
    else:
        exact = trees.last_integer_left(schema, feature, tree.nodes.threshold[node])
        shown = _number(threshold) if exact is None else str(exact)
    below, above = f"{name} <= {shown}", f"{name} > {shown}"
    return (f"{below} or missing", above) if missing_left else (below, f"{above} or missing")


def _number(threshold: np.floating) -> str:
    """The fewest digits that still give this very threshold."""
    plain = threshold == 0 or 1e-4 <= abs(threshold) < 1e20
    return (np.format_float_positional if plain else np.format_float_scientific)(threshold, trim="-")


def _date(threshold: np.floating) -> str:
    """Microseconds since 1970 in ISO 8601, in the coarsest unit that still gives this very threshold."""
    exact = np.datetime64(math.floor(threshold), "us")
    for unit in ("D", "m", "s", "ms"):
        earlier = exact.astype(f"M8[{unit}]")
        for date in (earlier, earlier + np.timedelta64(1, unit)):
            if type(threshold)(date.astype("M8[us]").astype(np.int64)) == np.floor(threshold):
                return str(date)
    return str(exact)


def _time_of_day(threshold: np.floating) -> str:
    """Microseconds since midnight on a 24-hour clock."""
    return datetime.datetime.fromisoformat(_date(threshold)).time().isoformat()


def _outcome(labels: Labels, score: np.ndarray) -> str:
    if labels.kind == "regression":
        return f"{score:.7g}"
    numbers = f"[{', '.join(f'{value:+.4g}' for value in score)}]" if score.ndim else f"{score:+.4g}"
    if labels.kind == "multilabel" or not score.any():
        return numbers
    return f"{numbers} (class {labels.classes[labels.decide(np.asarray(score))]})"


def summary(model: Fitted) -> str:
    """One line on a model or a batch, which is also its `repr`. The leaves need not be concrete arrays.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> summary(jb.fit(X, y, rounds=1))
        'Model(Discrete(), Tree(), 30 features, 2 classes, 1 round, train error 0.07733, COMPLETED)'
    """
    settings = [_setting(part) for part in (model.rule, model.learner, model.sampler) if part is not None]
    arrays: list[Any] = [model.status_code, model.rounds_used]
    arrays += [getattr(model.history, name, None) for name in ("alpha", "train_error")]
    arrays += [getattr(model.labels, "present", None)]
    facts = [_count(model.schema.width, "feature")]
    if all(hasattr(array, "shape") for array in arrays) and all(array.shape for array in arrays[2:]):
        outputs, kind = model.labels.outputs, model.labels.kind
        facts += {"classes": [f"{outputs} classes"], "multilabel": [_count(outputs, "label")]}.get(kind, [])
        if model.batch_shape:
            facts.append(f"batch of {' x '.join(map(str, model.batch_shape))}")
        facts += _progress(model) if all(map(_is_known, arrays)) else [_count(model.rounds, "round")]
    return f"Model({', '.join(settings + facts)})"


def _progress(model: Fitted) -> list[str]:
    used, codes, errors = jax.device_get((model.rounds_used, model.status_code, model.history.train_error))
    if not (errors.size and codes.dtype.kind == "i" and np.isin(codes, list(Status)).all()):
        return [_count(model.rounds, "round")]  # no rounds, or the result of arithmetic on models
    facts = [
        ("" if (used == model.rounds).all() else f"{_span(used, ',.0f')} of ") + _count(model.rounds, "round")
    ]
    # The record of a regression is no share of wrong rows.
    if is_usable(codes).all() and model.labels.kind != "regression":
        facts.append(f"train error {_span(errors[..., -1], '.4g')}")
    return [*facts, " or ".join(Status(code).name for code in np.unique(codes))]


def _setting(setting: Any) -> str:
    """A rule, learner or sampler, with the values that differ from the defaults."""
    if not dataclasses.is_dataclass(setting):
        return "..."
    changed = []
    for field in dataclasses.fields(setting):
        shown = _value(getattr(setting, field.name))
        if shown != _value(field.default):
            changed.append(f"{field.name}={shown}")
    return f"{type(setting).__name__}({', '.join(changed)})"


def _value(value: Any) -> str:
    if isinstance(value, float) or (_is_known(value) and value.dtype.kind in "iuf" and value.size):
        return _span(np.asarray(value), "g")
    return repr(value) if isinstance(value, int | str | tuple | None) else "..."


def _is_known(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | jax.Array) and not is_traced(value)


def _span(values: Any, form: str) -> str:
    low, high = format(values.min(), form), format(values.max(), form)
    return low if low == high else f"{low} to {high}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
