"""A model's predictions after each round, for the generators of the estimators."""

from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from jaxboost.ensemble import Ensemble
from jaxboost.model import Model
from jaxboost.scoring import split_rounds
from jaxboost.sources import Source, with_rounded_rows


def staged_scores(model: Model, source: Source) -> Iterator[np.ndarray]:
    """A classifier's scores after each round that it used. One chunk of rounds is in memory at a time."""
    rows, left = source.shape[0], int(model.rounds_used)
    source = jax.device_put(with_rounded_rows(source))
    scores = np.zeros((source.shape[0], *model.labels.score_shape), model.history.alpha.dtype)
    for chunk in split_rounds(model.ensemble, left):
        scores, stages = _running_scores(chunk, scores, source)
        yield from np.asarray(stages)[:left, :rows]
        left -= len(stages)


@jax.jit
def _running_scores(chunk: Ensemble, scores: Array, source: Source) -> tuple[Array, Array]:
    return chunk.scan(lambda total, alpha, votes: (total + alpha * votes,) * 2, scores, source)
