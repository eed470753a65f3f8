"""The compiled functions behind a model's methods. Each takes an `Ensemble` first."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxboost._backend import jit
from jaxboost._core import Targets, encode, is_usable
from jaxboost._model.ensemble import Ensemble
from jaxboost._model.links import Link
from jaxboost.rules.base import RuleState
from jaxboost.sources import Source


@functools.partial(jit, static_argnums=0)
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


@functools.cache
def linked(link: Link) -> Callable[[Ensemble, Source], Array]:
    return lambda ensemble, source: link(ensemble, ensemble.scores(source))


@functools.cache
def staged(link: Link) -> Callable[[Ensemble, Source], Array]:
    return lambda ensemble, source: ensemble.staged(source, functools.partial(link, ensemble))


def with_targets(function: Callable[..., Array]) -> Callable[..., Array]:
    """Let a function of `Targets` take labels and weights. Bad traced ones mark its result."""

    @functools.wraps(function)
    def wrapped(ensemble: Ensemble, source: Source, y: Array, weights: Array, *rest: Any) -> Array:
        targets, status = encode(y, weights, ensemble.labels.classes, ensemble.labels.kind)
        result = function(ensemble, source, targets.replace(labels=ensemble.labels), *rest)
        return _marked(is_usable(status), result)

    return wrapped


@with_targets
def staged_error(ensemble: Ensemble, source: Source, targets: Targets) -> Array:
    return ensemble.staged(source, targets.error)


def _staged_margins(ensemble: Ensemble, source: Source, targets: Targets) -> tuple[Array, Array]:
    """The normalised margins after the last round, and their sum over the rounds that count."""
    one_score = targets.labels.binary or targets.labels.kind == "multilabel"

    def normalised(scores: Array, reach: Array) -> Array:
        if one_score:
            lead = targets.signs * scores
        else:
            others = jnp.where(targets.signs > 0, -jnp.inf, targets.labels.by_class(scores))
            lead = targets.own(scores) - others.max(1)
        return jnp.clip(lead / jnp.where(reach > 0, reach, 1), -1, 1)

    def add(carry: tuple[Array, Array, Array], alpha: Array, votes: Array) -> tuple[Any, None]:
        scores = carry[0] + alpha * votes
        reach = carry[1] + alpha * (jnp.abs(votes) if one_score else jnp.ptp(votes, axis=1))
        return (scores, reach, carry[2] + (alpha > 0) * normalised(scores, reach)), None

    scores = ensemble.no_scores(source)
    zero = scores if one_score else scores[:, 0]
    scores, reach, total = ensemble.scan(add, (scores, zero, zero), source)[0]
    return normalised(scores, reach), total


@with_targets
def margins(ensemble: Ensemble, source: Source, targets: Targets) -> Array:
    return _staged_margins(ensemble, source, targets)[0]


@with_targets
def suspects(ensemble: Ensemble, source: Source, targets: Targets) -> Array:
    return jnp.argsort(_staged_margins(ensemble, source, targets)[1].reshape(len(targets.y), -1).min(1))


def replay(ensemble: Ensemble, source: Source, targets: Targets, t: Any) -> RuleState:
    """The rule's state after `t` rounds, by the same updates as in the fit."""
    rule = ensemble.rule
    ensemble = ensemble.replace(alpha=jnp.where(jnp.arange(len(ensemble.alpha)) < t, ensemble.alpha, 0))
    update = lambda rule_state, alpha, votes: (rule.update(rule_state, alpha, votes, targets), None)  # noqa: E731
    return ensemble.scan(update, rule.start(targets), source, centred=False)[0]


@with_targets
def weights_at(ensemble: Ensemble, source: Source, targets: Targets, t: Any) -> Array:
    weights = ensemble.rule.distribution(replay(ensemble, source, targets, t), targets).weights
    return weights.reshape(len(weights), -1).sum(1)
