"""The exclusive prefix sum, of which integral images are made."""

import jax.numpy as jnp
from jax import Array, lax

from jaxboost._backend.sums import running_sum
from jaxboost._backend.tuning import CPU


def exclusive_sum(values: Array) -> Array:
    """The sum of all earlier entries along the first axis, in the form for the platform that compiles it."""

    def shifted(values: Array) -> Array:
        # On a CPU the shift joins the operation before it, where a subtraction would be another pass.
        return running_sum(jnp.pad(values[:-1], [(1, 0)] + [(0, 0)] * (values.ndim - 1)), CPU)

    return lax.platform_dependent(values, cpu=shifted, default=lambda values: lax.cumsum(values) - values)
