"""What all rules share: weights from margins, and the weighted error."""

from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.sums import steady_sum
from jaxboost._core.pytree import PyTree
from jaxboost._core.settings import Settings, positive
from jaxboost._core.targets import Kind, Labels, Targets, first_highest
from jaxboost._core.task import Task
from jaxboost.rules.links import one_vs_rest_logits

NEGLIGIBLE = 1e-6
"""An edge, vote or difference in probability that rounding alone could cause."""

_MAX_EXPONENT = 85.0
_LEAST_SHARE = 1e-36


class RuleState(PyTree):
    """The ensemble so far, on the training rows."""

    scores: Array  # the sum of alpha * votes
    margins: Array  # [rows], or [rows, outputs] if each class is its own problem
    alpha_sum: Array


class Distribution(PyTree):
    """The weights that a rule_state calls for."""

    weights: Array  # shaped like the margins, summing to 1
    log_total: Array  # the logarithm of their sum before it was made 1


class Step(PyTree):
    """A rule's judgement of one weak hypothesis."""

    alpha: Array
    error: Array
    perfect: Array  # the fit can end here
    useless: Array  # no better than chance; its alpha is then zero, unless the rule keeps it anyway


class Rule(Settings):
    """A boosting algorithm. The defaults are those of confidence-rated boosting, whose votes carry
    their own size (Schapire and Singer, 1999, "Improved boosting algorithms using confidence-rated
    predictions").

    Attributes:
        learning_rate: multiplies every alpha.
    """

    learning_rate: float = positive(1.0)

    kinds: ClassVar[tuple[Kind, ...]] = ("classes",)
    criterion: ClassVar[str] = "gini"
    spent_error: ClassVar[float] = 1.0  # after a round with more error, a useless draw ends a random fit
    combination: ClassVar[Literal["sum", "median"]] = "sum"  # of the votes, weighted by their alphas
    per_class: ClassVar[bool] = False  # whether each class is a two-class problem of its own
    least_squares: ClassVar[bool] = False  # whether the weak learner's task is a regression
    bounds_multiclass_error: ClassVar[bool] = False  # whether the history's bound holds beyond two classes

    def vote(self, estimate: Array, weight: Array, labels: Labels) -> Array:
        """Votes, in the shape of scores, from a learner's estimates and the weight behind them."""
        raise NotImplementedError

    def task(self, rule_state: RuleState, weights: Array, targets: Targets) -> Task:
        """The problem for the next weak learner."""
        if weights.ndim == 2:
            return Task((targets.signs > 0).astype(jnp.int32), weights, targets.weights, 2, self.criterion)
        return Task(targets.y, weights, targets.weights, targets.labels.outputs, self.criterion)

    def losses(self, votes: Array, targets: Targets) -> Array:
        """How wrong each vote is, from 0 to 1, in the shape of the margins."""
        if self._by_class(targets):
            return ((votes > 0) != (targets.signs > 0)).astype(float)
        return (targets.labels.decide(votes) != targets.y).astype(float)

    def weigh(
        self, votes: Array, rule_state: RuleState, distribution: Distribution, targets: Targets
    ) -> Step:
        """Judge a hypothesis by its votes on all training rows."""
        error = (distribution.weights * self.losses(votes, targets)).sum()
        alpha = jnp.asarray(self.learning_rate, float)
        # A sure learner need not outvote the others at once, so go on until the ensemble is right too.
        perfect = (error == 0) & (targets.error(rule_state.scores + alpha * votes) == 0)
        useless = (distribution.weights * _magnitude(votes, distribution.weights)).sum() < NEGLIGIBLE
        return Step(jnp.where(useless & ~perfect, 0, alpha), error, perfect, useless)

    def margins(
        self, before: RuleState, alpha: Array, votes: Array, scores: Array, targets: Targets
    ) -> Array:
        """The margins after a round that brought the ensemble to `scores`."""
        return targets.signs * scores

    def log_weights(self, margins: Array) -> Array:
        """The logarithm of the factor on each sample weight."""
        return -margins

    def log_bound(self, rule_state: RuleState, distribution: Distribution, targets: Targets) -> Array:
        """The logarithm of the bound on the training error: the product of the weight normalisers."""
        return distribution.log_total

    def log_loss(self, rule_state: RuleState, distribution: Distribution, targets: Targets) -> Array:
        """The logarithm of the loss that the rule lowers. If it soars, the fit has diverged."""
        return self.log_bound(rule_state, distribution, targets)

    def logit_scale(self, labels: Labels) -> Array | float:
        """The `c` for which `c * scores` are the logits, unless the rule is one-vs-rest."""
        return jnp.where(labels.count == 2, 1.0, 2.0)

    def is_one_vs_rest(self, labels: Labels) -> bool:
        """Whether each class's score is half its log-odds against all the others."""
        return self.per_class and not labels.binary and labels.own_link

    def logits(self, scores: Array, labels: Labels) -> Array:
        """`[..., classes]` values whose softmax estimates the class probabilities."""
        if self.is_one_vs_rest(labels):
            return one_vs_rest_logits(labels.by_class(scores))
        return labels.by_class(self.logit_scale(labels) * scores)

    def start(self, targets: Targets) -> RuleState:
        """The rule_state of an empty ensemble."""
        scores = jnp.zeros((len(targets.y), *targets.labels.score_shape), float)
        margins = scores if self._by_class(targets) else jnp.zeros(len(scores), float)
        return self.update(
            RuleState(scores, margins, jnp.zeros((), float)), jnp.zeros((), float), scores, targets
        )

    def update(self, rule_state: RuleState, alpha: Array, votes: Array, targets: Targets) -> RuleState:
        """Add one hypothesis to the ensemble."""
        scores = rule_state.scores + alpha * votes
        return RuleState(
            scores, self.margins(rule_state, alpha, votes, scores, targets), rule_state.alpha_sum + alpha
        )

    def distribution(self, rule_state: RuleState, targets: Targets) -> Distribution:
        """Weights come afresh from the margins in each round, so a row that underflowed can return."""
        terms, log_unit, counted = scaled_weights(self.log_weights(rule_state.margins), targets)
        total = jnp.maximum(steady_sum(terms), _LEAST_SHARE)  # so a resumed fit has the bits of a long one
        # A weight of exactly zero would mean that the row is absent.
        return Distribution(terms / total + jnp.where(counted, _LEAST_SHARE, 0), jnp.log(total) + log_unit)

    def _by_class(self, targets: Targets) -> bool:
        return self.per_class and not targets.labels.binary


def scaled_weights(
    exponents: Array, targets: Targets, among: Array | bool = True
) -> tuple[Array, Array, Array]:
    """`sample weight * exp(exponents)`, in units of the largest `among` some rows, so none overflows.

    The sample weights multiply rather than join the exponents, so they have a gradient at zero.

    Returns:
        The terms, the logarithm of their unit (-inf if there are none), and which are truly above zero.
    """
    weights, log_weights = targets.weights, targets.log_weights
    if exponents.ndim == 2:
        weights = weights[:, None] * targets.labels.present[None]
        log_weights, exponents = log_weights[:, None], exponents - jnp.log(targets.labels.present.sum())
    counted = (weights > 0) & among
    log_unit = lax.stop_gradient(jnp.where(counted, exponents + log_weights, -jnp.inf).max())
    exponents = jnp.minimum(exponents - jnp.where(log_unit > -jnp.inf, log_unit, 0), _MAX_EXPONENT)
    # Only rounding, at margins near 1 / eps, can take a counted term past 1.
    return jnp.minimum(weights * jnp.exp(exponents), 2), log_unit, counted


def _magnitude(votes: Array, like: Array) -> Array:
    return jnp.abs(votes) if votes.ndim == like.ndim else jnp.abs(votes).max(-1)


def heaviest_class(estimate: Array, labels: Labels) -> Array:
    """One-hot `[..., classes]`: the present class of the highest estimate, the first of any that tie."""
    estimate = jnp.where(jnp.broadcast_to(labels.present, estimate.shape), estimate, -jnp.inf)
    first = first_highest(estimate, NEGLIGIBLE)
    return jnp.where(first[..., None] < labels.outputs, jax.nn.one_hot(first, labels.outputs), jnp.nan)
