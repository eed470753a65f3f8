"""Standardisation, for the learners that treat features as coordinates."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxboost._core import PyTree
from jaxboost._search.features import Data
from jaxboost.learners.base import Learner


class Scaling(PyTree, saved_as="Scaling"):
    """The weighted mean and standard deviation of each column."""

    mean: Array
    deviation: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Scaling":
        """From `[rows, columns]` values, of which NaN are left out."""
        seen = ~jnp.isnan(values)
        weights = jnp.where(seen, weights[:, None], 0)
        weights /= jnp.where(weights.any(0), weights.sum(0), 1)[None]
        values = jnp.where(seen, values, 0)
        unit = lax.stop_gradient(jnp.where(weights > 0, jnp.abs(values), 0).max(0))  # squares could overflow
        unit = jnp.where(unit > 0, unit, 1)
        scaled = jnp.clip(values / unit[None], -1e6, 1e6)
        mean = (weights * scaled).sum(0)
        variance = (weights * (scaled - mean[None]) ** 2).sum(0)
        varies = variance > (4 * jnp.finfo(values.dtype).eps * mean) ** 2 + jnp.finfo(values.dtype).tiny
        return cls(mean * unit, jnp.sqrt(jnp.where(varies, variance, 1)) * unit)

    def apply(self, values: Array) -> Array:
        """Standard scores. A missing value gets the mean."""
        centred = jnp.where(jnp.isnan(values), self.mean[None], values) - self.mean[None]
        return jnp.clip(centred / self.deviation[None], -1e6, 1e6)


class NumericLearner(Learner):
    """A learner for which the code of a category would be a meaningless coordinate."""

    def prepare(self, X: Any) -> Data:
        data = super().prepare(X)
        if data.schema.categorical:
            names = [data.schema.name(j) for j in data.schema.categorical[:5]]
            raise ValueError(
                f"{type(self).__name__} needs numeric features, but {names} are categorical. "
                "One-hot encode them, or use jb.Tree."
            )
        return data


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` in full precision, which accelerators do not use by default."""
    return jnp.matmul(a, b, precision="highest")
