"""The protocol for weak learners."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxboost._core.settings import Settings
from jaxboost._core.task import Task, Vote
from jaxboost._search.data import Data
from jaxboost._search.features import Features
from jaxboost._search.prepare import without_index
from jaxboost.samplers import draw_rows
from jaxboost.sources import Source


class Learner(Settings):
    """A weak learner. Subclass this, declare settings as fields, and write `fit` and `predict` in JAX.

    Every rule can then boost it, inside the compiled loop. A subclass is a frozen dataclass and a
    pytree. Declare a setting that must not be traced, such as a size, with `jb.static(default=...)`.

    Attributes:
        takes_weights: set this to False if `fit` ignores `task.weights`. It is then given rows
            drawn with replacement in proportion to their weights.
    """

    takes_weights: ClassVar[bool] = True

    def fit(self, X: Array, task: Task, key: Array) -> Any:
        """Solve `task` on `[rows, features]` data. Gives a hypothesis: a pytree of arrays of fixed shapes."""
        raise NotImplementedError(f"{type(self).__name__} must define fit(X, task, key).")

    def predict(self, hypothesis: Any, X: Array) -> Array:
        """`[rows, num_classes]` probabilities (one-hot will do), or `[rows]` means for regression."""
        raise NotImplementedError(f"{type(self).__name__} must define predict(hypothesis, X).")

    @property
    def is_random(self) -> bool:
        """Whether another key could give a better hypothesis, so a useless one does not end the fit."""
        return not self.takes_weights

    # The loop calls the methods below. Only a learner that searches an index needs its own.

    def prepare(self, X: Any) -> Data:
        """Training features in the form that `train` needs."""
        return without_index(X)

    def train(self, data: Features, task: Task, key: Array, vote: Vote) -> tuple[Any, Array]:
        """A hypothesis, and its votes on the training rows."""
        X = data.source.dense()

        def fit_one(y: Array, weights: Array, key: Array) -> Any:
            total = weights.sum()  # zero for the output of a class that is absent
            weights = jnp.where(total > 0, weights / jnp.where(total > 0, total, 1), task.sample_weights)
            if self.takes_weights:
                return self.fit(X, task.replace(y=y, weights=weights), key)
            draw_key, key = jax.random.split(key)
            rows, even = draw_rows(weights, draw_key, data.tuning), jnp.full_like(weights, 1 / len(weights))
            return self.fit(X[rows], task.replace(y=y[rows], weights=even, sample_weights=even), key)

        if task.y.ndim == 1:
            hypothesis = fit_one(task.y, task.weights, key)
        else:
            hypothesis = jax.vmap(fit_one, (1, 1, 0))(
                task.y, task.weights, jax.random.split(key, task.y.shape[1])
            )

        if any(
            jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key) for leaf in jax.tree.leaves(hypothesis)
        ):
            raise ValueError(
                f"{type(self).__name__}.fit must not give a key. Store jax.random.key_data(key)."
            )

        def checked_vote(estimate: Array, weight: Array) -> Array:
            expected = (*task.y.shape, task.num_classes) if task.num_classes else task.y.shape
            if estimate.shape != expected:
                form = "[rows, num_classes] probabilities" if task.num_classes else "[rows] means"
                raise ValueError(
                    f"{type(self).__name__}.predict must give {form}: {expected}, not {estimate.shape}."
                )
            return vote(estimate, weight)

        return hypothesis, self.votes(hypothesis, data.source, checked_vote, task.y.ndim == 2)

    def votes(self, hypothesis: Any, source: Source, vote: Vote, per_class: bool) -> Array:
        """A hypothesis's votes on new rows. If `per_class`, it is a stack with one for each class."""
        predict = jax.vmap(self.predict, (0, None), 1) if per_class else self.predict
        estimate = predict(hypothesis, source.dense()).astype(float)
        return vote(estimate, jnp.ones(estimate.shape[: 1 + per_class], float))
