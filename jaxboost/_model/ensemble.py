"""The reference predictor: a scan over the rounds that takes the sum or weighted median of the votes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._core import Labels, PyTree
from jaxboost._model.median import running_median, weighted_median
from jaxboost.learners import Learner, Tree
from jaxboost.rules import Rule
from jaxboost.sources import Matrix, Source, Transposed


class Ensemble(PyTree):
    """The part of a model that compiled code sees. It works for any source, device and transformation."""

    hypotheses: Any  # stacked on a leading [rounds] axis
    alpha: Array  # [rounds]
    rule: Rule
    learner: Learner
    labels: Labels

    @property
    def takes_median(self) -> bool:
        return self.rule.combination == "median"

    def voting(self) -> "Ensemble":
        """The rule and the labels alone. Votes and links need no more, so all learners share their code."""
        return self.replace(hypotheses=None, alpha=None, learner=None)

    def vote(self, estimate: Array, weight: Array) -> Array:
        """The rule's votes, made to sum to zero over more than two classes."""
        votes = self.rule.vote(estimate, weight, self.labels)
        return self.labels.centre(votes) if self._per_class and self.labels.kind == "classes" else votes

    def leaf_scores(self, value: Array, weight: Array, alpha: Array) -> Array:
        """`[nodes, ...]`: what each leaf adds to the sum, or its vote for the median.

        `value` and `weight` are the nodes' `value` and `leaf_weight`. `alpha` is one number, or `[nodes]`.
        """
        votes = self.vote(value, weight)
        return votes if self.takes_median else votes * jnp.reshape(alpha, (-1,) + (1,) * (votes.ndim - 1))

    def scan(
        self, add: Callable[..., Any], start: Any, source: Source, centred: bool = True
    ) -> tuple[Any, Any]:
        """`lax.scan` of `add(carry, alpha, votes)` over the rounds."""
        return lax.scan(self._round(add, source, centred), start, (self.hypotheses, self.alpha))

    def no_scores(self, source: Source) -> Array:
        return jnp.zeros((source.shape[0], *self.labels.score_shape), float)

    def scores(self, source: Source, used: Any = None) -> Array:
        """`[rows, ...]`: the sum of alpha times the votes, or their weighted median.

        Given `used`, a sum skips the later rounds, whose alpha must be 0. It then has no gradient.
        """
        if self.takes_median:
            return weighted_median(self._predictions(source), self.alpha)
        add = self._round(lambda total, alpha, votes: (total + alpha * votes, None), source)
        start, rounds = self.no_scores(source), (self.hypotheses, self.alpha)
        if used is None:
            return lax.scan(add, start, rounds)[0]
        at = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
        return lax.fori_loop(
            0, used, lambda t, total: add(total, jax.tree.map(lambda x: at(x, t), rounds))[0], start
        )

    def staged(self, source: Source, summary: Callable[[Array], Any] = lambda scores: scores) -> Any:
        """`summary` of the scores after each round, stacked."""
        if self.takes_median:
            return running_median(self._predictions(source), self.alpha, summary)

        def add(scores: Array, alpha: Array, votes: Array) -> tuple[Array, Any]:
            scores = scores + alpha * votes
            return scores, summary(scores)

        return self.scan(add, self.no_scores(source), source)[1]

    def _predictions(self, source: Source) -> Array:
        """`[rounds, rows]`."""
        return self.scan(lambda _, alpha, votes: (None, votes), None, source)[1]

    def _round(self, add: Callable[..., Any], source: Source, centred: bool = True) -> Callable[..., Any]:
        """The body of a loop over `(hypothesis, alpha)`."""
        vote = self.vote if centred else functools.partial(self.rule.vote, labels=self.labels)
        is_tree = isinstance(self.learner, Tree)
        if is_tree and isinstance(source, Matrix) and len(self.alpha) >= source.shape[1]:
            source = Transposed(source.values.T)  # each column is read many times

        def one(carry: Any, this: tuple[Any, Array]) -> Any:
            hypothesis, alpha = this
            votes = self.learner.votes(hypothesis, source, vote, self._per_class)
            if not is_tree:  # a hypothesis that was dropped may give NaN
                votes = jnp.where((alpha == 0) & ~jnp.isfinite(votes), 0, votes)
            return add(carry, alpha, votes)

        return one

    @property
    def _per_class(self) -> bool:
        return self.rule.per_class and not self.labels.binary
