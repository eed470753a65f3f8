"""Gaussian naive Bayes as a weak learner."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxboost._core import PyTree, Task, positive
from jaxboost.learners.scaling import NumericLearner, Scaling, matmul


class Gaussians(PyTree, saved_as="Gaussians"):
    """One axis-aligned Gaussian for each class, on standardised features."""

    inputs: Scaling
    prior: Array  # [classes]
    mean: Array  # [classes, features]
    variance: Array
    levels: Array | None  # for regression, the target that each of two classes stands for


class NaiveBayes(NumericLearner, saved_as="NaiveBayes"):
    """Gaussian naive Bayes. A missing value is left out of the likelihood.

    For regression, rows above and below the mean target are two classes, and the estimate is the
    mean of their mean targets, weighted by their probabilities.

    Attributes:
        smoothing: added to each variance, as a share of the feature's overall variance.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> errors = jb.fit(X, y, rounds=20, learner=jb.NaiveBayes()).history.train_error
        >>> print(f"{errors[0]:.2f}", errors[-1] < 0.03)
        0.06 True
    """

    smoothing: float = positive(1e-3)

    def fit(self, X: Array, task: Task, key: Array) -> Gaussians:
        y = task.y if task.num_classes else (task.y > (task.weights * task.y).sum()).astype(jnp.int32)
        class_weights = jax.nn.one_hot(y, task.num_classes or 2).T * task.weights[None]
        inputs = Scaling.of(X, task.weights)
        standard, seen = inputs.apply(X), (~jnp.isnan(X)).astype(float)

        def average(values: Array, counted: Array) -> Array:
            weight = matmul(class_weights, counted)
            return matmul(class_weights, values * counted) / jnp.where(weight > 0, weight, 1)

        mean = average(standard, seen)
        variance = average((standard - mean[y]) ** 2, seen) + self.smoothing
        levels = None if task.num_classes else average(task.y, jnp.ones_like(task.y))
        return Gaussians(inputs, class_weights.sum(1), mean, variance, levels)

    def predict(self, hypothesis: Gaussians, X: Array) -> Array:
        standard = hypothesis.inputs.apply(X)[:, None]
        variance = hypothesis.variance[None]
        deviance = (standard - hypothesis.mean[None]) ** 2 / variance + jnp.log(variance)
        possible = hypothesis.prior > 0
        log_prior = jnp.log(jnp.where(possible, hypothesis.prior, 1))
        log_joint = log_prior[None] - jnp.where(jnp.isnan(X)[:, None], 0, deviance).sum(2) / 2
        probabilities = jax.nn.softmax(log_joint, where=possible[None])
        return probabilities if hypothesis.levels is None else matmul(probabilities, hypothesis.levels)
