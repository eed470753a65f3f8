"""Samplers choose the rows that each weak learner sees. Its error is still measured on all rows."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost.inputs.labels import Truth
from jaxboost.search.plan import default_plan
from jaxboost.search.sums import UNCHECKED, running_sum, take
from jaxboost.settings import Settings, positive
from jaxboost.task import Task


class Sampler(Settings):
    """Reweights a task at random. A row that is not drawn gets weight zero."""

    def factors(self, weights: Array, truth: Truth, key: Array) -> Array:
        """`[rows]`: what to multiply each row's weight by."""
        raise NotImplementedError

    def sample(self, task: Task, truth: Truth, key: Array) -> Task:
        factors = self.factors(task.row_weights, truth, key)
        weights = task.weights * factors.reshape(-1, *[1] * (task.weights.ndim - 1))
        drew_any = weights.sum() > 0
        return task.replace(
            weights=jnp.where(drew_any, weights / jnp.where(drew_any, weights.sum(), 1), task.weights)
        )


class Bootstrap(Sampler):
    """Boosting by resampling: draw as many rows as there are, with replacement, in proportion to
    their weights. A row then weighs the number of times that it was drawn.
    """

    def factors(self, weights: Array, truth: Truth, key: Array) -> Array:
        counted = jnp.arange(len(weights)) < (weights > 0).sum()
        counts = jnp.zeros(len(weights), jnp.int32).at[draw_rows(weights, key)].add(counted, **UNCHECKED)
        return counts / lax.stop_gradient(jnp.where(counts > 0, weights, 1))


class Subsample(Sampler):
    """Keep each row with probability `fraction` (Friedman, 2002, "Stochastic gradient boosting")."""

    fraction: float = positive(0.5, most=1)

    def factors(self, weights: Array, truth: Truth, key: Array) -> Array:
        return (jax.random.uniform(key, weights.shape) < self.fraction).astype(float)


class Undersample(Sampler):
    """RUSBoost: keep all of the rarest class, and on average `ratio` times as many rows of each other.

    Seiffert, Khoshgoftaar, Van Hulse and Napolitano (2010), "RUSBoost: a hybrid approach to
    alleviating class imbalance".
    """

    ratio: float = positive(1.0)

    def factors(self, weights: Array, truth: Truth, key: Array) -> Array:
        if truth.labels.kind != "classes":
            raise ValueError("Undersample needs one class for each row. Use Subsample or Bootstrap.")
        sizes = jnp.zeros(truth.labels.outputs, jnp.int32).at[truth.y].add(weights > 0)
        rarest = jnp.where(sizes > 0, sizes, len(weights)).min()
        chance = jnp.where(sizes > rarest, self.ratio * rarest / jnp.maximum(sizes, 1), 1)
        return (jax.random.uniform(key, weights.shape) < chance[truth.y]).astype(float)


def draw_rows(weights: Array, key: Array) -> Array:
    """`[rows]` row numbers, drawn with replacement in proportion to `weights`, which sum to 1."""
    # Whole numbers add up exactly, so a row of weight zero is never drawn.
    ends = running_sum(jnp.round(lax.stop_gradient(weights) * 2**30).astype(jnp.uint32), default_plan())
    darts = (jax.random.bits(key, weights.shape, jnp.uint32) >> 2) % ends[-1]
    # A bisection in unrolled steps, which fuse into one pass. `jnp.searchsorted` is slower.
    bits = (len(ends) - 1).bit_length()
    ends, found = jnp.pad(ends, (0, 2**bits - len(ends)), mode="edge"), jnp.zeros(len(darts), jnp.int32)
    for step in (2**bit for bit in reversed(range(bits))):
        found += jnp.where(take(ends, found + (step - 1)) <= darts, step, 0).astype(jnp.int32)
    return found
