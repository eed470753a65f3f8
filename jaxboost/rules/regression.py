"""AdaBoost.R2."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxboost._core import Labels, Targets, Task, static
from jaxboost.rules.base import NEGLIGIBLE, Distribution, Rule, RuleState, Step
from jaxboost.rules.discrete import error_and_odds

_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda size: size,
    "square": jnp.square,
    "exponential": lambda size: -jnp.expm1(-size),
}


class R2(Rule, saved_as="R2"):
    """AdaBoost.R2, for regression. The prediction is the alpha-weighted median of the hypotheses.

    A row's loss `L` comes from its absolute error as a share of the largest. With weighted mean loss
    `e`, `alpha = learning_rate * ln((1 - e) / e)`, and weights are multiplied by `exp(-alpha (1 - L))`.
    A hypothesis with `e >= 1/2` is dropped, unless it is the first. That ends the fit. With a sampler,
    it counts as an unlucky draw instead, unless the round before was already near chance (`e > 0.4`):
    by then the weights sit on outliers, and more rounds do harm.

    Drucker (1997), "Improving regressors using boosting techniques".

    Attributes:
        loss: "linear" (the share itself), "square", or "exponential" (`1 - exp(-share)`).

    Example:
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = jb.fit(X, y, rounds=20, rule=jb.R2())
        >>> print(np.corrcoef(model.predict(X), y)[0, 1] > 0.6)
        True
    """

    loss: str = static(default="linear")

    kinds = ("regression",)
    combination = "median"
    spent_error = 0.4
    least_squares = True

    def __post_init__(self) -> None:
        if self.loss not in _LOSSES:
            raise ValueError(f"loss must be one of {list(_LOSSES)}; got {self.loss!r}.")

    def task(self, state: RuleState, weights: Array, targets: Targets) -> Task:
        return Task(targets.y, weights, targets.weights, None)

    def vote(self, estimate: Array, weight: Array, labels: Labels) -> Array:
        return estimate

    def losses(self, votes: Array, targets: Targets) -> Array:
        size = jnp.abs(votes - targets.y)
        # The mean of equal targets is not always exactly that target.
        size = jnp.where(size > 8 * jnp.finfo(size.dtype).eps * jnp.abs(targets.y), size, 0)
        largest = jnp.where(targets.weights > 0, size, 0).max()
        share = size / jnp.where(largest > 0, largest, 1)
        return _LOSSES[self.loss](jnp.where(share > 1, 1, share))

    def weigh(self, votes: Array, state: RuleState, distribution: Distribution, targets: Targets) -> Step:
        error, log_odds, perfect = error_and_odds(self, votes, state, distribution, targets)
        useless = error >= 0.5
        # A poor first hypothesis is still a model. Its tiny alpha lets any later one overrule it.
        least = jnp.where(state.alpha_sum == 0, NEGLIGIBLE, 0)
        alpha = jnp.where(useless, least, self.learning_rate * log_odds)
        alpha = jnp.where(perfect, state.alpha_sum * (1 + NEGLIGIBLE) + 1, alpha)
        return Step(alpha, error, perfect, useless)

    def margins(self, state: RuleState, alpha: Array, votes: Array, scores: Array, targets: Targets) -> Array:
        return state.margins + alpha * (1 - self.losses(votes, targets))
