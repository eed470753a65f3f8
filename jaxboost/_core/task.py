"""The weighted problem that a rule sets and a learner solves."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxboost._core.pytree import PyTree, static

Vote = Callable[[Array, Array], Array]
"""Turns a learner's estimates, and the weight of the rows behind each, into votes."""


class Task(PyTree, pickled_as="Task"):
    """Estimate the class probabilities of `y`, or its mean if `num_classes` is None.

    Attributes:
        y: `[rows]` classes from 0 to `num_classes - 1`, or real targets.
        weights: `[rows]`, summing to 1. A row of weight zero must have no influence.
        sample_weights: `[rows]`, the user's own weights, summing to 1.
        num_classes: the number of classes, or None for regression.
        criterion: the rule's preferred split criterion.
        unsampled_weights: for a classifier with a sampler, `weights` before the rows were drawn.
        state: what the learner carries from round to round; see `Learner.init_state`.

    For rules that set one problem per class, `y` and `weights` are `[rows, outputs]`.
    `Learner.fit` never sees that form: it is called once for each output.

    Example:
        A learner can be tried on a task of your own, outside a fit.

        >>> X, weights = jnp.array([[0.0], [1.0], [4.0], [5.0]]), jnp.full(4, 0.25)
        >>> task = jb.Task(jnp.array([0, 0, 1, 1]), weights, weights, num_classes=2)
        >>> learner = jb.NaiveBayes()
        >>> learner.predict(learner.fit(X, task, jax.random.key(0)), X).argmax(1).tolist()
        [0, 0, 1, 1]
    """

    y: Array
    weights: Array
    sample_weights: Array
    num_classes: int | None = static()
    criterion: str = static(default="gini")
    unsampled_weights: Array | None = None
    state: Any = None

    def unsampled(self) -> "Task":
        """The task from which a tree's leaves take their values."""
        return self if self.unsampled_weights is None else self.replace(weights=self.unsampled_weights)

    @property
    def row_weights(self) -> Array:
        """`[rows]`: the weights, added over any outputs."""
        return self.weights if self.weights.ndim == 1 else self.weights.sum(1)
