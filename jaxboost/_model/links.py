"""Links: the functions that turn an ensemble's scores into a result, row by row."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import jax.scipy.special
from jax import Array

from jaxboost._core import Labels, first_highest
from jaxboost._model.ensemble import Ensemble
from jaxboost.rules import Rule

Link = Callable[[Ensemble, Array], Array]


def identity(ensemble: Ensemble, scores: Array) -> Array:
    return scores


def labels(ensemble: Ensemble, scores: Array) -> Array:
    """The classes that `Labels.decide` picks; for regression, the scores."""
    space = ensemble.labels
    return scores if space.kind == "regression" else space.classes.take(space.decide(scores), mode="clip")


def int8_labels(ensemble: Ensemble, scores: Array) -> Array:
    return labels(ensemble, scores).astype(jnp.int8)


def probabilities(ensemble: Ensemble, scores: Array) -> Array:
    """`class_probabilities`, with the predicted class a last bit ahead where rounding would tie it."""
    space = ensemble.labels
    chances = class_probabilities(ensemble.rule, space, scores)
    if space.kind == "multilabel" or space.binary:
        tied = (chances == 0.5) & (space.by_class(scores)[:, : chances.shape[1]] > 0)
    else:
        overlooked = jnp.where(first_highest(chances) == space.decide(scores), -1, space.decide(scores))
        tied = overlooked[:, None] == jnp.arange(chances.shape[1])[None]
    return jnp.where(tied, chances * (1 + jnp.finfo(chances.dtype).eps), chances)


def class_probabilities(
    rule: Rule, space: Labels, scores: Any, scale: float | None = None, special: Any = jax.scipy.special
) -> Any:
    """`[rows, classes]` probabilities from scores; for multi-label data, each label's own.

    For NumPy scores, pass `scipy.special` and a plain `scale`, which replaces the rule's `logit_scale`.
    """
    if space.kind == "multilabel":
        return special.expit(2 * scores)
    own = scale is None or rule.is_one_vs_rest(space)
    logits = rule.logits(scores, space) if own else space.by_class(scale * scores)
    return special.softmax(logits, axis=-1)[:, : len(space.classes)]
