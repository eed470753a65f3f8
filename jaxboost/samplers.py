"""Samplers choose the rows that each weak learner sees. It is still weighed and judged on all rows."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.arrays import count_below
from jaxboost._backend.sums import running_sum
from jaxboost._backend.tuning import Tuning
from jaxboost._core.settings import Settings, positive
from jaxboost._core.targets import Targets
from jaxboost._core.task import Task


class Sampler(Settings):
    """Reweights a task at random. A row that is not drawn gets weight zero.

    A classifier's tree takes its splits from the sample, and the values of its leaves from all rows.
    """

    def factors(self, weights: Array, truth: Targets, key: Array) -> Array:
        """`[rows]`: what to multiply each row's weight by."""
        raise NotImplementedError

    def sample(self, task: Task, truth: Targets, key: Array) -> Task:
        factors = self.factors(task.row_weights, truth, key)
        weights = task.weights * factors.reshape(-1, *[1] * (task.weights.ndim - 1))
        drew_any = weights.sum() > 0
        return task.replace(
            weights=jnp.where(drew_any, weights / jnp.where(drew_any, weights.sum(), 1), task.weights),
            # A leaf whose rare rows were not drawn would look pure, and cast a huge vote against them.
            unsampled_weights=None if truth.labels.kind == "regression" else task.weights,
        )


class Bootstrap(Sampler):
    """Boosting by resampling: rows are drawn with replacement, in proportion to their weights.

    Of `n` rows, one of weight `w` is drawn Poisson(`n w`) times, and then weighs that count
    (Oza and Russell, 2001, "Online bagging and boosting"). The counts are approximate: from a mean
    of 4 on they come from an expansion of the Poisson quantile, which can be off by one or two.
    """

    def factors(self, weights: Array, truth: Targets, key: Array) -> Array:
        weights = lax.stop_gradient(weights)
        counts = _poisson_quantile((weights > 0).sum() * weights, _uniform(key, len(weights)))
        return counts / jnp.where(counts > 0, weights, 1)


class Subsample(Sampler):
    """Keep each row with probability `fraction` (Friedman, 2002, "Stochastic gradient boosting")."""

    fraction: float = positive(0.5, most=1)

    def factors(self, weights: Array, truth: Targets, key: Array) -> Array:
        return (_uniform(key, len(weights)) < self.fraction).astype(float)


class Undersample(Sampler):
    """RUSBoost: keep all of the rarest class, and about `ratio` times as many rows of each other.

    Within a class, a row's chance is in proportion to its weight, up to 1, and the weight of a row
    that is kept is divided by its chance. So the sample stands for all rows, and the probabilities
    keep the base rates. For decisions that treat the classes alike, give them equal total weights.

    Seiffert, Khoshgoftaar, Van Hulse and Napolitano (2010), "RUSBoost: a hybrid approach to
    alleviating class imbalance".
    """

    ratio: float = positive(1.0)

    def factors(self, weights: Array, truth: Targets, key: Array) -> Array:
        if truth.labels.kind != "classes":
            raise ValueError("Undersample needs one class for each row. Use Subsample or Bootstrap.")
        weights = lax.stop_gradient(weights)
        members = (truth.y[:, None] == jnp.arange(truth.labels.outputs)[None]) & (weights > 0)[:, None]
        sizes, totals = members.sum(0), jnp.where(members, weights[:, None], 0).sum(0)
        rarest = jnp.where(sizes > 0, sizes, len(weights)).min()
        share = weights / jnp.where(totals > 0, totals, 1)[truth.y]
        too_many = sizes > rarest * jnp.maximum(self.ratio, 1)
        chance = jnp.where(too_many[truth.y], jnp.minimum(self.ratio * rarest * share, 1), 1)
        kept = _uniform(key, len(weights)) < chance
        return kept / jnp.where(kept, chance, 1)


def draw_rows(weights: Array, key: Array, tuning: Tuning) -> Array:
    """`[rows]` row numbers, drawn with replacement in proportion to `weights`, which sum to 1."""
    # Whole numbers add up exactly, so a row of weight zero is never drawn.
    ends = running_sum(jnp.round(lax.stop_gradient(weights) * 2**30).astype(jnp.uint32), tuning)
    darts = (jax.random.bits(key, weights.shape, jnp.uint32) >> 2) % ends[-1]
    return count_below(ends, darts + 1, tuning)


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
