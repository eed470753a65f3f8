"""Cross-validation as one batched fit."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxboost import scoring
from jaxboost.boost import init, round_shapes, run_rounds, settings_of
from jaxboost.fitting import MAX_ROUNDS
from jaxboost.inputs.labels import encode, read_weights, read_y
from jaxboost.learners import Learner
from jaxboost.model import Model
from jaxboost.pytree import array_module, size_in_bytes
from jaxboost.rules import Rule
from jaxboost.sampling import Sampler
from jaxboost.search.data import Data
from jaxboost.search.memory import memory_size
from jaxboost.search.sums import tile_size
from jaxboost.sources import pad_rows
from jaxboost.state import State
from jaxboost.status import require, require_count


def cross_validate(
    X: Any,
    y: Any,
    folds: Iterable[tuple[Any, Any]],
    rounds: int = 50,
    *,
    rule: Rule | None = None,
    learner: Learner | None = None,
    weights: Any = None,
    sampler: Sampler | None = None,
    key: Any = None,
    num_classes: int | None = None,
    folds_at_once: int | None = None,
) -> Array:
    """The test score of every fold after every round, `[folds, rounds]`: accuracy, or R^2 for regression.

    The features are sorted once, and each fold is a run whose other rows have weight zero. That
    equals a fit on the fold's own rows, except that quantile bins come from all rows.

    Args:
        folds: `(train, test)` pairs of row numbers or masks, as from a scikit-learn splitter's `split`.
        weights: sample weights, used in training and in scoring.
        folds_at_once: how many folds run side by side; by default as many as fit in memory.

    The other arguments are those of `fit`.
    """
    require_count("rounds", rounds, 1, MAX_ROUNDS)
    rule, learner, sampler = settings_of(rule, learner, sampler, None)
    data = learner.prepare(X)
    weights = read_weights(weights, data.rows)
    state = init(
        data,
        y,
        rule=rule,
        learner=learner,
        sampler=sampler,
        weights=weights,
        key=key,
        num_classes=num_classes,
    )
    require(not hasattr(folds, "split"), "folds must be (train, test) pairs. Pass splitter.split(X, y).")
    require(isinstance(folds, Iterable), "folds must be (train, test) pairs, such as KFold(5).split(X).")
    masks = [
        [_fold_weights(part, weights, i) for part in (train, test)] for i, (train, test) in enumerate(folds)
    ]
    require(len(masks) > 0, "folds is empty. An iterator such as splitter.split(X) can be read only once.")

    if folds_at_once is None:
        folds_at_once = max(1, memory_size() // (4 * _bytes_per_fold(state, data, rounds)))
    require_count("folds_at_once", folds_at_once, 1)
    size, xp, padded = tile_size(len(masks), folds_at_once), array_module(masks), data.source.shape[0]
    count = len(masks)
    masks += masks[-1:] * (-count % size)  # equal batches share one program
    stacked = xp.stack([xp.stack([pad_rows(part, padded, "constant") for part in pair]) for pair in masks])
    y = pad_rows(read_y(y, data.rows, "regression" in rule.kinds), padded)
    parts = [
        _score_folds(state.anonymous(), data.anonymous(), y, stacked[start : start + size], rounds)
        for start in range(0, len(masks), size)
    ]
    return jnp.asarray(array_module(parts).concatenate(parts)[:count])


def _fold_weights(rows: Any, weights: Any, fold: int) -> Any:
    """The sample weights times the number of times that each row is listed."""
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == weights.shape:
        rows = np.flatnonzero(rows)
    in_range = rows.ndim == 1 and rows.dtype.kind in "iu" and ((rows >= 0) & (rows < len(weights))).all()
    require(
        rows.size > 0 and bool(in_range),
        f"Each part of fold {fold} must list rows, from 0 to {len(weights) - 1}.",
    )
    result = weights * np.bincount(rows, minlength=len(weights)).astype(weights.dtype)
    require(result.max() > 0, f"A part of fold {fold} has only rows of weight zero.")
    return result


def _bytes_per_fold(state: State, data: Data, rounds: int) -> int:
    """A generous estimate: the records of all rounds, and a few dozen temporary copies of the scores."""
    records = rounds * size_in_bytes(round_shapes(state.anonymous(), data.anonymous()))
    copies = 64 + (8 * rounds if state.truth.labels.kind == "regression" else 0)
    search = 256 * data.shape[1] * state.truth.labels.outputs  # running sums for each feature, class and node
    return 2 * records + search + 4 * copies * state.tally.scores.size


@functools.partial(jax.jit, static_argnames="rounds")
def _score_folds(start: State, data: Data, y: Array, masks: Array, rounds: int) -> Array:
    def score(train: Array, test: Array) -> Array:
        truth = encode(y, train, start.truth.labels.classes, start.truth.labels.kind)[0]
        tally = start.rule.start(truth)
        state = start.replace(truth=truth, tally=tally, distribution=start.rule.distribution(tally, truth))
        model = Model.from_steps(*run_rounds(state, data, rounds))
        return 1 - model.apply(scoring.staged_error, data.source, y, test)

    return jax.vmap(score)(masks[:, 0], masks[:, 1])
