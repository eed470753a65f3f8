"""Samplers choose the rows that each weak learner sees. Its error is still measured on all rows."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost.inputs.labels import Truth
from jaxboost.search.access import count_below
from jaxboost.search.plan import Plan
from jaxboost.search.sums import running_sum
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
    """Boosting by resampling: rows are drawn with replacement, in proportion to their weights.

    Of `n` rows, one of weight `w` is drawn Poisson(`n w`) times, and then weighs that count
    (Oza and Russell, 2001, "Online bagging and boosting").
    """

    def factors(self, weights: Array, truth: Truth, key: Array) -> Array:
        weights = lax.stop_gradient(weights)
        counts = _poisson_quantile((weights > 0).sum() * weights, _uniform(key, len(weights)))
        return counts / jnp.where(counts > 0, weights, 1)


class Subsample(Sampler):
    """Keep each row with probability `fraction` (Friedman, 2002, "Stochastic gradient boosting")."""

    fraction: float = positive(0.5, most=1)

    def factors(self, weights: Array, truth: Truth, key: Array) -> Array:
        return (_uniform(key, len(weights)) < self.fraction).astype(float)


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
        return (_uniform(key, len(weights)) < chance[truth.y]).astype(float)


def draw_rows(weights: Array, key: Array, plan: Plan) -> Array:
    """`[rows]` row numbers, drawn with replacement in proportion to `weights`, which sum to 1."""
    # Whole numbers add up exactly, so a row of weight zero is never drawn.
    ends = running_sum(jnp.round(lax.stop_gradient(weights) * 2**30).astype(jnp.uint32), plan)
    darts = (jax.random.bits(key, weights.shape, jnp.uint32) >> 2) % ends[-1]
    return count_below(ends, darts + 1, plan)


def _uniform(key: Array, rows: int) -> Array:
    """`[rows]` numbers in (0, 1): the row numbers, scrambled by two keyed passes of an integer hash.

    On a CPU, `jax.random.uniform` would take a quarter of a small round.
    """
    state = jnp.arange(rows, dtype=jnp.uint32)
    for word in jax.random.key_data(key):
        state += word
        for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):  # MurmurHash3's constants
            state = (state ^ (state >> shift)) * jnp.uint32(multiplier)
    return ((state >> 9).astype(float) + 0.5) / 2**23


def _poisson_quantile(mean: Array, level: Array) -> Array:
    """Summed term by term for a small mean, and by the Cornish-Fisher expansion for a large one."""
    term = reached = jnp.exp(-mean)
    count = jnp.zeros_like(mean)
    for k in range(1, 15):
        count += level > reached
        term *= mean * (1 / k)
        reached += term
    normal = 2**0.5 * lax.erf_inv(2 * level - 1)
    root = jnp.sqrt(jnp.maximum(mean, 4))
    expanded = jnp.round(mean + root * normal + (normal**2 - 1) / 6 - (2 * normal + normal**3) / (72 * root))
    return jnp.where(mean < 4, count, jnp.maximum(expanded, 0))
