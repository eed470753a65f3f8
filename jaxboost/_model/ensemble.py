"""Combining the votes of stacked hypotheses: a sum for classifiers, a weighted median for regression."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.compiled import jit
from jaxboost._core.pytree import PyTree
from jaxboost._core.targets import Labels
from jaxboost._model.median import running_median, weighted_median
from jaxboost.learners import Learner, Tree
from jaxboost.rules import Rule
from jaxboost.sources import Matrix, Source, Transposed


class Ensemble(PyTree):
    """The part of a model that predicts."""

    hypotheses: Any
    alpha: Array
    rule: Rule
    learner: Learner
    labels: Labels

    def vote(self, estimate: Array, weight: Array) -> Array:
        """The rule's votes, made to sum to zero over more than two classes."""
        votes = self.rule.vote(estimate, weight, self.labels)
        return self.labels.centre(votes) if self._per_class and self.labels.kind == "classes" else votes

    @property
    def _per_class(self) -> bool:
        return self.rule.per_class and not self.labels.binary

    def scan(
        self, add: Callable[..., Any], start: Any, source: Source, centred: bool = True
    ) -> tuple[Any, Any]:
        """`lax.scan` of `add(carry, alpha, votes)` over the rounds."""
        vote = self.vote if centred else functools.partial(self.rule.vote, labels=self.labels)
        if (
            isinstance(self.learner, Tree)
            and isinstance(source, Matrix)
            and len(self.alpha) >= source.shape[1]
        ):
            source = by_columns(source)

        def one(carry: Any, this: tuple[Any, Array]) -> Any:
            hypothesis, alpha = this
            votes = self.learner.votes(hypothesis, source, vote, self._per_class)
            if not isinstance(self.learner, Tree):  # a hypothesis that was dropped may give NaN
                votes = jnp.where((alpha == 0) & ~jnp.isfinite(votes), 0, votes)
            return add(carry, alpha, votes)

        return lax.scan(one, start, (self.hypotheses, self.alpha))

    def no_scores(self, source: Source) -> Array:
        return jnp.zeros((source.shape[0], *self.labels.score_shape), float)

    def add_scores(self, scores: Array, source: Source) -> Array:
        """`scores` plus the sum of alpha times the votes, or plus their weighted median."""
        if self.labels.kind == "regression":
            return scores + weighted_median(self._predictions(source), self.alpha)
        return self.scan(lambda total, alpha, votes: (total + alpha * votes, None), scores, source)[0]

    def scores(self, source: Source) -> Array:
        return self.add_scores(self.no_scores(source), source)

    def staged(self, source: Source, summary: Callable[[Array], Any] = lambda scores: scores) -> Any:
        """`summary` of the scores after each round, stacked."""
        if self.labels.kind == "regression":
            return running_median(self._predictions(source), self.alpha, summary)

        def add(scores: Array, alpha: Array, votes: Array) -> tuple[Array, Any]:
            scores = scores + alpha * votes
            return scores, summary(scores)

        return self.scan(add, self.no_scores(source), source)[1]

    def _predictions(self, source: Source) -> Array:
        """`[rounds, rows]`."""
        return self.scan(lambda _, alpha, votes: (None, votes), None, source)[1]


@jit
def by_columns(source: Matrix) -> Transposed:
    """A matrix laid out for reading each column many times."""
    return Transposed(source.values.T)
