"""The protocol for weak learners."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend import Tuning
from jaxboost._backend.arrays import count_below
from jaxboost._backend.sums import running_sum
from jaxboost._core import Settings, Task, Vote
from jaxboost._search.features import Data, Features
from jaxboost._search.prepare import without_index
from jaxboost.sources import Source


class Learner(Settings):
    """A weak learner. Subclass this, declare settings as fields, and write `fit` and `predict` in JAX.

    Every rule can then boost it, inside the compiled loop. A subclass is a frozen dataclass and a
    pytree. Declare a setting that must not be traced, such as a size, with `jb.static(default=...)`.

    `prepare`, `carried_root`, `train` and `votes` are the protocol of indexed learners, and the library
    calls only those. `Tree` overrides them to search sorted or binned features. By default they call `fit`
    and `predict` on a dense matrix, so leave them as they are.

    Attributes:
        takes_weights: set this to False if `fit` ignores `task.weights`. It is then given rows
            drawn with replacement in proportion to their weights.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> class NearestMean(jb.Learner):
        ...     def fit(self, X, task, key):
        ...         weights = jax.nn.one_hot(task.y, task.num_classes).T * task.weights
        ...         return weights @ X / weights.sum(1, keepdims=True)
        ...
        ...     def predict(self, means, X):
        ...         return jax.nn.softmax(-((X[:, None] - means) ** 2).sum(2))
        >>> model = jb.fit(X / X.std(0), y, rounds=10, learner=NearestMean())
        >>> print(model.hypotheses.shape, model.history.train_error[-1] < model.history.train_error[0])
        (10, 2, 30) True
    """

    takes_weights: ClassVar[bool] = True

    def fit(self, X: Array, task: Task, key: Array) -> Any:
        """Solve `task` on `[rows, features]` data. Gives a hypothesis: a pytree of arrays of fixed shapes."""
        raise NotImplementedError(f"{type(self).__name__} must define fit(X, task, key).")

    def predict(self, hypothesis: Any, X: Array) -> Array:
        """`[rows, num_classes]` probabilities (one-hot will do), or `[rows]` means for regression."""
        raise NotImplementedError(f"{type(self).__name__} must define predict(hypothesis, X).")

    def init_state(self, features: int, num_classes: int | None) -> Any:
        """The first `task.state`: any pytree of arrays that `fit` needs from earlier rounds.

        Under a rule that sets one problem for each class, each problem has a state of its own.
        """
        return None

    def update_state(self, state: Any, hypothesis: Any) -> Any:
        """`task.state` after a round whose alpha is not zero. It keeps its shapes and types.

        It is not saved: a resumed fit rebuilds it by calling this for each earlier hypothesis.
        """
        return state

    @property
    def is_random(self) -> bool:
        """Whether another key could give a better hypothesis, so a useless one does not end the fit."""
        return not self.takes_weights

    def prepare(self, X: Any) -> Data:
        """For indexed learners: the training features, with any index that `train` searches."""
        return without_index(X)

    def carried_root(self, data: Features, task: Task) -> Any:
        """For indexed learners: any sums that each round brings up to date and passes as `task.state`."""
        return None

    def train(self, data: Features, task: Task, key: Array, vote: Vote) -> tuple[Any, Array]:
        """For indexed learners: a hypothesis, and its votes on the training rows."""
        X = data.source.dense()

        def fit_one(y: Array, weights: Array, state: Any, key: Array) -> Any:
            total = weights.sum()  # zero for the output of a class that is absent
            weights = jnp.where(total > 0, weights / jnp.where(total > 0, total, 1), task.sample_weights)
            own = task.replace(y=y, weights=weights, state=state)
            if self.takes_weights:
                return self.fit(X, own, key)
            draw_key, key = jax.random.split(key)
            rows, even = _draw_rows(weights, draw_key, data.tuning), jnp.full_like(weights, 1 / len(weights))
            return self.fit(X[rows], own.replace(y=y[rows], weights=even, sample_weights=even), key)

        if task.y.ndim == 1:
            hypothesis = fit_one(task.y, task.weights, task.state, key)
        else:
            keys = jax.random.split(key, task.y.shape[1])
            hypothesis = jax.vmap(fit_one, (1, 1, 0, 0))(task.y, task.weights, task.state, keys)

        if any(jnp.issubdtype(jnp.result_type(x), jax.dtypes.prng_key) for x in jax.tree.leaves(hypothesis)):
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
        """For indexed learners: the votes on new rows. If `per_class`, the task had an output per class."""
        predict = jax.vmap(self.predict, (0, None), 1) if per_class else self.predict
        estimate = predict(hypothesis, source.dense()).astype(float)
        return vote(estimate, jnp.ones(estimate.shape[: 1 + per_class], float))


def first_state(learner: Learner, features: int, task: Task) -> Any:
    """The learner's state before any round, stacked if the task has several outputs."""
    state = learner.init_state(features, task.num_classes)
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (*task.y.shape[1:], *jnp.shape(leaf))), state)


def next_state(learner: Learner, state: Any, task: Task, hypothesis: Any, alpha: Array) -> Any:
    """The learner's state after a round. With an alpha of zero, nothing changes."""
    if state is None:
        return None
    update = learner.update_state if task.y.ndim == 1 else jax.vmap(learner.update_state)
    return jax.tree.map(lambda new, old: jnp.where(alpha == 0, old, new), update(state, hypothesis), state)


def _draw_rows(weights: Array, key: Array, tuning: Tuning) -> Array:
    """`[rows]` row numbers, drawn with replacement in proportion to `weights`, which sum to 1."""
    # Whole numbers add up exactly, so a row of weight zero is never drawn.
    ends = running_sum(jnp.round(lax.stop_gradient(weights) * 2**30).astype(jnp.uint32), tuning)
    darts = (jax.random.bits(key, weights.shape, jnp.uint32) >> 2) % ends[-1]
    return count_below(ends, darts + 1, tuning)
