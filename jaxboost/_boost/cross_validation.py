"""Cross-validation as one batched fit."""

import functools
import warnings
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxboost._backend.compiled import jit
from jaxboost._backend.memory import memory_size
from jaxboost._backend.placement import beside_data
from jaxboost._backend.sizes import tile_size
from jaxboost._backend.threads import in_threads, thread_count
from jaxboost._boost.fit import MAX_ROUNDS
from jaxboost._boost.metrics import Choice, Metric
from jaxboost._boost.round import round_shapes, run_rounds, settings_of, starter
from jaxboost._boost.state import State
from jaxboost._core.pytree import PyTree, array_module, is_traced, size_in_bytes, static
from jaxboost._core.status import Status, is_usable, require, require_count
from jaxboost._core.targets import Targets
from jaxboost._model.model import Model
from jaxboost._model.records import join, on_host, take_rounds
from jaxboost._search.data import Data
from jaxboost._search.features import Features
from jaxboost._search.sharding.features import ShardedFeatures
from jaxboost.learners import Learner
from jaxboost.rules import Rule
from jaxboost.samplers import Sampler


@beside_data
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
    metric: Choice = None,
    folds_at_once: int | None = None,
) -> Array:
    """The test score of every fold after every round, `[folds, rounds]`.

    The features are sorted once, and each fold is a run whose other rows have weight zero. That
    equals a fit on the fold's own rows, except that quantile bins come from all rows.

    Args:
        folds: `(train, test)` pairs of row numbers or masks, as from a scikit-learn splitter's `split`.
        weights: sample weights, used in training and in scoring.
        metric: as in `fit`, and the result is its own value, so higher is better only for "auc".
            Without one, the result is the accuracy, or R^2 for regression.
        folds_at_once: how many folds run side by side; by default as many as fit in memory.

    The other arguments are those of `fit`.
    """
    require_count("rounds", rounds, 1, MAX_ROUNDS)
    rule, learner, sampler = settings_of(rule, learner, sampler, None)
    data = learner.prepare(X)
    start, weights = starter(data, y, weights, rule, learner, sampler, key, num_classes, None)
    require(not hasattr(folds, "split"), "folds must be (train, test) pairs. Pass splitter.split(X, y).")
    require(isinstance(folds, Iterable), "folds must be (train, test) pairs, such as KFold(5).split(X).")
    masks = [
        [_row_counts(part, weights, data.rows, i) for part in (train, test)]
        for i, (train, test) in enumerate(folds)
    ]
    require(len(masks) > 0, "folds is empty. An iterator such as splitter.split(X) can be read only once.")

    if folds_at_once is None:
        folds_at_once = max(1, memory_size() // (4 * _bytes_per_fold(start, weights, data, rounds)))
    require_count("folds_at_once", folds_at_once, 1)

    kind = jax.eval_shape(start, weights, data.features).targets.labels.kind
    checked = Metric.of("error" if metric is None else metric, kind)
    # A function that ignores its weights must not see the training rows, and the AUC need not sort them.
    most = max(int(np.count_nonzero(test)) for _, test in masks)
    masks = [[weights * counts for counts in fold] for fold in masks]
    scoring = _Scoring(checked, None if checked.choice == "error" else most)
    features = data.features.owned() if is_traced(start, masks) else data.features
    scores, status = _in_batches((start, features, scoring), masks, rounds, folds_at_once)
    if not is_traced(status) and len(diverged := np.flatnonzero(status == Status.DIVERGED)):
        message = f"Folds {diverged.tolist()} ended with DIVERGED. {Status.DIVERGED.advice}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    if not is_traced(scores) and len(undefined := np.flatnonzero(np.isnan(scores).any(1))):
        message = f"The metric is NaN in folds {undefined.tolist()}. An AUC needs two classes in each."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return jnp.asarray(1 - scores if metric is None else scores)


class _Scoring(PyTree):
    """A metric, and the most rows that a test fold has. With None, it sees all rows and their weights."""

    metric: Metric
    rows: int | None = static()

    def on_fold(self, state: State, test: Array) -> Partial:
        """The metric as a function of the scores of all rows, for `[rows]` test weights."""
        y, rows = state.targets.y, None
        if self.rows is not None:  # a smaller fold repeats one of its rows, with no weight
            (rows,) = jnp.nonzero(test, size=self.rows, fill_value=test.argmax())
            y, test = y[rows], jnp.where(jnp.arange(self.rows) < jnp.count_nonzero(test), test[rows], 0)
        return Partial(_measure, self.metric, state.rule, Targets.of(y, test, state.targets.labels), rows)


def _in_batches(
    shared: tuple[Partial, Features, _Scoring], masks: list[Any], rounds: int, at_once: int
) -> Any:
    """`_score_folds` for `at_once` folds at a time. On a CPU, each core takes a batch of those."""
    data, count, xp = shared[1], len(masks), array_module(shared, masks)
    # Devices that exchange sums must all run their programs in one order.
    threaded = xp is np and data.tuning.is_cpu and not isinstance(data, ShardedFeatures)
    threads = min(thread_count() if threaded else 1, at_once, count)
    size = tile_size(count, min(at_once // threads, -(-count // threads)))
    masks = masks + masks[-1:] * (-count % size)  # equal batches share one program
    batches = [xp.asarray(masks[first : first + size]) for first in range(0, count, size)]
    score = functools.partial(_score_folds, *shared, rounds=rounds)
    if threads > 1:
        score = functools.partial(_score_folds.lower(*shared, batches[0], rounds=rounds).compile(), *shared)
    parts = in_threads(lambda batch: on_host(score(batch)), batches, threads)
    return take_rounds(join(parts), slice(count))


def _row_counts(listed: Any, weights: Any, rows: int, fold: int) -> Any:
    """How many times each row is listed, in the shape of the weights, which may be padded past `rows`."""
    listed = np.asarray(listed)
    if listed.dtype == bool and listed.shape == (rows,):
        listed = np.flatnonzero(listed)
    in_range = listed.ndim == 1 and listed.dtype.kind in "iu" and ((listed >= 0) & (listed < rows)).all()
    require(
        listed.size > 0 and bool(in_range), f"Each part of fold {fold} must list rows, from 0 to {rows - 1}."
    )
    counts = np.bincount(listed, minlength=len(weights)).astype(weights.dtype)
    require((weights * counts).max() > 0, f"A part of fold {fold} has only rows of weight zero.")
    return counts


def _bytes_per_fold(start: Partial, weights: Any, data: Data, rounds: int) -> int:
    """A generous estimate: the records of all rounds, and a few dozen temporary copies of the scores."""
    state = jax.eval_shape(start, weights, data.features)
    records = rounds * size_in_bytes(round_shapes(state, data.features))
    copies = 64 + (8 * rounds if state.targets.labels.kind == "regression" else 0)
    search = (
        256 * data.shape[1] * state.targets.labels.outputs
    )  # running sums for each feature, class and node
    return 2 * records + search + 4 * copies * state.rule_state.scores.size


@functools.partial(jit, static_argnames="rounds")
def _score_folds(
    start: Partial, data: Features, scoring: _Scoring, masks: Array, rounds: int
) -> tuple[Array, Array]:
    """From `[folds, 2, rows]` training and test weights, `[folds, rounds]` metrics and `[folds]` statuses."""

    def score(train: Array, test: Array) -> tuple[Array, Array]:
        state = start(train, data)
        measure = scoring.on_fold(state, test)
        if (
            state.targets.labels.kind == "regression"
        ):  # a median is no running sum, so it needs the hypotheses
            state, infos = run_rounds(state, data, rounds)
            values = Model.from_steps(state, infos).ensemble.staged(data.source, measure)
        else:
            state, values = run_rounds(state, data, rounds, watch=Partial(_measure_state, measure))
        valid = is_usable(state.status_code) & (test >= 0).all() & jnp.isfinite(test).all() & (test > 0).any()
        return jnp.where(valid, values, jnp.nan), state.status_code

    return jax.vmap(score)(masks[:, 0], masks[:, 1])


def _measure(metric: Metric, rule: Rule, targets: Targets, rows: Array | None, scores: Array) -> Array:
    return metric.value(metric.loss(rule, targets, scores if rows is None else scores[rows]))


def _measure_state(measure: Partial, state: State) -> Array:
    scores, labels = state.rule_state.scores, state.targets.labels
    # As in `decision_function`. The sums of a rule that treats each class apart are not centred yet.
    uncentred = state.rule.per_class and labels.kind == "classes" and not labels.binary
    return measure(labels.centre(scores) if uncentred else scores)
