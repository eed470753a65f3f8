"""A model's scores as NumPy arrays: after its last round, or after each."""

from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from jaxboost.ensemble import Ensemble
from jaxboost.model import Model
from jaxboost.sources import Source, with_rounded_rows

_add_scores = jax.jit(Ensemble.add_scores)


def final_scores(model: Model, source: Source) -> np.ndarray:
    """`model.decision_function`, in float64."""
    if source.shape[0] != 1:
        return np.asarray(model.decision_function(source), float)
    # For one row, padding it and trimming the result on the device would take most of the time.
    scores = _no_scores(model, source)
    for chunk in model._chunks:
        scores = _add_scores(chunk, scores, source)
    return np.asarray(scores, float)


def staged_scores(model: Model, source: Source) -> Iterator[np.ndarray]:
    """A classifier's scores after each round that it used. One chunk of rounds is in memory at a time."""
    rows, left = source.shape[0], int(model.rounds_used)
    source = jax.device_put(with_rounded_rows(source))
    scores = _no_scores(model, source)
    for chunk in model._chunks:
        scores, stages = _running_scores(chunk, scores, source)
        yield from np.asarray(stages)[:left, :rows].astype(float)
        left -= len(stages)


def _no_scores(model: Model, source: Source) -> np.ndarray:
    return np.zeros((source.shape[0], *model.labels.score_shape), model.history.alpha.dtype)


@jax.jit
def _running_scores(chunk: Ensemble, scores: Array, source: Source) -> tuple[Array, Array]:
    return chunk.scan(lambda total, alpha, votes: (total + alpha * votes,) * 2, scores, source)
