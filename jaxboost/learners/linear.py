"""Linear weak learners."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxboost.learners.network import NetworkLearner


class Logistic(NetworkLearner):
    """Multinomial logistic regression on standardised features; ridge regression for `Logit` and `R2`.

    Attributes:
        l2: the penalty on the squared coefficients, against weights that sum to 1.
        step_size: each step of gradient descent, as a share of the safe one for the loss's curvature.
        steps: full-batch steps in each round.
    """


class LinearSVM(NetworkLearner):
    """A one-against-the-rest linear support vector machine with the squared hinge loss.

    Its probabilities are the softmax of its margins, and are not calibrated. The settings, and the
    treatment of regression, are those of `Logistic`.
    """

    class_curvature: ClassVar[float] = 2.0

    def class_loss(self, outputs: Array, one_hot: Array) -> Array:
        return jnp.square(jax.nn.relu(1 - (2 * one_hot - 1) * outputs)).sum(1)
