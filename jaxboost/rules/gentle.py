"""Gentle AdaBoost."""

from jax import Array

from jaxboost._core import Labels
from jaxboost.rules.base import Rule


class Gentle(Rule, saved_as="Gentle"):
    """Gentle AdaBoost: Newton steps on the exponential loss.

    Each round fits `y = +-1` by weighted least squares, so a leaf votes `P(+1) - P(-1)`, and a row
    weighs `exp(-y F)`. More classes, or several labels on a row, are expanded as in `MH`.

    Friedman, Hastie and Tibshirani (2000), "Additive logistic regression", algorithms 4 and 5.

    Example:
        A vote lies between -1 and 1.

        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> scores = jb.fit(X, y, rounds=1, rule=jb.Gentle()).decision_function(X)
        >>> print(f"{scores.min():.2f} {scores.max():.2f}")
        -0.88 0.83
    """

    kinds = ("classes", "multilabel")
    per_class = True

    def vote(self, estimate: Array, weight: Array, labels: Labels) -> Array:
        return estimate[..., 1] - estimate[..., 0]
