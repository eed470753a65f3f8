"""Random keys from whatever users pass as `key=`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxboost._core.status import require


def key_data(key: Any) -> Any:
    """The `[2]` unsigned words of a JAX key, or of a seed. None is seed 0.

    A Python seed stays on the host, so it starts no back end, and it keeps all 64 bits while x64 is off.
    """
    if key is None or isinstance(key, int | np.integer):
        return np.array(divmod(int(key or 0) % 2**64, 2**32), np.uint32)
    dtype, shape = getattr(key, "dtype", np.dtype(object)), np.shape(key)
    if shape == () and jnp.issubdtype(dtype, jnp.integer):
        key = jax.random.key(key)
    if shape == () and jnp.issubdtype(getattr(key, "dtype", float), jax.dtypes.prng_key):
        words = jax.random.key_data(key)
        return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
    require(
        shape == (2,) and dtype == np.uint32, "key must be one JAX key or integer. For a batch, use jax.vmap."
    )
    return key


def as_key(key: Any) -> Array:
    """A Threefry key from anything that `key_data` takes or gives."""
    return jax.random.wrap_key_data(key_data(key), impl="threefry2x32")
