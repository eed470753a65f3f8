"""AdaBoost.R2."""

from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxboost.inputs.labels import Kind, Labels, Truth
from jaxboost.pytree import static
from jaxboost.rules.base import NEGLIGIBLE, Distribution, Rule, Tally, Verdict
from jaxboost.rules.discrete import error_and_odds
from jaxboost.task import Task

_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda size: size,
    "square": jnp.square,
    "exponential": lambda size: -jnp.expm1(-size),
}


class R2(Rule):
    """AdaBoost.R2, for regression. The prediction is the alpha-weighted median of the hypotheses.

    A row's loss `L` comes from its absolute error as a share of the largest. With weighted mean loss
    `e`, `alpha = learning_rate * ln((1 - e) / e)`, and weights are multiplied by `exp(-alpha (1 - L))`.
    A hypothesis with `e >= 1/2` is dropped, unless it is the first. That ends the fit. With a sampler,
    it counts as an unlucky draw instead, unless the round before was already near chance (`e > 0.4`):
    by then the weights sit on outliers, and more rounds do harm.

    Drucker (1997), "Improving regressors using boosting techniques".

    Attributes:
        loss: "linear" (the share itself), "square", or "exponential" (`1 - exp(-share)`).
    """

    loss: str = static(default="linear")

    kinds: ClassVar[tuple[Kind, ...]] = ("regression",)
    spent_error: ClassVar[float] = 0.4

    def __post_init__(self) -> None:
        if self.loss not in _LOSSES:
            raise ValueError(f"loss must be one of {list(_LOSSES)}; got {self.loss!r}.")

    def task(self, tally: Tally, weights: Array, truth: Truth) -> Task:
        return Task(truth.y, weights, truth.weights, None)

    def vote(self, estimate: Array, weight: Array, labels: Labels) -> Array:
        return estimate

    def losses(self, votes: Array, truth: Truth) -> Array:
        size = jnp.abs(votes - truth.y)
        # The mean of equal targets is not always exactly that target.
        size = jnp.where(size > 8 * jnp.finfo(size.dtype).eps * jnp.abs(truth.y), size, 0)
        largest = jnp.where(truth.weights > 0, size, 0).max()
        share = size / jnp.where(largest > 0, largest, 1)
        return _LOSSES[self.loss](jnp.where(share > 1, 1, share))

    def weigh(self, votes: Array, tally: Tally, distribution: Distribution, truth: Truth) -> Verdict:
        error, log_odds, perfect = error_and_odds(self, self.losses(votes, truth), tally, distribution, truth)
        useless = error >= 0.5
        # A poor first hypothesis is still a model. Its tiny alpha lets any later one overrule it.
        alpha = jnp.where(useless, NEGLIGIBLE * (tally.alpha_sum == 0), self.learning_rate * log_odds)
        alpha = jnp.where(perfect, tally.alpha_sum * (1 + NEGLIGIBLE) + 1, alpha)
        return Verdict(alpha, error, perfect, useless)

    def update(self, tally: Tally, alpha: Array, votes: Array, truth: Truth) -> Tally:
        """A running median would need every hypothesis, so the tally holds the running mean."""
        alpha_sum = tally.alpha_sum + alpha
        scores = tally.scores + alpha / jnp.where(alpha_sum > 0, alpha_sum, 1) * (votes - tally.scores)
        return Tally(scores, tally.margins + alpha * (1 - self.losses(votes, truth)), alpha_sum)
