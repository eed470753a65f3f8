"""Gentle AdaBoost."""

from typing import ClassVar

from jax import Array

from jaxboost._core.targets import Kind, Labels
from jaxboost.rules.base import Rule


class Gentle(Rule):
    """Gentle AdaBoost: Newton steps on the exponential loss.

    Each round fits `y = +-1` by weighted least squares, so a leaf votes `P(+1) - P(-1)`, and a row
    weighs `exp(-y F)`. More classes, or several labels on a row, are expanded as in `MH`.

    Friedman, Hastie and Tibshirani (2000), "Additive logistic regression", algorithms 4 and 5.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("classes", "multilabel")
    per_class: ClassVar[bool] = True

    def vote(self, estimate: Array, weight: Array, labels: Labels) -> Array:
        return estimate[..., 1] - estimate[..., 0]
