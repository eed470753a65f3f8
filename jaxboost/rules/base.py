"""The protocol for boosting rules, and what they share: weights from margins, and the weighted error."""

from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.sums import steady_sum
from jaxboost._core import Kind, Labels, PyTree, Settings, Targets, Task, highest, positive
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
    extra: Any = None  # the rule's own state; see `Rule.init_extra`


class Distribution(PyTree):
    """The normalised row weights for the next round."""

    weights: Array  # shaped like the margins, summing to 1
    log_total: Array  # the logarithm of their sum before it was made 1


class Step(PyTree):
    """The alpha and the weighted error of one weak hypothesis, and whether the fit should stop."""

    alpha: Array
    error: Array
    perfect: Array  # the fit can end here
    useless: Array  # no better than chance; its alpha is then zero, unless the rule keeps it anyway


class Rule(Settings):
    """A boosting algorithm. The defaults are those of confidence-rated boosting, whose votes carry
    their own size (Schapire and Singer, 1999, "Improved boosting algorithms using confidence-rated
    predictions").

    A subclass writes `vote`, or starts from a built-in rule. A round calls `task`, trains the learner,
    and then calls `vote`, `weigh`, `update` and `distribution`. Their `state` has the training rows'
    `scores` and `margins`, the `alpha_sum`, and the rule's own `extra`.

    Attributes:
        learning_rate: multiplies every alpha.
        kinds: the problems that it solves, among "classes", "multilabel" and "regression".
        criterion: the split criterion of trees that name none.
        spent_error: after a round with more error than this, a useless hypothesis ends even a random fit.
        combination: whether the model is the "sum" or the "median" of the votes, weighted by their alphas.
        per_class: whether each class is a two-class problem of its own.
        least_squares: whether the weak learner's task is a regression.
        bounds_multiclass_error: whether the history's bound holds beyond two classes.

    Example:
        A rule that halves its step in each round.

        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> class Decaying(jb.Gentle):
        ...     def init_extra(self, targets):
        ...         return 1.0
        ...
        ...     def update_extra(self, state, alpha, votes, targets):
        ...         return state.extra / 2
        ...
        ...     def weigh(self, votes, state, distribution, targets):
        ...         step = super().weigh(votes, state, distribution, targets)
        ...         return step.replace(alpha=step.alpha * state.extra)
        >>> jb.fit(X, y, rounds=4, rule=Decaying()).history.alpha.tolist()
        [1.0, 0.5, 0.25, 0.125]
    """

    learning_rate: float = positive(1.0)

    kinds: ClassVar[tuple[Kind, ...]] = ("classes",)
    criterion: ClassVar[str] = "gini"
    spent_error: ClassVar[float] = 1.0
    combination: ClassVar[Literal["sum", "median"]] = "sum"
    per_class: ClassVar[bool] = False
    least_squares: ClassVar[bool] = False
    bounds_multiclass_error: ClassVar[bool] = False

    def vote(self, estimate: Array, weight: Array, labels: Labels) -> Array:
        """Votes, in the shape of scores, from a learner's estimates and the weight behind each.

        An estimate is `[..., classes]` probabilities, or `[...]` means if the task is a regression.
        """
        raise NotImplementedError

    def task(self, state: RuleState, weights: Array, targets: Targets) -> Task:
        """The problem for the next weak learner."""
        if weights.ndim == 2:
            return Task((targets.signs > 0).astype(jnp.int32), weights, targets.weights, 2, self.criterion)
        return Task(targets.y, weights, targets.weights, targets.labels.outputs, self.criterion)

    def losses(self, votes: Array, targets: Targets) -> Array:
        """How wrong each vote is, from 0 to 1, in the shape of the margins."""
        if self._by_class(targets):
            return ((votes > 0) != (targets.signs > 0)).astype(float)
        return (targets.labels.decide(votes) != targets.y).astype(float)

    def weigh(self, votes: Array, state: RuleState, distribution: Distribution, targets: Targets) -> Step:
        """The alpha and the error of a hypothesis, from its votes on all training rows."""
        error = (distribution.weights * self.losses(votes, targets)).sum()
        alpha = jnp.asarray(self.learning_rate, float)
        # A sure learner need not outvote the others at once, so go on until the ensemble is right too.
        perfect = lax.cond(
            error == 0, lambda: targets.error(state.scores + alpha * votes) == 0, lambda: False
        )
        useless = (distribution.weights * _magnitude(votes, distribution.weights)).sum() < NEGLIGIBLE
        return Step(jnp.where(useless & ~perfect, 0, alpha), error, perfect, useless)

    def margins(self, state: RuleState, alpha: Array, votes: Array, scores: Array, targets: Targets) -> Array:
        """The margins after a round that brought the ensemble to `scores`."""
        return targets.signs * scores

    def log_weights(self, margins: Array) -> Array:
        """The logarithm of the factor on each sample weight."""
        return -margins

    def log_bound(self, state: RuleState, distribution: Distribution, targets: Targets) -> Array:
        """The logarithm of the bound on the training error: the product of the weight normalisers."""
        return distribution.log_total

    def log_loss(self, state: RuleState, distribution: Distribution, targets: Targets) -> Array:
        """The logarithm of the loss that the rule lowers. If it soars, the fit has diverged."""
        return self.log_bound(state, distribution, targets)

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

    def init_extra(self, targets: Targets) -> Any:
        """The first `state.extra`: any pytree of arrays that the rule carries from round to round."""
        return None

    def update_extra(self, state: RuleState, alpha: Array, votes: Array, targets: Targets) -> Any:
        """`state.extra` after a round whose alpha is not zero. It keeps its shapes and types.

        It is not saved: a resumed fit rebuilds it by calling this for each earlier round.
        """
        return state.extra

    def start(self, targets: Targets) -> RuleState:
        """The state of an empty ensemble."""
        scores, zero = jnp.zeros((len(targets.y), *targets.labels.score_shape), float), jnp.zeros((), float)
        margins = scores if self._by_class(targets) else jnp.zeros(len(scores), float)
        return self.update(RuleState(scores, margins, zero, self.init_extra(targets)), zero, scores, targets)

    def update(self, state: RuleState, alpha: Array, votes: Array, targets: Targets) -> RuleState:
        """Add one hypothesis to the ensemble. With an alpha of zero, nothing changes."""
        alpha_sum = state.alpha_sum + alpha
        if self.combination == "sum":
            scores = state.scores + alpha * votes
        else:  # a running median would need every hypothesis, so the running mean stands in for it
            scores = state.scores + alpha / jnp.where(alpha_sum > 0, alpha_sum, 1) * (votes - state.scores)
        extra = self.update_extra(state, alpha, votes, targets)
        extra = jax.tree.map(lambda new, old: jnp.where(alpha == 0, old, new), extra, state.extra)
        return RuleState(scores, self.margins(state, alpha, votes, scores, targets), alpha_sum, extra)

    def distribution(self, state: RuleState, targets: Targets) -> Distribution:
        """The next round's weights, made afresh from the margins, so a row that underflowed can return."""
        terms, log_unit, counted = scaled_weights(self.log_weights(state.margins), targets)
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
        weights = weights[:, None] * targets.labels.present.astype(weights.dtype)[None]
        log_weights, exponents = log_weights[:, None], exponents - jnp.log(targets.labels.present.sum())
    counted = (weights > 0) & among
    log_unit = highest(jnp.where(counted, exponents + log_weights, -jnp.inf))
    exponents = jnp.minimum(exponents - jnp.where(log_unit > -jnp.inf, log_unit, 0), _MAX_EXPONENT)
    # Only rounding, at margins near 1 / eps, can take a counted term past 1.
    return jnp.minimum(weights * jnp.exp(exponents), 2), log_unit, counted


def _magnitude(votes: Array, like: Array) -> Array:
    return jnp.abs(votes) if votes.ndim == like.ndim else jnp.abs(votes).max(-1)
