"""Rules whose weak hypotheses vote with half the log-odds that they estimate."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxboost._core import Labels, Targets, first_highest, positive
from jaxboost.rules.base import Rule, RuleState

_LOG_LEAST_MEAN = math.log(1 / 20)


class Real(Rule, saved_as="Real"):
    """Real AdaBoost, and SAMME.R for more than two classes.

    A leaf that holds weight `W_k` of class `k` votes `(K - 1) (ln(W_k + smoothing) - their mean)`.
    For two classes that is `ln((W+ + smoothing) / (W- + smoothing)) / 2`. A row weighs
    `exp(-F_y / (K - 1))`, where `F_y` is the score of its own class.

    That weight is the geometric mean of the row's probabilities over that of its own class. Ruling
    out one class would take it to zero, even for a row that is wrong. So, unlike in the paper, the
    mean counts as at least a twentieth of that of the two likeliest classes.

    Friedman, Hastie and Tibshirani (2000), "Additive logistic regression", algorithm 2.
    Zhu, Zou, Rosset and Hastie (2009), "Multi-class AdaBoost".

    Attributes:
        smoothing: a share of all the weight, added to each class so that pure leaves stay finite.

    Example:
        After one round, a row's probability is the share of the class in its leaf.

        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> rates = jb.fit(X, y, rounds=1, rule=jb.Real()).predict_proba(X)[:, 1]
        >>> print(f"{rates.mean():.2f} {y.mean():.2f}")
        0.63 0.63
    """

    smoothing: float = positive(1e-4)

    criterion = "exponential"

    def vote(self, estimate: Array, weight: Array, labels: Labels) -> Array:
        log_weights = jnp.log(estimate * weight[..., None] + self.smoothing)
        votes = (labels.count - 1) * labels.centre(log_weights)
        return votes[..., 1] if labels.binary else votes

    def margins(self, state: RuleState, alpha: Array, votes: Array, scores: Array, targets: Targets) -> Array:
        labels = targets.labels
        if labels.binary:
            return targets.own(scores)
        ranked = labels.by_class(scores)
        leads = jax.nn.one_hot(first_highest(ranked), labels.outputs, dtype=bool)
        leaders = (ranked.max(1) + jnp.where(leads, -jnp.inf, ranked).max(1)) / (2 * (labels.count - 1))
        return targets.own(scores) / (labels.count - 1) - jnp.maximum(leaders + _LOG_LEAST_MEAN, 0)

    def logit_scale(self, labels: Labels) -> Array:
        return 1 / (labels.count - 1)


class MH(Rule, saved_as="MH"):
    """Real AdaBoost.MH, for many classes or for several labels on one row.

    Each pair of a row and a class is a two-class example of weight `exp(-Y_k F_k)`. One tree serves
    all classes, and each leaf votes `ln((W+ + s) / (W- + s)) / 2` for each, with `s = smoothing / K`.
    The history's error and bound are those of the pairs (the Hamming loss). The probabilities of
    classes are `sigmoid(2 F_k + c)`, with the `c` that makes them sum to 1.

    Schapire and Singer (1999), "Improved boosting algorithms using confidence-rated predictions".

    Attributes:
        smoothing: as in `Real`.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> Y = np.column_stack([y, X[:, 1] > 20])  # two labels on each row
        >>> predicted = jb.fit(X, Y, rounds=20, rule=jb.MH()).predict(X)
        >>> print(predicted.shape, (predicted == Y).mean() > 0.97)
        (569, 2) True
    """

    smoothing: float = positive(1e-4)

    kinds = ("classes", "multilabel")
    criterion = "exponential"
    per_class = True

    def vote(self, estimate: Array, weight: Array, labels: Labels) -> Array:
        smoothing = self.smoothing if labels.binary else self.smoothing / labels.count
        log_weights = jnp.log(estimate * weight[..., None] + smoothing)
        return (log_weights[..., 1] - log_weights[..., 0]) / 2
