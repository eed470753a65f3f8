"""The compiled functions behind a model's methods. Each takes an ensemble and whether it is usable."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxboost.ensemble import Ensemble, by_columns
from jaxboost.inputs.labels import Truth, encode
from jaxboost.learners import Tree
from jaxboost.records import on_host, take_rounds
from jaxboost.rules.base import Tally
from jaxboost.sources import Matrix, Source, with_rounded_rows
from jaxboost.status import is_usable

Finish = Callable[[Ensemble, Array], Array]
"""Turns scores into a result, row by row."""

_CHUNK = 64


@functools.partial(jax.jit, static_argnums=0)
def for_each_model(
    function: Callable[..., Array], ensemble: Ensemble, status: Array, *arguments: Any
) -> Array:
    """`function(ensemble, *arguments)` over any batch axes, with the results of bad fits marked."""

    def one(ensemble: Ensemble, status: Array) -> Array:
        return _marked(is_usable(status), function(ensemble, *arguments))

    for _ in status.shape:
        one = jax.vmap(one)
    return one(ensemble, status)


def _marked(good: Array, result: Array) -> Array:
    """`result`, or else a value that cannot be mistaken for one."""
    if result.dtype == bool:
        return result
    if jnp.issubdtype(result.dtype, jnp.floating):
        return jnp.where(good, result, jnp.nan)
    info = jnp.iinfo(result.dtype)
    return jnp.where(good, result, np.array(info.min or info.max, result.dtype))


def split_rounds(ensemble: Ensemble, used: int) -> list[Ensemble]:
    """The ensemble in chunks of one size, so that one compiled program serves any number of rounds."""
    # A median cannot be taken in parts, so regression has one chunk, of one of a few sizes.
    size = max(1 << (used - 1).bit_length(), 32) if ensemble.labels.kind == "regression" else _CHUNK
    hypotheses, alpha = on_host((ensemble.hypotheses, ensemble.alpha))
    if not len(alpha):
        hypotheses, alpha = jax.tree.map(lambda x: np.zeros((1, *x.shape[1:]), x.dtype), (hypotheses, alpha))
    chunks = []
    for start in range(0, max(used, 1), size):
        index = np.arange(start, start + size)
        part, weights = take_rounds((hypotheses, alpha), np.minimum(index, max(used - 1, 0)))
        chunks.append(ensemble.replace(hypotheses=part, alpha=np.where(index < used, weights, 0)))
    return jax.device_put(chunks)


def in_chunks(chunks: list[Ensemble], source: Source, finish: Finish) -> Array:
    """`finish` of the scores of a concrete source, from `split_rounds`."""
    rows, features = source.shape
    source = with_rounded_rows(source)
    if len(chunks) > 1 and isinstance(source, Matrix):
        reread = isinstance(chunks[0].learner, Tree) and len(chunks) * _CHUNK >= features
        source = by_columns(source) if reread and rows > 256 else jax.device_put(source)
    scores = np.zeros((source.shape[0], *chunks[0].labels.score_shape), jnp.result_type(float))
    for chunk in chunks:
        scores = _add_scores(chunk, scores, source)
    result = _finish(finish, chunks[0].replace(hypotheses=None), scores)
    return result if len(result) == rows else jax.device_put(np.asarray(result)[:rows])


_add_scores = jax.jit(Ensemble.add_scores)


@functools.partial(jax.jit, static_argnums=0)
def _finish(finish: Finish, ensemble: Ensemble, scores: Array) -> Array:
    return finish(ensemble, scores)


@functools.cache
def finished(finish: Finish) -> Callable[[Ensemble, Source], Array]:
    return lambda ensemble, source: finish(ensemble, ensemble.scores(source))


@functools.cache
def staged(finish: Finish) -> Callable[[Ensemble, Source], Array]:
    return lambda ensemble, source: ensemble.staged(source, functools.partial(finish, ensemble))


def as_they_are(ensemble: Ensemble, scores: Array) -> Array:
    return scores


def labels(ensemble: Ensemble, scores: Array) -> Array:
    if ensemble.labels.kind == "regression":
        return scores
    # Taken from the probabilities, so that the two agree even where rounding ties them.
    chances = probabilities(ensemble, scores)
    return ensemble.labels.classes[
        (chances > 0.5).astype(int) if ensemble.labels.kind == "multilabel" else chances.argmax(-1)
    ]


def small_integer_labels(ensemble: Ensemble, scores: Array) -> Array:
    return labels(ensemble, scores).astype(jnp.int8)


def probabilities(ensemble: Ensemble, scores: Array) -> Array:
    space = ensemble.labels
    if space.kind == "multilabel":
        return jax.nn.sigmoid(2 * scores)
    logits = space.by_class(ensemble.rule.logit_scale(space) * scores)
    return jax.nn.softmax(logits)[..., : len(space.classes)]


def _with_truth(function: Callable[..., Array]) -> Callable[..., Array]:
    """Let a function of `Truth` take labels and weights. Bad traced ones mark its result."""

    @functools.wraps(function)
    def wrapped(ensemble: Ensemble, source: Source, y: Array, weights: Array, *rest: Any) -> Array:
        truth, status = encode(y, weights, ensemble.labels.classes, ensemble.labels.kind)
        return _marked(
            is_usable(status), function(ensemble, source, truth.replace(labels=ensemble.labels), *rest)
        )

    return wrapped


@_with_truth
def staged_error(ensemble: Ensemble, source: Source, truth: Truth) -> Array:
    return ensemble.staged(source, truth.error)


def _staged_margins(ensemble: Ensemble, source: Source, truth: Truth) -> tuple[Array, Array]:
    """The normalised margins after the last round, and their sum over the rounds that count."""
    one_score = truth.labels.binary or truth.labels.kind == "multilabel"

    def normalised(scores: Array, reach: Array) -> Array:
        if one_score:
            lead = truth.signs * scores
        else:
            lead = truth.own(scores) - jnp.where(
                truth.signs > 0, -jnp.inf, truth.labels.by_class(scores)
            ).max(1)
        return jnp.clip(lead / jnp.where(reach > 0, reach, 1), -1, 1)

    def add(carry: tuple[Array, Array, Array], alpha: Array, votes: Array) -> tuple[Any, None]:
        scores = carry[0] + alpha * votes
        reach = carry[1] + alpha * (jnp.abs(votes) if one_score else jnp.ptp(votes, axis=1))
        return (scores, reach, carry[2] + (alpha > 0) * normalised(scores, reach)), None

    scores = ensemble.no_scores(source)
    zero = scores if one_score else scores[:, 0]
    scores, reach, total = ensemble.scan(add, (scores, zero, zero), source)[0]
    return normalised(scores, reach), total


@_with_truth
def margins(ensemble: Ensemble, source: Source, truth: Truth) -> Array:
    return _staged_margins(ensemble, source, truth)[0]


@_with_truth
def suspects(ensemble: Ensemble, source: Source, truth: Truth) -> Array:
    return jnp.argsort(_staged_margins(ensemble, source, truth)[1].reshape(len(truth.y), -1).min(1))


def replay(ensemble: Ensemble, source: Source, truth: Truth, t: Any) -> Tally:
    """The tally after `t` rounds, by the same updates as in the fit."""
    rule = ensemble.rule
    ensemble = ensemble.replace(alpha=jnp.where(jnp.arange(len(ensemble.alpha)) < t, ensemble.alpha, 0))
    update = lambda tally, alpha, votes: (rule.update(tally, alpha, votes, truth), None)  # noqa: E731
    return ensemble.scan(update, rule.start(truth), source, centred=False)[0]


@_with_truth
def weights_at(ensemble: Ensemble, source: Source, truth: Truth, t: Any) -> Array:
    weights = ensemble.rule.distribution(replay(ensemble, source, truth, t), truth).weights
    return weights.reshape(len(weights), -1).sum(1)
